"""MNIST's IDX files of unsigned bytes, plain or gzipped."""

import gzip
import math
import re
import zlib
from pathlib import Path

import numpy as np

from striate.data.dataset import AnnotationKind, Sample, Split
from striate.data.listing import Listing
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.errors import DatasetError

ANNOTATION_KINDS = (AnnotationKind.LABELS, AnnotationKind.NONE)
MAX_ARRAY_BYTES = 2**31
_IMAGE_FILE = re.compile(r"(?P<prefix>.*)images(?P<separator>[-.])idx3-ubyte(\.gz)?")
_UNSIGNED_BYTE_TYPE = 8


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match files named like `train-images-idx3-ubyte`."""
    files = [path for path in request.listing.other_files if "-ubyte" in path]
    # A set is often kept both gzipped and plain. Each prefix is read once.
    name_matches = filter(None, map(_IMAGE_FILE.fullmatch, sorted(files, reverse=True)))
    image_files = {name_match["prefix"]: name_match for name_match in name_matches}
    if not image_files:
        return None

    def parse_files(kind: AnnotationKind) -> ParseResult:
        samples = []
        for name_match in image_files.values():
            samples += _read_samples(request.listing, name_match, needs_labels=kind is AnnotationKind.LABELS)
        return ParseResult(samples, files)

    return FormatMatch("IDX files", files, ANNOTATION_KINDS, parse_files)


def _read_samples(listing: Listing, name_match: re.Match[str], needs_labels: bool) -> list[Sample]:
    image_file = name_match[0]
    label_name = f"{name_match['prefix']}labels{name_match['separator']}idx1-ubyte"
    label_file = next((path for path in listing.other_files if path in (label_name, f"{label_name}.gz")), None)
    if label_file is None and needs_labels:
        raise DatasetError(f"{listing.root / image_file} has no labels: {label_name} is missing.")
    split: Split = "test" if re.search(r"t10k|test", name_match["prefix"].rpartition("/")[2]) else "train"
    images = _read_array(listing.root / image_file, dimension_count=3)
    labels: list[tuple[str, ...]] = [()] * len(images)
    if label_file:
        label_values = _read_array(listing.root / label_file, dimension_count=1)
        if len(images) != len(label_values):
            raise DatasetError(f"{image_file} holds {len(images)} images but {label_file} {len(label_values)} labels.")
        shared_labels = [(str(value),) for value in range(256)]
        labels = [shared_labels[value] for value in label_values.tolist()]
    return [Sample(f"{image_file}#{index}", image, labels[index], split) for index, image in enumerate(images)]


def _read_array(path: Path, dimension_count: int) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            if file.read(4) != bytes([0, 0, _UNSIGNED_BYTE_TYPE, dimension_count]):
                raise ValueError("its header is not that of unsigned bytes")
            shape = [int.from_bytes(file.read(4)) for _ in range(dimension_count)]
            if not 0 < math.prod(shape) <= MAX_ARRAY_BYTES:
                raise ValueError(f"its shape {shape} is empty or past the limit of {MAX_ARRAY_BYTES >> 30} GB")
            return np.frombuffer(file.read(math.prod(shape)), np.uint8).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise DatasetError(f"{path} is not a complete IDX file ({error}). Download it again.") from error
