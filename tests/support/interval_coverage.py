"""Simulated results of each primary metric, correlated within groups, for measuring how often intervals cover.

A simulator takes a generator, the group of each image and each image's group effect, a standard normal deviate. It
returns the metrics that Striate computes from those results.
"""

import numpy as np
from scipy.special import expit, softmax
from scipy.stats import norm

from striate.data.dataset import Sample
from striate.evaluation.bootstrap import GroupBootstrap
from striate.structures.annotations import InstanceAnnotation, ObjectAnnotations
from striate.tasks.captioning.metrics import compute_caption_metrics
from striate.tasks.classification.scoring import HeldOutPredictions, compute_metrics
from striate.tasks.detection.candidates import Candidates
from striate.tasks.detection.matching import match_candidates
from striate.tasks.detection.metrics import compute_detection_metrics
from striate.tasks.generation.metrics import compute_generation_metrics
from striate.tasks.segmentation.metrics import compute_segmentation_metrics

CLASSES = ["a", "b", "c"]
POPULATION_IMAGE_COUNT = 1500


def score_classifier(targets, probabilities, is_predicted, group_ids, is_multilabel):
    predictions = HeldOutPredictions(
        classes=CLASSES,
        is_multilabel=is_multilabel,
        samples=[Sample("", b"", ())] * len(targets),
        targets=targets,
        probabilities=probabilities,
        is_predicted=is_predicted,
        group_ids=group_ids,
        copy_ids=np.arange(len(targets)),
    )
    return compute_metrics(predictions)


def simulate_classifier(rng, group_ids, effects):
    targets = np.eye(3, dtype=bool)[np.arange(len(group_ids)) % 3]
    scores = rng.normal(targets * (1.7 + 0.7 * effects[:, None]))
    return score_classifier(targets, softmax(scores, 1), scores == scores.max(1, keepdims=True), group_ids, False)


def simulate_multilabel_classifier(rng, group_ids, effects):
    targets = rng.random((len(group_ids), 3)) < 0.3
    probabilities = expit(rng.normal(targets * (1.7 + 0.7 * effects[:, None])) - 1)
    return score_classifier(targets, probabilities, probabilities > 0.5, group_ids, True)


def simulate_detector(rng, group_ids, effects):
    boxes = np.array([[x, 0, x + 20, 20] for x in range(0, 200, 50)], float)
    annotations = ObjectAnnotations(
        (200, 50), tuple(map(InstanceAnnotation, "aab", map(tuple, boxes[:3]), strict=True))
    )
    results = []
    for effect in effects:
        scores = expit(rng.normal(np.array([1, 1, 1, 0]) * (1.5 + 0.7 * effect)))
        candidates = Candidates(
            boxes + rng.normal(0, np.exp(0.3 - 0.3 * effect), (4, 4)), scores, np.array([0, 0, 1, 0])
        )
        results.append(match_candidates(annotations, candidates.select(np.argsort(-scores)), CLASSES))
    return compute_detection_metrics(results, group_ids, CLASSES, has_masks=False, score_threshold=0.5)


def simulate_segmenter(rng, group_ids, effects):
    target_counts = rng.dirichlet([8, 2, 1], len(group_ids)) * 10_000
    true_counts = target_counts * expit(rng.normal(np.array([3, 1, 0.5]) + 0.7 * effects[:, None], 0.7))
    missed_counts = target_counts - true_counts
    predicted_counts = true_counts + (missed_counts.sum(1, keepdims=True) - missed_counts) / 2
    bootstrap = GroupBootstrap.from_group_ids(group_ids)
    block_counts = np.zeros((bootstrap.block_count, 3, 3))
    np.add.at(block_counts, bootstrap.block_indices, np.stack([true_counts, target_counts, predicted_counts], 1))
    return compute_segmentation_metrics(block_counts, CLASSES, bootstrap)


def simulate_captioner(rng, group_ids, effects):
    references = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (len(group_ids), 10))
    captions = np.where(rng.random(references.shape) < expit(0.5 + 0.5 * effects[:, None]), references, "wrong")
    return compute_caption_metrics(list(map(" ".join, captions)), [[" ".join(row)] for row in references], group_ids)


def simulate_generator(rng, group_ids, effects):
    scales = 1 / np.sqrt(np.arange(1, 33))
    real_features = rng.normal(0.4 * effects[:, None], 1, (len(group_ids), 32)) * scales
    return compute_generation_metrics(real_features, rng.normal(0.4, 0.8, real_features.shape) * scales, group_ids)


SIMULATORS = {
    "accuracy": simulate_classifier,
    "multilabel_map": simulate_multilabel_classifier,
    "detection_map": simulate_detector,
    "miou": simulate_segmenter,
    "bleu4": simulate_captioner,
    "frechet": simulate_generator,
}


def measure_coverage(metric_name, group_sizes, trial_count, seed=0):
    """Return the fraction of the trials whose interval holds the population's value, and the intervals' mean width."""
    simulate = SIMULATORS[metric_name]
    rng = np.random.default_rng(seed)
    group_ids = np.repeat(np.arange(len(group_sizes)), group_sizes)
    trials = [simulate(rng, group_ids, rng.normal(size=len(group_sizes))[group_ids]) for _ in range(trial_count)]
    if metric_name == "frechet":
        # It depends on the number of images, so its interval is for its mean at that number.
        expected = np.mean([metrics.primary_value for metrics in trials])
    else:
        effects = norm.ppf((np.arange(POPULATION_IMAGE_COUNT) + 0.5) / POPULATION_IMAGE_COUNT)
        expected = simulate(rng, np.arange(len(effects)), effects).primary_value
    lows, highs = np.transpose([metrics.interval for metrics in trials])
    return ((lows <= expected) & (expected <= highs)).mean(), (highs - lows).mean()
