"""Mask images, read as a class per pixel or as the ids of separate objects."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from striate.concurrency import map_in_threads
from striate.data.dataset import AnnotationKind
from striate.data.listing import JPEG_SUFFIXES, Listing, get_parent, get_stem, get_suffix
from striate.data.parsing.collector import UNREADABLE, AnnotationCollector
from striate.data.parsing.label_map import find_label_map
from striate.data.parsing.mask_classes import infer_mask_encoding, resolve_ignored_values
from striate.data.parsing.mask_statistics import MaskSummary, sample_mask_values, summarize_mask
from striate.data.parsing.objects import choose_annotation_orientation
from striate.data.parsing.pairing import MASK_AFFIX, get_affixless_key, pair_files
from striate.data.request import FormatMatch, ParseResult, ReadRequest, sample_evenly
from striate.data.text import AnnotationError
from striate.errors import DatasetError, ImageError
from striate.io.decode import read_image_header
from striate.io.image import Size
from striate.io.orientation import Orientation, orient_array
from striate.structures.annotations import InstanceAnnotation, ObjectAnnotations, SemanticMask
from striate.structures.mask_encoding import MaskEncoding, format_mask_value, read_mask_values
from striate.structures.masks import CroppedMask

ANNOTATION_KINDS = (AnnotationKind.SEMANTIC_MASKS, AnnotationKind.INSTANCE_MASKS, AnnotationKind.BOXES)
OBJECT_CLASS = "object"
MAX_INSTANCES_PER_IMAGE = 50_000
MIN_PAIRED_FRACTION = 0.1
MASK_DIRECTORY = re.compile(r".*(mask|annot|label|ground_?truth|segmentation).*|gt|gtfine")
_MAX_SAMPLED_MASKS = 24
_MAX_DENSE_INSTANCE_ID = 2**16


@dataclass(frozen=True)
class _PairedMask:
    image_size: Size
    orientation: Orientation
    summary: MaskSummary


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match images that are named as masks, pair with other images and are flat. A class named `mask` is neither."""
    images, masks = _separate_masks(request.listing)
    masks = request.filter_selected(masks)
    image_keys = set(map(get_affixless_key, images)) if masks else set()
    paired_masks = [path for path in masks if get_affixless_key(path) in image_keys]
    if not paired_masks or len(paired_masks) < MIN_PAIRED_FRACTION * len(images):
        return None
    are_consecutive = True
    value_counts = set()
    for path in sample_evenly(paired_masks, _MAX_SAMPLED_MASKS):
        is_lossy = get_suffix(path) in JPEG_SUFFIXES
        try:
            values = sample_mask_values(request.listing.root / path, is_lossy)
        except ImageError:
            continue
        if values is None:
            return None
        are_consecutive &= values == list(range(len(values))) and not is_lossy
        value_counts.add(len(values))
    ambiguity = None
    # Values that count up from 0 without a gap, to a different maximum in each mask, may be instance ids.
    if are_consecutive and len(value_counts - {1}) > 1:
        ambiguity = f"masks such as {paired_masks[0]}, whose values could be class ids or instance ids"
    return FormatMatch("masks", masks, ANNOTATION_KINDS, partial(_parse_files, request, images, masks), ambiguity)


def _separate_masks(listing: Listing) -> tuple[list[str], list[str]]:
    """Divide the image files into images and masks, by their paths alone."""
    jpeg_bases = {path.rpartition(".")[0] for path in listing.images if get_suffix(path) in JPEG_SUFFIXES}
    mask_name_counts = {
        directory: sum(bool(MASK_DIRECTORY.fullmatch(name)) for name in directory.lower().split("/"))
        for directory in set(map(get_parent, listing.images))
    }
    # A wrapper such as road_segmentation/ holds the images too.
    wrapper_name_count = min(mask_name_counts.values(), default=0)
    images = []
    masks = []
    for path in listing.images:
        is_in_mask_directory = mask_name_counts[get_parent(path)] > wrapper_name_count
        is_beside_jpeg = get_suffix(path) == ".png" and path.rpartition(".")[0] in jpeg_bases
        if is_in_mask_directory or is_beside_jpeg or MASK_AFFIX.search(get_stem(path).lower()):
            masks.append(path)
        else:
            images.append(path)
    return images, masks


def _parse_files(request: ReadRequest, images: list[str], masks: list[str], kind: AnnotationKind) -> ParseResult:
    is_semantic = kind is AnnotationKind.SEMANTIC_MASKS
    # Pascal VOC has masks of both kinds.
    voc_directory = "segmentationclass/" if is_semantic else "segmentationobject/"
    masks = [path for path in masks if voc_directory in path.lower()] or masks
    masks_by_image, orphan_masks = pair_files(images, masks, get_affixless_key)
    collector = AnnotationCollector(request.listing, used_files=set(masks))
    collector.add_problem("missing_file", orphan_masks, "masks whose image was not found")
    pairs = _inspect_pairs(collector, masks_by_image)
    if pairs and is_semantic:
        _collect_semantic_masks(collector, pairs, request)
    elif pairs:
        _collect_instances(collector, pairs, request.ignore)
    return collector.build_result(split_list_directory="segmentation")


def _inspect_pairs(collector: AnnotationCollector, masks_by_image: dict[str, str]) -> dict[str, _PairedMask]:
    """Summarize each mask, and skip the images whose file or mask is unreadable or whose sizes differ."""
    root = collector.listing.root

    def inspect_pair(image: str) -> _PairedMask | tuple[str, str]:
        try:
            size, image_orientation = read_image_header(root / image)
        except ImageError as error:
            return UNREADABLE, str(error)
        try:
            summary = summarize_mask(root / masks_by_image[image])
            return _PairedMask(size, choose_annotation_orientation(summary.size, size, image_orientation), summary)
        except (ImageError, AnnotationError) as error:
            problem_kind = "bad_annotation" if isinstance(error, ImageError) else "size_mismatch"
            return problem_kind, f"its mask {masks_by_image[image]}: {error}"

    pairs = {}
    for image, result in zip(masks_by_image, map_in_threads(inspect_pair, masks_by_image)):
        if isinstance(result, _PairedMask):
            pairs[image] = result
        else:
            collector.skip_image(image, *result)
    return pairs


def _collect_semantic_masks(
    collector: AnnotationCollector, pairs: dict[str, _PairedMask], request: ReadRequest
) -> None:
    class_names, label_map_file = find_label_map(request.listing)
    summaries = [pair.summary for pair in pairs.values()]
    encoding, note = infer_mask_encoding(summaries, class_names, request.ignore, request.mask_encoding)
    if label_map_file:
        collector.used_files.add(label_map_file)
        note += f" Names from {label_map_file}."
    collector.notes.append(note)
    collector.class_order = list(dict.fromkeys(encoding.names.values()))
    for image, pair in pairs.items():
        values = pair.summary.get_present_values(encoding.threshold)
        labels = [encoding.names[value] for value in values if value in encoding.names]
        mask = SemanticMask(pair.image_size, pair.summary.path, encoding, pair.orientation)
        collector.add_annotation(image, mask, labels)


def _collect_instances(collector: AnnotationCollector, pairs: dict[str, _PairedMask], ignore: Sequence[str]) -> None:
    summaries = [pair.summary for pair in pairs.values()]
    values = {value for summary in summaries for value in summary.values}
    binary_encoding = None
    ignored_values = set()
    if len(values) <= 2 or any(summary.is_lossy for summary in summaries):
        binary_encoding, _ = infer_mask_encoding(summaries, {})
        collector.notes.append("Masks are binary: each connected region is one object.")
    else:
        ignored_values = resolve_ignored_values(values, {}, ignore)
        excluded_values = " and ".join(map(format_mask_value, sorted({0, *ignored_values})))
        collector.notes.append(f"Each mask value but {excluded_values} is one object.")
    read_objects = partial(_read_objects, binary_encoding=binary_encoding, ignored_values=ignored_values)
    for image, objects in zip(pairs, map_in_threads(read_objects, pairs.values())):
        collector.add_annotation(image, objects, [OBJECT_CLASS] if objects.instances else [])


def _read_objects(
    pair: _PairedMask, binary_encoding: MaskEncoding | None, ignored_values: set[int]
) -> ObjectAnnotations:
    from scipy import ndimage

    values = orient_array(read_mask_values(pair.summary.path), pair.orientation)
    if binary_encoding:
        instance_ids, _ = ndimage.label(binary_encoding.to_class_map(values, ["0", "1"]) == 1, np.ones((3, 3)))
    else:
        instance_ids = np.where(np.isin(values, list(ignored_values)), 0, values)
        if instance_ids.max() >= _MAX_DENSE_INSTANCE_ID:
            # `find_objects` allocates an entry for every id up to the largest, and packed colors are huge ids.
            instance_ids = np.searchsorted(np.union1d(instance_ids, 0), instance_ids)
    regions = {
        instance_id: region for instance_id, region in enumerate(ndimage.find_objects(instance_ids), 1) if region
    }
    if len(regions) > MAX_INSTANCES_PER_IMAGE:
        raise DatasetError(
            f"{pair.summary.path} holds {len(regions):,} objects, past the limit of {MAX_INSTANCES_PER_IMAGE:,}."
        )
    instances = []
    for instance_id, (rows, columns) in regions.items():
        mask = CroppedMask.from_array(instance_ids[rows, columns] == instance_id, columns.start, rows.start)
        instances.append(InstanceAnnotation(OBJECT_CLASS, mask.box, mask))
    return ObjectAnnotations(pair.image_size, tuple(instances))
