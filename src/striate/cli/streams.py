"""Standard streams that outlive their readers.

When `head` closes a pipe, an ordinary stream raises `BrokenPipeError` from whichever code writes next, and the files
that the command has yet to write are lost. These streams discard their output instead.
"""

import errno
import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from collections.abc import Buffer

# Windows reports a closed pipe as EINVAL.
_CLOSED_ERRNOS = (errno.EPIPE, errno.ECONNRESET, errno.EBADF, *([errno.EINVAL] if os.name == "nt" else []))


class _DiscardingFile(io.FileIO):
    """A file descriptor that discards all output after its first failed write, so that no flush at exit can fail."""

    def __init__(self, descriptor: int, raises_write_errors: bool) -> None:
        super().__init__(descriptor, "w", closefd=False)
        self.is_discarding = False
        self._raises_write_errors = raises_write_errors

    def write(self, content: Buffer, /) -> int:
        if not self.is_discarding:
            try:
                return super().write(content)
            except OSError as error:
                self.is_discarding = True
                if self._raises_write_errors and error.errno not in _CLOSED_ERRNOS:
                    raise
        return memoryview(content).nbytes


def protect_standard_streams() -> None:
    """Replace `sys.stdout` and `sys.stderr` by streams that tolerate a closed reader and unencodable text.

    Any other failure of stdout, such as a full disk, is raised once, since results are lost by it.
    """
    _reserve_standard_descriptors()
    sys.stdout = _protect_stream(sys.stdout, 1, is_log=False)
    sys.stderr = _protect_stream(sys.stderr, 2, is_log=True)


def is_stdout_closed() -> bool:
    """Return whether stdout is known to have no reader."""
    file = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return isinstance(file, _DiscardingFile) and file.is_discarding


def _reserve_standard_descriptors() -> None:
    """Open the null device on descriptors closed by `>&-`. An output file would take one, and receive log messages."""
    descriptor = os.open(os.devnull, os.O_RDWR)
    while descriptor <= 2:
        descriptor = os.open(os.devnull, os.O_RDWR)
    os.close(descriptor)


def _protect_stream(stream: TextIO | None, descriptor: int, is_log: bool) -> TextIO:
    if isinstance(stream, io.TextIOWrapper) and stream.isatty():
        # The Windows console needs its own raw class.
        stream.reconfigure(errors="backslashreplace")
        return stream
    file = _DiscardingFile(descriptor, raises_write_errors=not is_log)
    file.is_discarding = stream is None
    encoding = stream.encoding if stream else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(file), encoding, errors="backslashreplace", line_buffering=True)
