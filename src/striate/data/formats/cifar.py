"""The binary batches of CIFAR-10 and CIFAR-100."""

import re

import numpy as np

from striate.data.dataset import AnnotationKind, Sample, Split
from striate.data.listing import Listing, get_stem
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.text import read_lines, report_parse_errors
from striate.errors import DatasetError

ANNOTATION_KINDS = (AnnotationKind.LABELS, AnnotationKind.NONE)
MAX_BATCH_BYTES = 2**31
_BATCH_FILE = re.compile(r"(?:.*/)?(data_batch_\d+|test_batch|train|test)\.bin")
_IMAGE_SHAPE = (3, 32, 32)
_IMAGE_BYTES = 3 * 32 * 32
_CIFAR10_NAME_FILE = "batches.meta.txt"
_CIFAR100_NAME_FILE = "fine_label_names.txt"


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match files named like `data_batch_1.bin` or `train.bin`, in a directory without image files."""
    listing = request.listing
    files = [] if listing.images else list(filter(_BATCH_FILE.fullmatch, listing.other_files))
    if not files:
        return None
    return FormatMatch("CIFAR batches", files, ANNOTATION_KINDS, lambda _: _parse_files(listing, files))


def _parse_files(listing: Listing, files: list[str]) -> ParseResult:
    name_files = [path for path in listing.other_files if path.endswith((_CIFAR10_NAME_FILE, "_label_names.txt"))]
    return ParseResult([sample for file in files for sample in _read_batch(listing, file)], {*files, *name_files})


def _read_batch(listing: Listing, file: str) -> list[Sample]:
    path = listing.root / file
    is_cifar10 = "batch" in get_stem(file)
    # CIFAR-100 stores a coarse label before the fine one.
    label_byte_count = 1 if is_cifar10 else 2
    row_bytes = label_byte_count + _IMAGE_BYTES
    file_bytes = path.stat().st_size
    if file_bytes % row_bytes or not 0 < file_bytes <= MAX_BATCH_BYTES:
        raise DatasetError(
            f"{path} is not a complete CIFAR batch of at most {MAX_BATCH_BYTES >> 30} GB. Download it again."
        )
    rows = np.fromfile(path, np.uint8).reshape(-1, row_bytes)
    images = np.ascontiguousarray(rows[:, label_byte_count:].reshape(-1, *_IMAGE_SHAPE).transpose(0, 2, 3, 1))
    class_ids = rows[:, label_byte_count - 1].tolist()

    name_path = path.with_name(_CIFAR10_NAME_FILE if is_cifar10 else _CIFAR100_NAME_FILE)
    class_names = [str(class_id) for class_id in range(256)]
    if name_path.exists():
        with report_parse_errors(name_path, "a list of class names"):
            class_names = read_lines(name_path)
    if max(class_ids) >= len(class_names):
        raise DatasetError(f"{name_path} names {len(class_names)} classes, but {path.name} uses id {max(class_ids)}.")
    split: Split = "test" if get_stem(file).startswith("test") else "train"
    return [
        Sample(f"{file}#{index}", images[index], (class_names[class_id],), split)
        for index, class_id in enumerate(class_ids)
    ]
