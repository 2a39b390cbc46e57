import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from striate.structures.annotations import InstanceAnnotation, ObjectAnnotations
from striate.tasks.detection.candidates import Candidates
from striate.tasks.detection.coco import IOU_THRESHOLDS, evaluate_detections
from striate.tasks.detection.matching import match_candidates
from striate.tasks.detection.metrics import compute_detection_metrics

CLASSES = ["a", "b"]
IMAGE_COUNT = 6


def make_random_detections(seed):
    rng = np.random.default_rng(seed)
    annotations = []
    candidates = []
    for _ in range(IMAGE_COUNT):
        corners = rng.uniform(0, 200, (8, 2))
        boxes = np.hstack([corners, corners + rng.uniform(10, 50, (8, 2))])
        class_indices = rng.integers(2, size=8)
        instances = tuple(
            InstanceAnnotation(CLASSES[class_index], tuple(box), is_crowd=bool(rng.random() < 0.15))
            for box, class_index in zip(boxes.tolist(), class_indices)
        )
        annotations.append(ObjectAnnotations((300, 300), instances))
        noisy_boxes = np.tile(boxes, (2, 1)) + rng.normal(0, 2, (16, 4))
        noisy_classes = np.where(rng.random(16) < 0.8, np.tile(class_indices, 2), 0)
        candidates.append(Candidates(noisy_boxes, rng.random(16), noisy_classes))
    return annotations, candidates


def make_entry(image_id, class_index, box):
    width = box[2] - box[0]
    height = box[3] - box[1]
    return {"image_id": image_id, "category_id": class_index, "bbox": [*box[:2], width, height], "area": width * height}


def run_pycocotools(annotations, candidates):
    targets = [
        make_entry(image_id, CLASSES.index(instance.label), instance.box) | {"iscrowd": instance.is_crowd}
        for image_id, image_annotations in enumerate(annotations)
        for instance in image_annotations.instances
    ]
    predictions = [
        make_entry(image_id, int(class_index), box) | {"score": score}
        for image_id, image in enumerate(candidates)
        for box, score, class_index in zip(image.boxes, image.scores, image.class_indices)
    ]
    reference = COCO()
    reference.dataset = {
        "info": {},
        "images": [{"id": image_id} for image_id in range(IMAGE_COUNT)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [target | {"id": target_id} for target_id, target in enumerate(targets, 1)],
    }
    reference.createIndex()
    evaluator = COCOeval(reference, reference.loadRes(predictions), "bbox")
    evaluator.evaluate()
    evaluator.accumulate()
    evaluator.summarize()
    return evaluator


def get_expected_matches(evaluator, class_index):
    """Return one class's (detections, thresholds) masks of true and false positives, and the scores."""
    images = [
        image
        for image in filter(None, evaluator.evalImgs)
        if (image["category_id"], image["aRng"]) == (class_index, evaluator.params.areaRng[0])
    ]
    is_matched = np.hstack([image["dtMatches"] for image in images]).T > 0
    is_ignored = np.hstack([image["dtIgnore"] for image in images]).T > 0
    return is_matched & ~is_ignored, ~is_matched & ~is_ignored, np.hstack([image["dtScores"] for image in images])


@pytest.mark.parametrize("seed", range(3))
def test_map_equals_pycocotools(seed):
    annotations, candidates = make_random_detections(seed)
    expected_map, expected_map50 = run_pycocotools(annotations, candidates).stats[:2]

    precisions = evaluate_detections(annotations, candidates, CLASSES).precisions

    assert np.mean(list(precisions.values()), axis=0) == pytest.approx([expected_map50, expected_map])


@pytest.mark.parametrize(("first_index", "expected_ap"), [(0, 1), (100, 1), (300, 0.5), (500, 0)])
def test_ap_has_no_detection_limit_and_ignores_difficult_objects(first_index, expected_ap):
    boxes = np.array([[x, y, x + 8, y + 8] for x in range(0, 250, 10) for y in range(0, 200, 10)], float)
    instances = tuple(
        InstanceAnnotation("a", tuple(box), is_difficult=index < 100) for index, box in enumerate(boxes.tolist())
    )
    candidates = Candidates(boxes, np.linspace(1, 0.5, 500), np.zeros(500, int)).select(slice(first_index, None))
    precisions = evaluate_detections([ObjectAnnotations((250, 200), instances)], [candidates], ["a"]).precisions
    assert precisions["a"] == pytest.approx((expected_ap, expected_ap), abs=0.01)


def score_boxes(instances, boxes):
    candidates = Candidates(np.array(boxes, float), np.linspace(0.9, 0.5, len(boxes)), np.zeros(len(boxes), int))
    return evaluate_detections([ObjectAnnotations((300, 300), instances)], [candidates], ["a"]).precisions["a"]


@pytest.mark.parametrize("detection_count", [1, 2])
def test_loose_detection_of_a_difficult_object_costs_no_ap(detection_count):
    instances = (InstanceAnnotation("a", (0, 0, 10, 10), is_difficult=True), InstanceAnnotation("a", (50, 0, 60, 10)))
    assert score_boxes(instances, [*[(0, 0, 10, 6)] * detection_count, (50, 0, 60, 10)]) == pytest.approx((1, 1))


def test_detection_of_a_small_part_of_a_difficult_object_is_a_false_positive():
    instances = (InstanceAnnotation("a", (0, 0, 10, 10), is_difficult=True), InstanceAnnotation("a", (50, 0, 60, 10)))
    assert score_boxes(instances, [(0, 0, 10, 3), (50, 0, 60, 10)]) == pytest.approx((0.5, 0.5))


def test_difficult_object_does_not_take_the_detection_of_a_scored_one():
    instances = (InstanceAnnotation("a", (0, 0, 10, 10), is_difficult=True), InstanceAnnotation("a", (0, 0, 10, 17)))
    assert score_boxes(instances, [(0, 0, 10, 10)]) == pytest.approx((1, 0.2))


def test_no_detections_score_zero():
    assert score_boxes((InstanceAnnotation("a", (0, 0, 10, 10)),), np.zeros((0, 4))) == (0, 0)


@pytest.mark.parametrize("seed", range(3))
def test_matches_behind_the_interval_equal_pycocotools(seed):
    annotations, candidates = make_random_detections(seed)
    evaluator = run_pycocotools(annotations, candidates)
    for class_index, images in enumerate(evaluate_detections(annotations, candidates, CLASSES).overlaps.values()):
        expected = get_expected_matches(evaluator, class_index)
        actual = map(np.concatenate, zip(*(image.match_detections(IOU_THRESHOLDS) for image in images)))
        np.testing.assert_array_equal(list(actual), expected[:2])


def test_class_precision_and_recall_equal_pycocotools():
    annotations, candidates = make_random_detections(0)
    evaluator = run_pycocotools(annotations, candidates)
    results = [
        match_candidates(image_annotations, image.select(np.argsort(-image.scores)), CLASSES)
        for image_annotations, image in zip(annotations, candidates)
    ]
    metrics = compute_detection_metrics(results, np.arange(IMAGE_COUNT), CLASSES, has_masks=False, score_threshold=0.4)
    for class_index, row in enumerate(metrics.per_class.values()):
        is_true_positive, is_false_positive, scores = get_expected_matches(evaluator, class_index)
        true_count = is_true_positive[scores >= 0.4, 0].sum()
        assert row.precision == pytest.approx(true_count / (true_count + is_false_positive[scores >= 0.4, 0].sum()))
        assert row.recall == pytest.approx(true_count / row.objects)
