"""Selecting the images that can score a saved model: not its training images, their duplicates or their groups."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from striate.artifacts.artifact import Artifact
from striate.data.audit.audit import Audit, audit_dataset
from striate.data.audit.group_fingerprints import GroupFingerprints
from striate.data.audit.training_fingerprints import TrainingFingerprints
from striate.data.classes import collect_classes, match_class_spelling
from striate.data.dataset import Dataset, Sample
from striate.data.names import parse_split_name
from striate.data.scan import NULL_ENCODER, Encoder, ScanResult, scan_images
from striate.data.thumbnail import has_thumbnail
from striate.errors import DatasetError, format_argument
from striate.evaluation.metrics import Metrics, format_names
from striate.logging import format_count, log_info

SKIPPED_PROBLEM_KINDS = ("unreadable", "bad_annotation", "size_mismatch")
# The value of `group` which says that no group here is a training group, whatever its name.
UNRELATED_GROUPS = "none"


@dataclass(frozen=True)
class EvaluationSubset:
    """The readable images of an evaluation, and which of them count. Arrays are parallel to `audit.samples`.

    Attributes:
        is_eligible: False for a training image, its duplicate, or a member of its group.
        encoder_outputs: What the scan's encoder computed for each image.
        base_metrics: The fields that every task's metrics share.
    """

    audit: Audit
    is_eligible: np.ndarray
    encoder_outputs: np.ndarray
    base_metrics: Metrics

    @property
    def samples(self) -> list[Sample]:
        """The eligible samples."""
        return [sample for sample, is_eligible in zip(self.audit.samples, self.is_eligible) if is_eligible]


def select_evaluation_subset(
    artifact: Artifact,
    dataset: Dataset,
    encoder: Encoder = NULL_ENCODER,
    match_group_names: bool = True,
    read_training_dataset: Callable[[], Dataset | None] = lambda: None,
) -> EvaluationSubset:
    """Scan the test split of `dataset`, or all of it if it has none, and exclude what the model has seen.

    Args:
        match_group_names: Take a group with the name of a training group for that group.
        read_training_dataset: Returns the data set that the model was trained from, if it is available. Fingerprints
            cannot recognize a rotated or cropped copy, so the images themselves are compared.

    Raises:
        DatasetError: No image is readable, or the model trained on all of them.
    """
    manifest = artifact.manifest
    samples = _get_evaluation_samples(artifact, dataset)
    sources = [sample.source for sample in samples]
    scan = scan_images(sources, manifest.preprocessing.for_audit, encoder, with_keypoints=True)
    audit = audit_dataset(replace(dataset, samples=samples), samples, [scan])
    if not audit.samples:
        raise DatasetError(f"No image in {dataset.name} can be read: {samples[0].name}: {scan.errors[0]}")

    training_fingerprints = artifact.read_fingerprints()
    is_seen = np.zeros(len(audit.samples), bool)
    if training_fingerprints is not None:
        is_seen = training_fingerprints.find_matches(audit.samples, audit.fingerprints)
        can_be_matched = has_thumbnail(audit.fingerprints["size"]).any() and not is_seen.all()
        if can_be_matched and not training_fingerprints.has_audited(audit.fingerprints):
            other_samples = _collect_other_samples(dataset, read_training_dataset())
            is_seen |= _find_related_to_trained(training_fingerprints, dataset, samples, scan, other_samples)
        is_seen = np.isin(audit.related_ids, audit.related_ids[is_seen])
    if is_seen.all():
        raise make_all_seen_error(len(is_seen))
    seen_groups = {audit.samples[index].group for index in np.flatnonzero(is_seen)}
    seen_groups = (seen_groups | _find_trained_groups(artifact, dataset)) - {None}
    trained_groups = training_fingerprints.groups if training_fingerprints and match_group_names else None
    if trained_groups:
        seen_groups |= _match_group_names(trained_groups, audit.samples, seen_groups)
    is_related = is_seen | np.array([sample.group in seen_groups for sample in audit.samples])
    # Where the user's split separates no group from training, there is no better score to give.
    groups_all_seen = bool(is_related.all())
    is_eligible = ~is_seen if groups_all_seen else ~is_related

    eligible_samples = [audit.samples[index] for index in np.flatnonzero(is_eligible)]
    training_metrics = artifact.parse_section(Metrics, manifest.metrics)
    had_holdout = training_metrics.scored_on == "val"
    is_validation = (
        all(sample.split == "val" for sample in eligible_samples)
        or parse_split_name(dataset.name) == "val"
        # The unseen images among a model's own training data are the ones that it held out.
        or (had_holdout and is_seen.mean() > 0.5 and eligible_samples[0].split != "test")
    )
    base_metrics = Metrics(
        task=manifest.task,
        scored_on="val" if is_validation else "test",
        images=len(eligible_samples),
        chose=training_metrics.chose if is_validation and had_holdout else "",
        left_out=int((~is_eligible).sum()),
        groups_all_seen=groups_all_seen,
        groups_unknown=bool(trained_groups) and all(sample.group is None for sample in audit.samples),
        measures_agreement=dataset.has_predicted_labels,
        unknown_classes=count_unknown_classes(eligible_samples, manifest.classes),
        unreadable=[
            path for problem in audit.problems if problem.kind in SKIPPED_PROBLEM_KINDS for path in problem.paths
        ],
        training_images_unknown=training_fingerprints is None,
    )
    return EvaluationSubset(audit, is_eligible, scan.readable_entries["output"], base_metrics)


def _match_group_names(
    trained_groups: GroupFingerprints, samples: Sequence[Sample], seen_groups: Collection[str | None]
) -> set[str]:
    """Return the groups with the name of a training group, and log those that nothing else shows to be one."""
    names = trained_groups.find_trained_groups(samples).difference(seen_groups)
    if names:
        log_info(
            f"The model trained on {format_count(len(names), 'group')} named as here: {format_names(sorted(names))}. "
            f"If the names only coincide, pass {format_argument('group', UNRELATED_GROUPS)}."
        )
    return names


def partition_by_training(artifact: Artifact, samples: Sequence[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Return the readable samples that the model trained on, duplicates included, and those that it did not."""
    scan = scan_images([sample.source for sample in samples], artifact.manifest.preprocessing.for_audit)
    readable_samples = scan.select_readable(samples)
    training_fingerprints = artifact.read_fingerprints() if readable_samples else None
    if training_fingerprints is None:
        return [], readable_samples
    is_seen = training_fingerprints.find_matches(readable_samples, scan.readable_entries["fingerprint"])
    seen_samples = [readable_samples[index] for index in np.flatnonzero(is_seen)]
    unseen_samples = [readable_samples[index] for index in np.flatnonzero(~is_seen)]
    return seen_samples, unseen_samples


def require_known_classes(artifact: Artifact, dataset: Dataset) -> None:
    """Raise `DatasetError` if the images to score have classes, and the model has none of them."""
    dataset_classes = collect_classes(_get_evaluation_samples(artifact, dataset))
    model_classes = artifact.manifest.classes
    if dataset_classes and set(dataset_classes).isdisjoint(model_classes):
        raise DatasetError(
            f"None of the classes in {dataset.name} ({format_names(dataset_classes)}) is one of the model's "
            f"({format_names(model_classes)}). For unlabeled images, use `predict`."
        )


def count_unknown_classes(samples: Sequence[Sample], classes: Collection[str]) -> dict[str, int]:
    """Return the number of samples with each label that is not in `classes`."""
    known_classes = set(classes)
    return dict(Counter(label for sample in samples for label in sample.labels if label not in known_classes))


def make_all_seen_error(image_count: int) -> DatasetError:
    """Return the error for an evaluation in which no unseen image remains."""
    return DatasetError(
        f"The model trained on all {image_count:,} of these images or on duplicates of them, so a metric would mean "
        "nothing. Evaluate on new images; the estimate from training is in the model's report."
    )


def _get_evaluation_samples(artifact: Artifact, dataset: Dataset) -> list[Sample]:
    test_samples = [sample for sample in dataset.samples if sample.split == "test"]
    return match_class_spelling(test_samples or dataset.samples, artifact.manifest.classes)


def _collect_other_samples(dataset: Dataset, training_dataset: Dataset | None) -> list[Sample]:
    """Return the samples that are not scored, and that the model may have trained on. Each file is listed once."""
    has_test_split = any(sample.split == "test" for sample in dataset.samples)
    other_samples = [sample for sample in dataset.samples if has_test_split and sample.split != "test"]
    if training_dataset is None:
        return other_samples
    paths = {sample.source.resolve() for sample in dataset.samples if isinstance(sample.source, Path)}
    return other_samples + [
        sample
        for sample in training_dataset.samples
        if sample.split != "test" and isinstance(sample.source, Path) and sample.source.resolve() not in paths
    ]


def _find_related_to_trained(
    training_fingerprints: TrainingFingerprints,
    dataset: Dataset,
    test_samples: list[Sample],
    test_scan: ScanResult,
    other_samples: list[Sample],
) -> np.ndarray:
    """Return which readable `test_samples` are related to one of `other_samples` that the model trained on."""
    test_count = len(test_samples) - len(test_scan.errors)
    if not other_samples:
        return np.zeros(test_count, bool)
    # The audit groups probable copies within a split, which must not join a test image to a training image.
    test_samples = [replace(sample, split="test") for sample in test_samples]
    other_samples = match_class_spelling(other_samples, collect_classes(test_samples))
    sources = [sample.source for sample in other_samples]
    other_scan = scan_images(sources, test_scan.preprocessing, title="Reading training images", with_keypoints=True)
    audit = audit_dataset(dataset, [*test_samples, *other_samples], [test_scan, other_scan])
    test_ids = audit.related_ids[:test_count]
    # Lookups are slow, so only the images that are related to a test image are looked up.
    indices = test_count + np.flatnonzero(np.isin(audit.related_ids[test_count:], test_ids))
    if not len(indices):
        return np.zeros(test_count, bool)
    is_seen = training_fingerprints.find_matches(
        [audit.samples[index] for index in indices], audit.fingerprints[indices]
    )
    return np.isin(test_ids, audit.related_ids[indices[is_seen]])


def _find_trained_groups(artifact: Artifact, dataset: Dataset) -> set[str | None]:
    """Return the test split's groups that also have images, in the training split, which the model trained on."""
    test_groups = {sample.group for sample in dataset.samples if sample.split == "test"} - {None}
    related_samples = [sample for sample in dataset.samples if sample.split == "train" and sample.group in test_groups]
    seen_samples, _ = partition_by_training(artifact, related_samples)
    return {sample.group for sample in seen_samples}
