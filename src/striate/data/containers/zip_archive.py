"""Zip archives."""

import io
import re
import shutil
import stat
import struct
import zipfile
import zlib
from functools import partial
from pathlib import Path

from striate.data.containers.cache import unpack_once, validate_free_space, validate_unpacked_size
from striate.errors import DatasetError

MAX_ENTRY_COUNT = 500_000
MAX_ENTRY_DEPTH = 64
MAX_INDEX_BYTES = 2**27
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, ValueError, RuntimeError)
# The other methods decompress a whole block in memory, however large it is.
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_ENCRYPTED_FLAG = 1


class _BoundedReader(io.BufferedReader):
    """`ZipFile` reads and parses the whole index before its entries can be counted. This bounds that read."""

    def read(self, size: int | None = -1) -> bytes:
        if size is not None and size > MAX_INDEX_BYTES:
            raise ValueError(f"its index is past the limit of {MAX_INDEX_BYTES >> 20} MB")
        return super().read(size)


def unpack_zip(path: Path) -> Path:
    """Return a directory in the cache that holds the regular files of an archive. Links are left out.

    Raises:
        DatasetError: If the archive is damaged, encrypted or past a limit, or an entry's path leaves the archive.
    """
    try:
        with _BoundedReader(io.FileIO(path)) as file, zipfile.ZipFile(file, metadata_encoding="utf-8") as archive:
            entries = archive.infolist()
            if len(entries) > MAX_ENTRY_COUNT:
                raise DatasetError(f"{path} has {len(entries):,} entries, past the limit of {MAX_ENTRY_COUNT:,}.")
            validate_unpacked_size(path, path.stat().st_size, sum(entry.file_size for entry in entries))
            version = [(entry.filename, entry.file_size, entry.CRC) for entry in entries]
            return unpack_once(path, version, partial(_extract_entries, path, archive))
    except DatasetError:
        raise
    except UnicodeDecodeError as error:
        raise DatasetError(f"{path} has file names that are not UTF-8. Unpack it yourself.") from error
    except _ARCHIVE_ERRORS as error:
        raise DatasetError(f"{path} cannot be unpacked: {error}.") from error


def _extract_entries(path: Path, archive: zipfile.ZipFile, directory: Path) -> None:
    entries = [entry for entry in archive.infolist() if _is_regular_file(entry)]
    destinations = [directory.joinpath(*_parse_entry_path(entry)) for entry in entries]
    validate_free_space(path, directory, sum(entry.file_size for entry in entries))
    for entry, destination in zip(entries, destinations):
        destination.parent.mkdir(parents=True, exist_ok=True)
        # `ZipFile` stops at the declared size, so the limits hold even if the index understates it.
        with archive.open(entry) as source, destination.open("xb") as output:
            shutil.copyfileobj(source, output)


def _is_regular_file(entry: zipfile.ZipInfo) -> bool:
    return not entry.filename.endswith(("/", "\\")) and not stat.S_ISLNK(entry.external_attr >> 16)


def _parse_entry_path(entry: zipfile.ZipInfo) -> list[str]:
    """Return the components of an entry's path. Raises `ValueError` for an entry that is not safe to extract."""
    name = entry.filename[:100]
    if entry.flag_bits & _ENCRYPTED_FLAG or entry.compress_type not in _COMPRESSION_METHODS:
        raise ValueError(f"{name!r} is encrypted, or compressed with another method than deflate")
    parts = [part for part in re.split(r"[/\\]", entry.filename) if part not in ("", ".")]
    if not parts or any(not part.strip(". ") or re.match(r"[A-Za-z]:", part) for part in parts):
        raise ValueError(f"the path {name!r} leads outside the archive")
    if len(parts) > MAX_ENTRY_DEPTH:
        raise ValueError(f"the path {name!r} is past the limit of {MAX_ENTRY_DEPTH} directories")
    return parts
