"""Cityscapes: leftImg8bit/ beside gtFine/, which holds several encodings of each image's annotation."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from striate.concurrency import map_in_threads
from striate.data.dataset import AnnotationKind
from striate.data.parsing.collector import AnnotationCollector
from striate.data.parsing.label_map import LabelMap
from striate.data.parsing.mask_collection import PairedMask, collect_semantic_masks, crop_instance_masks, inspect_pairs
from striate.data.parsing.pairing import get_path_split
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.errors import DatasetError, InvalidParameterError, format_argument
from striate.io.orientation import orient_array
from striate.structures.annotations import InstanceAnnotation, ObjectAnnotations
from striate.structures.mask_encoding import read_mask_values
from striate.structures.masks import IGNORE_INDEX

ANNOTATION_KINDS = (AnnotationKind.SEMANTIC_MASKS, AnnotationKind.INSTANCE_MASKS, AnnotationKind.BOXES)
# The label ids that the benchmark scores, in the order of their train ids.
CLASS_NAMES = {
    7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light",
    20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car", 27: "truck",
    28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle",
}  # fmt: skip
LABEL_ID_COUNT = 34
FIRST_COUNTABLE_LABEL_ID = 24
# An instance id is its label id times this, plus a serial number. A plain label id marks a crowd.
INSTANCE_IDS_PER_LABEL = 1000

_IMAGE_SUFFIX = "_leftImg8bit"
_ANNOTATION_FILE = re.compile(r"([^/]+)_(gtFine|gtCoarse)_(labelIds|labelTrainIds|instanceIds|color|polygons)\.\w+")
_LABEL_MAPS = {
    "labelIds": LabelMap(CLASS_NAMES, ignored_values=frozenset(range(LABEL_ID_COUNT)).difference(CLASS_NAMES)),
    "labelTrainIds": LabelMap(dict(enumerate(CLASS_NAMES.values())), ignored_values=frozenset({IGNORE_INDEX})),
}


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match id images such as `a_gtFine_labelIds.png` that belong to an `a_leftImg8bit.png`."""
    listing = request.listing
    images = {
        path.rpartition("/")[2].rpartition(_IMAGE_SUFFIX)[0]: path for path in listing.images if _IMAGE_SUFFIX in path
    }
    if not images or request.is_file_chosen:
        return None
    files = []
    masks: dict[tuple[str, str], dict[str, list[str]]] = {}
    for path in request.filter_selected([*listing.images, *listing.other_files]):
        match = _ANNOTATION_FILE.fullmatch(path.rpartition("/")[2])
        if match and match[1] in images:
            files.append(path)
            masks.setdefault((match[2], match[3]), {})[images[match[1]]] = [path]
    if not any(encoding in (*_LABEL_MAPS, "instanceIds") for _, encoding in masks):
        return None
    return FormatMatch("Cityscapes", files, ANNOTATION_KINDS, partial(_parse_files, request, files, masks))


def _parse_files(
    request: ReadRequest, files: list[str], masks: dict[tuple[str, str], dict[str, list[str]]], kind: AnnotationKind
) -> ParseResult:
    is_semantic = kind is AnnotationKind.SEMANTIC_MASKS
    encodings = list(_LABEL_MAPS) if is_semantic else ["instanceIds"]
    candidates = [(quality, encoding) for quality in ("gtFine", "gtCoarse") for encoding in encodings]
    choice = next(filter(masks.__contains__, candidates), None)
    if choice is None:
        raise DatasetError(f"{request.listing.root} is in Cityscapes' layout, but has no *_{encodings[0]}.png files.")
    collector = AnnotationCollector(request.listing, used_files=set(files))
    collector.notes.append(f"Masks from *_{'_'.join(choice)}.png.")
    pairs = inspect_pairs(collector, masks[choice])

    # The published test masks mark only the vehicle and the border.
    scored_ids = _LABEL_MAPS.get(choice[1], _LABEL_MAPS["labelIds"]).names
    pairs = {
        image: pair
        for image, pair in pairs.items()
        if get_path_split(image) != "test" or not scored_ids.keys().isdisjoint(pair.summaries[0].values)
    }
    if pairs and is_semantic:
        collect_semantic_masks(collector, pairs, _LABEL_MAPS[choice[1]], request)
    elif pairs:
        _collect_objects(collector, pairs, request.ignore)
    return collector.build_result()


def _collect_objects(collector: AnnotationCollector, pairs: Mapping[str, PairedMask], ignore: Sequence[str]) -> None:
    names = {label_id: name for label_id, name in CLASS_NAMES.items() if label_id >= FIRST_COUNTABLE_LABEL_ID}
    for name in ignore:
        if name not in names.values():
            raise InvalidParameterError(
                f"{format_argument('ignore', name)}: the classes of objects are {', '.join(names.values())}."
            )

    def read_objects(pair: PairedMask) -> ObjectAnnotations:
        (summary,) = pair.summaries
        instance_ids = orient_array(read_mask_values(summary.path), pair.orientation)
        instance_ids = np.where(instance_ids < LABEL_ID_COUNT * INSTANCE_IDS_PER_LABEL, instance_ids, 0)
        instances = []
        for instance_id, mask in crop_instance_masks(instance_ids, summary).items():
            is_crowd = instance_id < INSTANCE_IDS_PER_LABEL
            name = names.get(instance_id if is_crowd else instance_id // INSTANCE_IDS_PER_LABEL)
            if name:
                instances.append(InstanceAnnotation(name, mask.box, mask, is_crowd, is_difficult=name in ignore))
        return ObjectAnnotations(pair.image_size, tuple(instances))

    for image, objects in zip(pairs, map_in_threads(read_objects, pairs.values())):
        labels = [instance.label for instance in objects.instances if instance.is_scored]
        collector.add_annotation(image, objects, labels)
    present_classes = collector.get_present_classes()
    collector.class_order = [name for name in names.values() if name in present_classes]
