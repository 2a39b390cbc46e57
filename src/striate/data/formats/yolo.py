"""YOLO's text files of normalized boxes or polygons, one per image, with class names from a YAML or a list."""

import functools
import re
from pathlib import Path

from striate.data.dataset import SPLITS, AnnotationKind
from striate.data.listing import YAML_SUFFIXES, get_parent, get_suffix
from striate.data.parsing.collector import AnnotationCollector
from striate.data.parsing.dataset_yaml import DatasetYaml, read_dataset_yaml
from striate.data.parsing.objects import (
    BOX_KINDS,
    POLYGON_KINDS,
    RawObjects,
    build_object_result,
    collect_sidecar_objects,
    compute_polygon_box,
    parse_class_name,
)
from striate.data.parsing.pairing import find_sidecar_files, get_path_split
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.text import parse_number, read_lines, report_parse_errors
from striate.errors import DatasetError
from striate.structures.annotations import InstanceAnnotation

ANNOTATION_KINDS = POLYGON_KINDS
YOLO_LINE = re.compile(rb"(#[^\n]*\n)*\d[\d.]*([\s,]+[-+.\d][\d.,eE+-]*){4}")
MIN_LABELED_FRACTION = 0.25
MAX_BOX_FIELD_COUNT = 6  # the class, four coordinates and a confidence
MAX_NORMALIZED_COORDINATE = 2  # anything larger is in pixels
_CLASS_LIST = re.compile(r"(.*/)?(_?(classes|class_names|names|labels|darknet)\.(txt|labels)|[^/]+\.names)", re.I)


def find_label_files(request: ReadRequest) -> list[str]:
    """Return the text files that are named after images.

    A few such files are taken for notes, unless they lie in a `labels` directory or the task is explicit.
    """
    sidecar_files = find_sidecar_files(request.listing, request.find_candidates(".txt"))
    files = [path for path in sidecar_files if not _CLASS_LIST.fullmatch(path)]
    are_many = len(files) >= MIN_LABELED_FRACTION * len(request.listing.image_stems)
    if request.kind or are_many or any("labels" in path.lower().split("/") for path in files):
        return files
    return []


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match text files that are named after images, if at least half of the non-empty ones start with numbers."""
    files = find_label_files(request)
    excerpts = [text for text in request.sample_excerpts(files) if text]
    numeric_excerpts = [text for text in excerpts if YOLO_LINE.match(text)]
    if not excerpts or 2 * len(numeric_excerpts) < len(excerpts):
        return None
    lines = (line for text in numeric_excerpts for line in text.splitlines() if not line.startswith(b"#"))
    has_long_lines = any(len(line.split()) > MAX_BOX_FIELD_COUNT for line in lines)
    has_keypoints = any(b"kpt_shape" in text for text in request.sample_excerpts(_find_yaml_files(request)))
    kinds = POLYGON_KINDS if has_long_lines and not has_keypoints else BOX_KINDS
    return FormatMatch("YOLO labels", files, kinds, functools.partial(_parse_files, request, files))


def _find_yaml_files(request: ReadRequest) -> list[str]:
    if request.config_path:
        return [request.listing.get_relative_path(request.config_path)]
    return [path for path in request.listing.other_files if get_suffix(path) in YAML_SUFFIXES]


def _parse_files(request: ReadRequest, files: list[str], kind: AnnotationKind) -> ParseResult:
    root = request.listing.root
    parsed_yamls = {path: read_dataset_yaml(root / path) for path in _find_yaml_files(request)}
    configs = {path: config for path, config in parsed_yamls.items() if config}
    names_by_file = {path: config.class_names for path, config in configs.items()} or _read_class_lists(request)
    # Keypoints follow the box, and would be mistaken for a polygon.
    is_box_only = any(config.has_keypoints for config in configs.values())
    used_name_files: dict[str, None] = {}

    @functools.cache
    def get_class_names(directory: str) -> dict[int, str] | None:
        if not names_by_file:
            return None
        name_file = _choose_name_file(root, names_by_file, directory)
        used_name_files[name_file] = None
        return names_by_file[name_file]

    def parse_file(file: str) -> RawObjects:
        return _parse_file(root / file, get_class_names(get_parent(file)), is_box_only)

    collector = AnnotationCollector(request.listing, used_files=set(names_by_file), has_fixed_class_ids=True)
    collect_sidecar_objects(collector, files, parse_file)
    if used_name_files:
        class_names = (name for path in used_name_files for _, name in sorted(names_by_file[path].items()))
        collector.class_order = list(dict.fromkeys(class_names))
        collector.notes.append(f"Class names from {', '.join(used_name_files)}.")
    else:
        collector.class_order = collector.get_present_classes()
        collector.notes.append("There is no data.yaml or classes.txt, so classes are named by their ids.")
    for path in used_name_files:
        if path in configs:
            _assign_splits(configs[path], collector)
    return build_object_result(collector, kind, request.ignore)


def _read_class_lists(request: ReadRequest) -> dict[str, dict[int, str]]:
    names_by_file = {}
    for file in filter(_CLASS_LIST.fullmatch, request.listing.other_files):
        path = request.listing.root / file
        with report_parse_errors(path, "a list of class names"):
            names_by_file[file] = dict(enumerate(map(parse_class_name, read_lines(path))))
    return names_by_file


def _choose_name_file(root: Path, names_by_file: dict[str, dict[int, str]], directory: str) -> str:
    """Return the name file nearest to `directory`: in the deepest ancestor, else with the longest common prefix."""

    def measure_proximity(file: str) -> tuple[bool, int]:
        file_parts = file.split("/")[:-1]
        common_depth = 0
        for file_part, directory_part in zip(file_parts, directory.split("/")):
            if file_part != directory_part:
                break
            common_depth += 1
        return common_depth == len(file_parts), common_depth

    nearest_file = max(names_by_file, key=measure_proximity)
    for file, names in names_by_file.items():
        if measure_proximity(file) == measure_proximity(nearest_file) and names != names_by_file[nearest_file]:
            raise DatasetError(f"{root}: {nearest_file} and {file} name different classes. Remove one of them.")
    return nearest_file


def _assign_splits(config: DatasetYaml, collector: AnnotationCollector) -> None:
    """Assign splits to directories whose names give none. Paths are often another machine's, so only tails count."""
    images = [image for image in collector.annotations if get_parent(image) and not get_path_split(image)]
    for split in reversed(SPLITS):
        for path in config.split_paths[split]:
            parts = [part for part in re.split(r"[/\\]", path) if part.strip(".")]
            tail = "/" + "/".join(parts[-2:])
            for image in images:
                directory = "/" + get_parent(image)
                if directory.endswith(tail) or tail.endswith(directory):
                    collector.splits[image] = split


def _parse_file(path: Path, class_names: dict[int, str] | None, is_box_only: bool) -> RawObjects:
    with report_parse_errors(path, "YOLO labels"):
        lines = [line for line in read_lines(path) if not line.startswith("#")]
        return RawObjects([_parse_line(line, class_names, is_box_only) for line in lines], is_normalized=True)


def _parse_line(line: str, class_names: dict[int, str] | None, is_box_only: bool) -> InstanceAnnotation:
    # Commas are decimal marks if spaces already separate five fields, and delimiters otherwise.
    fields = line.split() if len(line.split()) >= 5 else line.replace(",", " ").split()
    class_id, *values = (parse_number(field.rstrip(",")) for field in fields)
    if len(values) < 4 or class_id < 0 or not class_id.is_integer():
        raise ValueError(f"the line {line[:40]!r} is not a class id and at least four numbers")
    if class_names is not None and class_id not in class_names:
        id_range = f"{min(class_names, default=0)} to {max(class_names, default=0)}"
        raise ValueError(f"it uses class {class_id:g}, but the names run from {id_range}")
    label = str(int(class_id)) if class_names is None else class_names[int(class_id)]
    # An odd last value is a confidence.
    coordinates = tuple(values[: 4 if is_box_only else len(values) // 2 * 2])
    if max(coordinates) > MAX_NORMALIZED_COORDINATE:
        raise ValueError(f"the line {line[:40]!r} is in pixels, but YOLO's coordinates run from 0 to 1")
    if len(coordinates) > 4:
        return InstanceAnnotation(label, compute_polygon_box([coordinates]), (coordinates,))
    x, y, width, height = coordinates
    return InstanceAnnotation(label, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
