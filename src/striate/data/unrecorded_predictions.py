"""Recognizing predictions that have no record, because an earlier version saved them, by their layout and content."""

import filecmp
import io
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image, JpegImagePlugin

from striate.data.listing import Listing, get_parent, get_stem
from striate.data.names import parse_split_name
from striate.data.request import sample_evenly
from striate.visualization.palette import PALETTE

MAX_EXAMINED_IMAGES = 10
# What versions without a record wrote. These describe existing files, so they do not follow the current writers.
DRAWING_JPEG_QUALITY = 88
COCO_PREFIX = b'{"info": {}, "images": [{"id": 1, "file_name": '
UNFAMILIAR_DIRECTORY = "unfamiliar"
MIN_CAPTION_BOX_LUMINANCE = 200
_DENSE_OUTPUT_NAME = re.compile(r"labels|masks|(classes(-\w+)?\.txt)|(coco(-\w+)?\.json)|.*\.jpg")
_NAME_COUNTER = re.compile(r"-([2-9]|[0-9a-f]{8})$")


def find_drawn_predictions(directory: Path) -> list[str]:
    """Return the relative paths in `directory` if it is a detector's, a segmenter's or a captioner's `save` output."""
    try:
        names = sorted(path.name for path in directory.iterdir() if not path.name.startswith("."))
        if not (_is_dense_output(directory, names) or _is_caption_output(directory, names)):
            return []
        subdirectories = {"labels", "masks"}.intersection(names)
        return names + [f"{name}/{path.name}" for name in subdirectories for path in (directory / name).iterdir()]
    except OSError, ValueError, Image.DecompressionBombError:
        return []


def find_sorted_copies(listing: Listing) -> list[str]:
    """Return the images of each subdirectory into which a classifier sorted images by the data set's own classes.

    Such a directory holds later copies of labeled images, or the directory for unfamiliar images.
    """
    images_by_directory = defaultdict(list)
    for path in listing.images:
        images_by_directory[get_parent(path)].append(path)
    children = defaultdict(list)
    for directory in images_by_directory:
        children[get_parent(directory)].append(directory)
    parents_by_class = defaultdict(set)
    for directory in images_by_directory:
        parents_by_class[_get_name(directory)].add(get_parent(directory))

    candidates = {}
    for parent, directories in children.items():
        class_names = set(map(_get_name, directories)) - {UNFAMILIAR_DIRECTORY}
        has_known_classes = class_names and all(len(parents_by_class[name]) > 1 for name in class_names)
        is_split = any(map(parse_split_name, parent.split("/")))
        # Unpacking an archive twice leaves a copy in a subdirectory with the name of the data set.
        is_nested_copy = _get_name(parent) == (_get_name(get_parent(parent)) or listing.root.absolute().name)
        if parent and has_known_classes and not (is_split or is_nested_copy) and parent not in images_by_directory:
            candidates[parent] = [path for directory in directories for path in images_by_directory[directory]]
    if not candidates:
        return []
    images_by_stem = defaultdict(list)
    for path in listing.images:
        images_by_stem[get_stem(path)].append(path)

    def is_sorted_output(parent: str) -> bool:
        examined_images = sample_evenly(candidates[parent], MAX_EXAMINED_IMAGES)
        return parents_by_class.get(UNFAMILIAR_DIRECTORY) == {parent} or all(
            _is_later_copy(listing.root, path, images_by_stem) for path in examined_images
        )

    return [path for parent in filter(is_sorted_output, candidates) for path in candidates[parent]]


def _get_name(path: str) -> str:
    return path.rpartition("/")[2]


def _is_later_copy(root: Path, path: str, images_by_stem: Mapping[str, Sequence[str]]) -> bool:
    stem = get_stem(path)
    stems = {stem, _NAME_COUNTER.sub("", stem)}
    try:
        return any(
            get_parent(get_parent(original)) != get_parent(get_parent(path))
            and (root / original).stat().st_mtime_ns < (root / path).stat().st_mtime_ns
            and filecmp.cmp(root / original, root / path, shallow=False)
            for original_stem in stems
            for original in images_by_stem.get(original_stem, ())
        )
    except OSError:
        return False


def _is_dense_output(directory: Path, names: Sequence[str]) -> bool:
    if "classes.txt" not in names or not all(map(_DENSE_OUTPUT_NAME.fullmatch, names)):
        return False
    if "coco.json" in names:
        with (directory / "coco.json").open("rb") as file:
            return "labels" in names and file.read(len(COCO_PREFIX)) == COCO_PREFIX
    drawings = _sample_drawings(directory, names)
    return bool(drawings) and all(
        _has_drawing_quality(path) and _has_class_palette(directory / "masks" / f"{path.stem}.png") for path in drawings
    )


def _is_caption_output(directory: Path, names: Sequence[str]) -> bool:
    if not all(name.endswith((".jpg", ".txt")) for name in names):
        return False
    drawings = _sample_drawings(directory, names)
    return bool(drawings) and all(_has_drawing_quality(path) and _has_drawn_caption(path) for path in drawings)


def _sample_drawings(directory: Path, names: Sequence[str]) -> list[Path]:
    drawing_names = [name for name in names if name.endswith(".jpg")]
    return [directory / name for name in sample_evenly(drawing_names, MAX_EXAMINED_IMAGES)]


def _has_drawing_quality(path: Path) -> bool:
    reference = io.BytesIO()
    Image.new("RGB", (1, 1)).save(reference, "JPEG", quality=DRAWING_JPEG_QUALITY)
    with Image.open(path) as image, JpegImagePlugin.JpegImageFile(io.BytesIO(reference.getvalue())) as expected:
        return getattr(image, "quantization", None) == expected.quantization and "exif" not in image.info


def _has_class_palette(path: Path) -> bool:
    with Image.open(path) as image:
        return image.mode == "P" and bytes(image.getpalette() or ()) == bytes(PALETTE)


def _has_drawn_caption(path: Path) -> bool:
    """A caption was one lowercase line, drawn in a white box in the top left corner."""
    content = path.with_suffix(".txt").read_bytes()
    if not re.fullmatch(rb"[^A-Z.\n]*\n", content):
        return False
    with Image.open(path) as image:
        return image.crop((0, 0, 1, 1)).convert("L").tobytes()[0] >= MIN_CAPTION_BOX_LUMINANCE
