"""The exit statuses of the `striate` command."""

from enum import IntEnum


class ExitStatus(IntEnum):
    """`PARTIAL_FAILURE` means that some inputs failed, and `FAILURE` that nothing could be done."""

    SUCCESS = 0
    PARTIAL_FAILURE = 1
    FAILURE = 2
    INTERRUPTED = 130
