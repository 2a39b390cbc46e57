"""Helpers for the tests of detection and segmentation."""

import numpy as np

from striate.data.dataset import Sample
from striate.structures.annotations import InstanceAnnotation, ObjectAnnotations
from striate.structures.boxes import compute_box_iou
from tests.support.scenes import DISC_COLORS, draw_mask, make_scene


def make_box_sample(source, size, boxes, class_name="a"):
    instances = tuple(InstanceAnnotation(class_name, box) for box in boxes)
    return Sample("image", source, (class_name,), annotation=ObjectAnnotations(size, instances))


def make_scene_samples(count):
    samples = []
    for seed in range(count):
        image, objects = make_scene(seed)
        samples.append(make_box_sample(image, image.size, [box for _, box in objects]))
    return samples


def compute_best_iou(prediction, objects):
    """Return each annotated object's highest IoU with a predicted box of its class."""
    is_same_class = np.array([[label == class_name for label in prediction.labels] for class_name, _ in objects])
    iou_matrix = compute_box_iou(np.array([box for _, box in objects]), prediction.boxes)
    return (iou_matrix * is_same_class).max(axis=1)


def draw_class_map(image, objects):
    return np.asarray(draw_mask(image.size, objects, lambda _, class_name: 1 + list(DISC_COLORS).index(class_name)))
