"""Turning pairs of an image and its mask files into annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from striate.concurrency import map_in_threads
from striate.data.parsing.collector import UNREADABLE, AnnotationCollector
from striate.data.parsing.label_map import LabelMap
from striate.data.parsing.mask_classes import infer_mask_encoding, resolve_ignored_values
from striate.data.parsing.mask_palettes import should_apply_palettes
from striate.data.parsing.mask_statistics import MaskSummary, summarize_mask
from striate.data.parsing.objects import choose_annotation_orientation
from striate.data.parsing.raw_objects import DEFAULT_OBJECT_CLASS
from striate.data.request import ReadRequest
from striate.data.text import AnnotationError
from striate.errors import DatasetError, ImageError
from striate.io.decode import read_image_header
from striate.io.image import Size
from striate.io.orientation import Orientation, orient_array
from striate.structures.annotations import InstanceAnnotation, ObjectAnnotations, SemanticMask
from striate.structures.mask_encoding import MaskEncoding, format_mask_value, read_mask_values
from striate.structures.masks import CroppedMask

MAX_INSTANCES_PER_IMAGE = 50_000
_MAX_DENSE_INSTANCE_ID = 2**16
_PALETTE_NOTE = "The masks' palettes differ, so they are read by color."


@dataclass(frozen=True)
class PairedMask:
    """The mask files of one image, and the transform from their frame to the upright image."""

    image_size: Size
    orientation: Orientation
    summaries: tuple[MaskSummary, ...]


def inspect_pairs(collector: AnnotationCollector, masks_by_image: Mapping[str, Sequence[str]]) -> dict[str, PairedMask]:
    """Summarize each mask, and skip the images whose file or mask is unreadable or whose sizes differ."""
    root = collector.listing.root

    def inspect_pair(image: str) -> PairedMask | tuple[str, str]:
        try:
            size, image_orientation = read_image_header(root / image)
        except ImageError as error:
            return UNREADABLE, str(error)
        summaries: list[MaskSummary] = []
        for mask in masks_by_image[image]:
            try:
                summaries.append(summarize_mask(root / mask))
                orientation = choose_annotation_orientation(summaries[-1].size, size, image_orientation)
            except (ImageError, AnnotationError) as error:
                return "bad_annotation" if isinstance(
                    error, ImageError
                ) else "size_mismatch", f"its mask {mask}: {error}"
        if len({summary.size for summary in summaries}) > 1:
            return "size_mismatch", f"its masks {', '.join(masks_by_image[image])} differ in size"
        return PairedMask(size, orientation, tuple(summaries))

    pairs = {}
    for image, result in zip(masks_by_image, map_in_threads(inspect_pair, masks_by_image)):
        if isinstance(result, PairedMask):
            pairs[image] = result
        else:
            collector.skip_image(image, *result)
    return pairs


def collect_semantic_masks(
    collector: AnnotationCollector, pairs: Mapping[str, PairedMask], label_map: LabelMap, request: ReadRequest
) -> None:
    """Choose one encoding for all of `pairs`, which must not be empty, and add a `SemanticMask` for each."""
    applies_palette = should_apply_palettes(_list_summaries(pairs), request.mask_encoding)
    if applies_palette:
        pairs = _apply_palettes(pairs)
        collector.notes.append(_PALETTE_NOTE if request.mask_encoding is None else "Palette masks are read by color.")
    encoding, note = infer_mask_encoding(_list_summaries(pairs), label_map, request.ignore, request.mask_encoding)
    encoding = replace(encoding, applies_palette=applies_palette)
    if label_map.file:
        collector.used_files.add(label_map.file)
        note += f" Names from {label_map.file}."
    collector.notes.append(note)
    collector.class_order = list(dict.fromkeys(encoding.names.values()))
    for image, pair in pairs.items():
        values = {value for summary in pair.summaries for value in summary.get_present_values(encoding.threshold)}
        path, *part_paths = (summary.path for summary in pair.summaries)
        mask = SemanticMask(pair.image_size, path, encoding, pair.orientation, tuple(part_paths))
        collector.add_annotation(image, mask, [encoding.names[value] for value in values if value in encoding.names])


def collect_instances(collector: AnnotationCollector, pairs: Mapping[str, PairedMask], ignore: Sequence[str]) -> None:
    """Add an object for each value in each mask, or for each region if the masks are binary."""
    # Colors only separate the objects of one file, so they matter only if the background's index varies.
    background_colors = {summary.colors[0] for summary in _list_summaries(pairs) if summary.colors}
    applies_palette = len(background_colors) > 1 and should_apply_palettes(_list_summaries(pairs))
    if applies_palette:
        pairs = _apply_palettes(pairs)
        collector.notes.append(_PALETTE_NOTE)
    summaries = _list_summaries(pairs)
    values = {value for summary in summaries for value in summary.values}
    binary_encoding = None
    ignored_values = set()
    if len(values) <= 2 or any(summary.is_lossy for summary in summaries):
        binary_encoding, _ = infer_mask_encoding(summaries, LabelMap())
        collector.notes.append("Masks are binary: each connected region is one object.")
    else:
        ignored_values = resolve_ignored_values(values, {}, ignore)
        excluded_values = " and ".join(map(format_mask_value, sorted({0, *ignored_values})))
        collector.notes.append(f"Each mask value but {excluded_values} is one object.")
    number_instances = partial(_number_instances, binary_encoding=binary_encoding, ignored_values=ignored_values)

    def read_objects(pair: PairedMask) -> ObjectAnnotations:
        instances = []
        for summary in pair.summaries:
            mask_values = orient_array(read_mask_values(summary.path, applies_palette), pair.orientation)
            masks = crop_instance_masks(number_instances(mask_values), summary)
            instances += [InstanceAnnotation(DEFAULT_OBJECT_CLASS, mask.box, mask) for mask in masks.values()]
        return ObjectAnnotations(pair.image_size, tuple(instances))

    for image, objects in zip(pairs, map_in_threads(read_objects, pairs.values())):
        collector.add_annotation(image, objects, [DEFAULT_OBJECT_CLASS] if objects.instances else [])


def crop_instance_masks(instance_ids: np.ndarray, summary: MaskSummary) -> dict[int, CroppedMask]:
    """Return the mask of each id above 0. Raises `DatasetError`, naming the file of `summary`, past the limit."""
    from scipy import ndimage

    regions = {
        instance_id: region for instance_id, region in enumerate(ndimage.find_objects(instance_ids), 1) if region
    }
    if len(regions) > MAX_INSTANCES_PER_IMAGE:
        raise DatasetError(
            f"{summary.path} holds {len(regions):,} objects, past the limit of {MAX_INSTANCES_PER_IMAGE:,}."
        )
    return {
        instance_id: CroppedMask.from_array(instance_ids[rows, columns] == instance_id, columns.start, rows.start)
        for instance_id, (rows, columns) in regions.items()
    }


def _list_summaries(pairs: Mapping[str, PairedMask]) -> list[MaskSummary]:
    return [summary for pair in pairs.values() for summary in pair.summaries]


def _apply_palettes(pairs: Mapping[str, PairedMask]) -> dict[str, PairedMask]:
    return {
        image: replace(pair, summaries=tuple(summary.apply_palette() for summary in pair.summaries))
        for image, pair in pairs.items()
    }


def _number_instances(values: np.ndarray, binary_encoding: MaskEncoding | None, ignored_values: set[int]) -> np.ndarray:
    from scipy import ndimage

    if binary_encoding:
        return ndimage.label(binary_encoding.to_class_map(values, ["0", "1"]) == 1, np.ones((3, 3)))[0]
    instance_ids = np.where(np.isin(values, list(ignored_values)), 0, values)
    if instance_ids.max() < _MAX_DENSE_INSTANCE_ID:
        return instance_ids
    # `find_objects` allocates an entry for every id up to the largest, and packed colors are huge ids.
    return np.searchsorted(np.union1d(instance_ids, 0), instance_ids)
