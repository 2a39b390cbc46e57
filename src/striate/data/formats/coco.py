"""COCO's JSON of objects: boxes, polygons, run-length masks and crowds."""

import re
from functools import partial
from typing import Any

from striate.data.dataset import AnnotationKind
from striate.data.parsing.coco_json import COCO_DESCRIPTION, find_coco_excerpts, iterate_coco_files
from striate.data.parsing.collector import AnnotationCollector
from striate.data.parsing.objects import build_object_result, collect_objects
from striate.data.parsing.pairing import get_file_split
from striate.data.parsing.raw_objects import POLYGON_KINDS, choose_object_kinds, parse_class_name, parse_objects
from striate.data.parsing.rle import decode_run_lengths, decompress_run_lengths
from striate.data.parsing.shapes import compute_polygon_box, enclose_rotated_box
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.text import parse_flag, parse_number, report_parse_errors
from striate.io.decode import MAX_PIXELS
from striate.serialization import JsonObject
from striate.structures.annotations import InstanceAnnotation, Polygons
from striate.structures.masks import CroppedMask

ANNOTATION_KINDS = POLYGON_KINDS
_OBJECT_KEY = re.compile(rb'"(bbox|segmentation)"')
_NON_EMPTY_SEGMENTATION = re.compile(rb'"segmentation"\s*:\s*(\[[\s\[]*-?\d|\{)')


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match COCO files with annotated objects, as opposed to a model's predictions, unless the user chose those."""
    match = match_files(request, "COCO annotations", has_scores=False)
    return match_predictions(request) if match is None and request.is_file_chosen else match


def match_predictions(request: ReadRequest) -> FormatMatch | None:
    """Match COCO files in which most objects have a `score`."""
    return match_files(request, "COCO predictions", has_scores=True)


def match_files(request: ReadRequest, format_name: str, has_scores: bool) -> FormatMatch | None:
    """Match the COCO files in which most objects have a `score`, or the others.

    Panoptic files are left out, and keypoint files unless there are no others.
    """
    excerpts = find_coco_excerpts(request)
    files = [path for path, text in excerpts.items() if _OBJECT_KEY.search(text) and b"segments_info" not in text]
    files = [path for path in files if "keypoints" not in path] or files
    # The splits of one data set are read together, even if a model labeled some of them.
    files = [path for path in files if has_scores == (_has_scores(excerpts[path]) and not get_file_split(path))]
    if not files:
        return None
    segmentation_count = sum(len(_NON_EMPTY_SEGMENTATION.findall(excerpts[path])) for path in files)
    kinds = choose_object_kinds(segmentation_count, sum(excerpts[path].count(b'"image_id"') for path in files))
    return FormatMatch(format_name, files, kinds, partial(_parse_files, request, files), holds_predictions=has_scores)


def _has_scores(excerpt: bytes) -> bool:
    return 2 * excerpt.count(b'"score"') > excerpt.count(b'"image_id"')


def _parse_files(request: ReadRequest, files: list[str], kind: AnnotationKind) -> ParseResult:
    collector = AnnotationCollector(request.listing)
    objects_by_image = {}
    declared_classes: dict[str, None] = {}
    for coco_file in iterate_coco_files(request, files, collector):
        with report_parse_errors(request.listing.root / coco_file.path, COCO_DESCRIPTION):
            categories = coco_file.content["categories"]
            class_names = {str(category["id"]): parse_class_name(category["name"]) for category in categories}
            declared_classes |= dict.fromkeys(class_names.values())
            for image in coco_file.images:
                size = (parse_number(image.entry.get("width") or 0), parse_number(image.entry.get("height") or 0))
                parse_instance = partial(_parse_instance, class_names=class_names, image_size=size)
                objects_by_image[image.path] = parse_objects(coco_file.path, image.annotations, parse_instance, size)
    collect_objects(collector, objects_by_image)
    present_classes = set(collector.get_present_classes())
    collector.class_order = [name for name in declared_classes if name in present_classes]
    return build_object_result(collector, kind, request.ignore)


def _parse_instance(
    annotation: JsonObject, class_names: dict[str, str], image_size: tuple[float, float]
) -> InstanceAnnotation:
    category_id = str(annotation["category_id"])
    if category_id not in class_names:
        raise ValueError(f"an annotation has category {category_id}, which is not among its categories")
    segmentation = parse_segmentation(annotation.get("segmentation"), image_size)
    if annotation.get("bbox") or not segmentation:
        x, y, width, height = map(parse_number, annotation["bbox"])
        box = (x, y, x + width, y + height)
    elif isinstance(segmentation, CroppedMask):
        box = segmentation.box
    else:
        box = compute_polygon_box(segmentation)
    attributes = annotation["attributes"] if isinstance(annotation.get("attributes"), dict) else {}
    if not segmentation:
        box = enclose_rotated_box(box, parse_number(attributes.get("rotation") or 0))
    # CVAT, which always writes `occluded`, marks every run-length mask as a crowd.
    is_cvat_mask = "occluded" in attributes and isinstance(segmentation, CroppedMask)
    is_crowd = parse_flag(annotation.get("iscrowd")) and not is_cvat_mask
    return InstanceAnnotation(class_names[category_id], box, segmentation, is_crowd=is_crowd)


def parse_segmentation(segmentation: Any, image_size: tuple[float, float]) -> Polygons | CroppedMask | None:
    """Parse the `segmentation` of an annotation: polygons, or run lengths as a list or a string.

    Args:
        segmentation: The JSON value. Polygons of fewer than three points are dropped.
        image_size: The declared width and height, or zeros.

    Raises:
        ValueError: If run lengths are damaged, or their size is not `image_size`.
    """
    if not segmentation:
        return None
    if not isinstance(segmentation, dict):
        polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
        whole_points = [polygon[: len(polygon) // 2 * 2] for polygon in polygons if len(polygon) >= 6]
        return tuple(tuple(map(parse_number, polygon)) for polygon in whole_points) or None
    height, width = (int(parse_number(length)) for length in segmentation["size"])
    has_other_size = all(image_size) and (width, height) != image_size
    if has_other_size or min(width, height) <= 0 or width * height > MAX_PIXELS:
        raise ValueError(f"a mask of {width} x {height} belongs to an image of {image_size[0]:g} x {image_size[1]:g}")
    counts = segmentation["counts"]
    run_lengths = decompress_run_lengths(counts) if isinstance(counts, str) else list(map(int, counts))
    return decode_run_lengths(run_lengths, width, height)
