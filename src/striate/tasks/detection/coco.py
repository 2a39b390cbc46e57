"""COCO's average precision and mask encoding, by faster-coco-eval, with no limit on the number of detections."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from striate.io.image import Size
from striate.serialization import JsonObject
from striate.structures.annotations import InstanceAnnotation, ObjectAnnotations
from striate.structures.masks import CroppedMask
from striate.tasks.detection.candidates import MATCH_IOU_THRESHOLD, Candidates
from striate.tasks.detection.interval import ImageOverlaps

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
MAX_SCORED_AREA = 1e10


class AveragePrecision(NamedTuple):
    """One class's AP at an IoU of 0.5, and the mean of its AP over `IOU_THRESHOLDS`."""

    ap50: float
    ap: float


@dataclass(frozen=True)
class CocoEvaluation:
    """The results for each class that has a scored object, by class name.

    Attributes:
        overlaps: The IoUs behind `precisions`, for each image with a detection or an annotation of the class.
    """

    precisions: dict[str, AveragePrecision]
    overlaps: dict[str, list[ImageOverlaps]]


def evaluate_detections(
    annotations: Sequence[ObjectAnnotations],
    candidates: Sequence[Candidates],
    classes: Sequence[str],
    use_masks: bool = False,
) -> CocoEvaluation:
    """Run COCO's evaluation.

    A detection with an IoU of 0.5 with a difficult object is, at every threshold, ignored unless it matches another.

    Args:
        annotations: One entry per image, as `candidates` has. Objects that are not in `classes` are left out.
        use_masks: Compute the IoU of masks instead of boxes. Objects without a segmentation are then not scored.
    """
    from faster_coco_eval import COCO, COCOeval_faster

    targets = _build_target_entries(annotations, classes, use_masks)
    predictions = _build_prediction_entries(annotations, candidates, use_masks)
    scored_class_indices = sorted({target["category_id"] for target in targets if not target["iscrowd"]})
    if not scored_class_indices:
        return CocoEvaluation({}, {})
    target_groups = _group_entries(targets)
    prediction_groups = _group_entries(sorted(predictions, key=lambda entry: -entry["score"]))
    overlaps = {
        key: _compute_overlaps(key[0], prediction_groups.get(key, []), target_groups.get(key, []), use_masks)
        for key in sorted(target_groups.keys() | prediction_groups.keys())
    }

    class Evaluator(COCOeval_faster):
        def computeIoU(self, image_id: int, class_index: int) -> np.ndarray | list[float]:
            image = overlaps.get((image_id, class_index))
            return image.iou_matrix if image and image.iou_matrix.size else []

    def build_collection(entries: Sequence[JsonObject]) -> COCO:
        sizes = [image_annotations.size for image_annotations in annotations]
        images = [{"id": index, "width": width, "height": height} for index, (width, height) in enumerate(sizes)]
        numbered_entries = [entry | {"id": entry_id} for entry_id, entry in enumerate(entries, 1)]
        categories = [{"id": index, "name": name} for index, name in enumerate(classes)]
        return COCO({"images": images, "annotations": numbered_entries, "categories": categories})

    # The IoUs are given, so the library need not decode the masks.
    evaluator = Evaluator(
        build_collection(targets), build_collection(predictions), "bbox", print_function=_discard_output
    )
    evaluator.params.iouThrs = IOU_THRESHOLDS
    evaluator.params.maxDets = [max(1, *map(len, candidates))]
    evaluator.params.areaRng = [[0, MAX_SCORED_AREA]]
    evaluator.params.areaRngLbl = ["all"]
    evaluator.evaluate()
    evaluator.accumulate()
    # The axes are IoU thresholds, recall levels, classes, area ranges and detection limits.
    precisions = evaluator.eval["precision"][:, :, :, 0, 0].mean(axis=1)
    overlaps_by_class = defaultdict(list)
    for (_, class_index), image in overlaps.items():
        overlaps_by_class[class_index].append(image)
    return CocoEvaluation(
        precisions={
            classes[index]: AveragePrecision(float(precisions[0, index]), float(precisions[:, index].mean()))
            for index in scored_class_indices
        },
        overlaps={classes[index]: overlaps_by_class[index] for index in scored_class_indices},
    )


def encode_rle(mask: CroppedMask, size: Size) -> JsonObject:
    """Return COCO's compressed run-length encoding of a mask in an image of `size`."""
    from faster_coco_eval.core.mask import frPyObjects

    width, height = size
    rle = frPyObjects(mask.to_rle(size), height, width)
    return {"size": [height, width], "counts": rle["counts"].decode()}


def _group_entries(entries: Sequence[JsonObject]) -> dict[tuple[int, int], list[JsonObject]]:
    """Return the entries of each image and class, in their order."""
    groups = defaultdict(list)
    for entry in entries:
        groups[entry["image_id"], entry["category_id"]].append(entry)
    return groups


def _compute_overlaps(
    image_id: int, predictions: Sequence[JsonObject], targets: Sequence[JsonObject], use_masks: bool
) -> ImageOverlaps:
    from faster_coco_eval.core.mask import iou

    is_ignored = np.array([target["iscrowd"] for target in targets], bool)
    iou_matrix = np.zeros((len(predictions), len(targets)))
    if iou_matrix.size:
        key = "segmentation" if use_masks else "bbox"
        is_difficult = np.array([target["is_difficult"] for target in targets], bool)
        is_crowd = (is_ignored & ~is_difficult).astype(int).tolist()
        iou_matrix[:] = iou([entry[key] for entry in predictions], [entry[key] for entry in targets], is_crowd)
        # An IoU of 1 passes every threshold. Matching still prefers any scored object that passes.
        iou_matrix[:, is_difficult] = iou_matrix[:, is_difficult] >= MATCH_IOU_THRESHOLD
    return ImageOverlaps(image_id, np.array([entry["score"] for entry in predictions]), iou_matrix, ~is_ignored)


def _build_target_entries(
    annotations: Sequence[ObjectAnnotations], classes: Sequence[str], use_masks: bool
) -> list[JsonObject]:
    class_indices = {name: index for index, name in enumerate(classes)}
    entries = []
    for image_id, image_annotations in enumerate(annotations):
        for instance in image_annotations.instances:
            if instance.label not in class_indices:
                continue
            entry = _build_entry(image_id, class_indices[instance.label], instance.box)
            entry["is_difficult"] = not instance.is_crowd and (
                instance.is_difficult or (use_masks and instance.segmentation is None)
            )
            # The library neither counts a crowd nor penalizes any number of detections that match it.
            entry["iscrowd"] = int(instance.is_crowd or entry["is_difficult"])
            if use_masks:
                entry["segmentation"] = _encode_segmentation(instance, image_annotations.size)
            entries.append(entry)
    return entries


def _build_prediction_entries(
    annotations: Sequence[ObjectAnnotations], candidates: Sequence[Candidates], use_masks: bool
) -> list[JsonObject]:
    entries = []
    for image_id, image_candidates in enumerate(candidates):
        rows = zip(
            image_candidates.boxes.tolist(), image_candidates.scores.tolist(), image_candidates.class_indices.tolist()
        )
        for index, (box, score, class_index) in enumerate(rows):
            entry = _build_entry(image_id, class_index, box)
            entry["score"] = score
            if use_masks:
                entry["segmentation"] = encode_rle(image_candidates.rasterize_mask(index), annotations[image_id].size)
            entries.append(entry)
    return entries


def _build_entry(image_id: int, class_index: int, box: Sequence[float]) -> JsonObject:
    x0, y0, x1, y1 = box
    return {
        "image_id": image_id,
        "category_id": class_index,
        "bbox": [x0, y0, x1 - x0, y1 - y0],
        "area": float(max(x1 - x0, 0) * max(y1 - y0, 0)),
        "iscrowd": 0,
    }


def _encode_segmentation(instance: InstanceAnnotation, size: Size) -> JsonObject:
    from faster_coco_eval.core.mask import frPyObjects, merge

    if isinstance(instance.segmentation, tuple) and instance.segmentation:
        width, height = size
        return merge(frPyObjects([list(polygon) for polygon in instance.segmentation], height, width))
    return encode_rle(instance.to_mask(), size)


def _discard_output(*_: object) -> None:
    """Suppress faster-coco-eval's output on stdout."""
