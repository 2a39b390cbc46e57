"""The first steps of the pipeline: scan and audit the images, and split them for training and validation."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xxhash

from striate.data.audit.audit import Audit, audit_dataset
from striate.data.audit.summary import log_audit
from striate.data.audit.training_fingerprints import TrainingFingerprints
from striate.data.dataset import SPLITS, Dataset, Sample
from striate.data.scan import ProgressCallback, ScanResult
from striate.data.splits import make_holdout_mask
from striate.errors import DatasetError
from striate.estimators.sampling import compute_copy_weights, limit_copies
from striate.features.extraction import extract_features
from striate.features.extractor import FeatureExtractor
from striate.logging import format_count, log_info
from striate.structures.annotations import SemanticMask
from striate.transforms.preprocessing import Preprocessing

HOLDOUT_FRACTION = 0.15
# Augmented copies and frames do add information, so training keeps more of them than validation does.
MAX_TRAINING_COPY_RATIO = 4


@dataclass(frozen=True)
class ScanPlan:
    """How a recipe wants the images scanned.

    Attributes:
        preprocessing: Must produce squares. The scan fills in its value range.
        extractor: Computes features of the training and validation images in the same pass, if given.
        inherited_fingerprints: The images that shaped the starting weights, which must never be scored.
        on_progress: Called as the training images are scanned. Its exception aborts the scan.
    """

    preprocessing: Preprocessing
    extractor: FeatureExtractor | None = None
    inherited_fingerprints: TrainingFingerprints | None = None
    on_progress: ProgressCallback | None = None


@dataclass(frozen=True)
class TrainingData:
    """The readable training and validation images. Test images are audited, and are in neither.

    All indices refer to `samples`, in which the user's training split comes first.

    Attributes:
        preprocessing: With the data set's value range.
        features: Shape (samples, features); there are no columns if the scan had no extractor.
        train_indices: The samples to fit on.
        val_indices: The samples to validate on. None is a duplicate of, or shares a group with, a training sample.
        is_inherited: For each sample, whether the starting weights were trained on it or on its group.
        excluded_count: Images that cannot be scored, because one like them is trained on.
    """

    audit: Audit
    preprocessing: Preprocessing
    features: np.ndarray
    train_indices: np.ndarray
    val_indices: np.ndarray
    is_inherited: np.ndarray
    inherited_fingerprints: TrainingFingerprints | None
    excluded_count: int

    @cached_property
    def samples(self) -> list[Sample]:
        return list(self.audit.samples[: len(self.features)])

    @property
    def group_ids(self) -> np.ndarray:
        """For each sample, an id that is equal for images that no split may separate."""
        return self.audit.group_ids[: len(self.features)]

    @property
    def copy_ids(self) -> np.ndarray:
        """For each sample, an id that is equal for images that share one image's weight."""
        return self.audit.copy_ids[: len(self.features)]

    @property
    def train_samples(self) -> list[Sample]:
        return [self.samples[index] for index in self.train_indices]

    @property
    def val_samples(self) -> list[Sample]:
        return [self.samples[index] for index in self.val_indices]

    def compute_copy_weights(self, selection: np.ndarray) -> np.ndarray:
        """Return a weight for each sample in `selection`, a mask or indices. An image's selected copies sum to 1."""
        return compute_copy_weights(self.copy_ids[selection])

    def limit_copies(self, indices: np.ndarray, max_ratio: int) -> np.ndarray:
        """Return `indices` with at most `max_ratio` times as many copies of any image as the median image has."""
        if not len(indices):
            return indices
        copy_ids = self.copy_ids[indices]
        median_count = math.ceil(np.median(np.unique(copy_ids, return_counts=True)[1]))
        return indices[limit_copies(copy_ids, max_ratio * median_count)]

    def without_surplus_copies(self) -> TrainingData:
        """Return this data with no image dominating through its copies, for tasks that cannot weight their samples."""
        train_indices = self.limit_copies(self.train_indices, MAX_TRAINING_COPY_RATIO)
        val_indices = self.limit_copies(self.val_indices, 1)
        surplus_count = len(self.train_indices) + len(self.val_indices) - len(train_indices) - len(val_indices)
        if surplus_count:
            log_info(f"Skipping {format_count(surplus_count, 'image')} whose copies would otherwise add weight.")
        return replace(self, train_indices=train_indices, val_indices=val_indices)

    def with_holdout(self, max_count: int, seed: int) -> TrainingData:
        """Return this if it has validation images; else move a grouped, stratified part of the training images there.

        The part is `HOLDOUT_FRACTION` of them, or about `max_count` if that is fewer.
        """
        if len(self.val_indices):
            return self
        eligible_indices = self.train_indices[~self.is_inherited[self.train_indices]]
        label_sets = [self.samples[index].labels for index in eligible_indices]
        class_sizes = Counter(label for labels in label_sets for label in labels)
        rarest_labels = [min(labels, key=class_sizes.__getitem__, default="") for labels in label_sets]
        fraction = min(HOLDOUT_FRACTION, max_count / max(len(eligible_indices), 1))
        is_held_out = make_holdout_mask(rarest_labels, self.group_ids[eligible_indices], fraction, seed)
        val_indices = eligible_indices[is_held_out]
        return replace(self, train_indices=np.setdiff1d(self.train_indices, val_indices), val_indices=val_indices)

    def limit_validation(self, max_count: int) -> TrainingData:
        """Return a copy with a random `max_count` of the validation images. The others are not trained on either."""
        return replace(self, val_indices=np.sort(np.random.default_rng(0).permutation(self.val_indices)[:max_count]))

    def compute_checksum(self) -> str:
        """Return a hash of the training images, their targets and their groups, to detect a change before resuming."""
        digest = xxhash.xxh3_128(self.audit.fingerprints["content_hash"][self.train_indices].tobytes())
        digest.update(self.group_ids[self.train_indices].tobytes())
        for sample in self.train_samples:
            annotation = sample.annotation
            digest.update(ascii(sample.labels).encode())
            if isinstance(annotation, SemanticMask):
                digest.update(b"".join(path.read_bytes() for path in (annotation.path, *annotation.part_paths)))
            else:
                digest.update(ascii(annotation).encode())
        return digest.hexdigest()

    def build_fingerprints(self, indices: np.ndarray) -> TrainingFingerprints:
        """Return what a model remembers of the samples at `indices`, and of those that its starting weights saw."""
        samples = [self.samples[index] for index in indices]
        fingerprints = TrainingFingerprints.from_samples(samples, self.audit.fingerprints[indices])
        # Hashes cannot recognize an augmented copy, so the audit's result is recorded for the images that it covered.
        is_related = np.isin(self.audit.related_ids, self.audit.related_ids[indices])
        is_related[indices] = False
        is_test = np.array([sample.split == "test" for sample in self.audit.samples])
        fingerprints = fingerprints.with_audit(self.audit.fingerprints[is_related], self.audit.fingerprints[is_test])
        return fingerprints if self.inherited_fingerprints is None else fingerprints.merge(self.inherited_fingerprints)


def load_training_data(dataset: Dataset, plan: ScanPlan) -> TrainingData:
    """Decode every image once, for the audit and for its features, and log what the audit finds.

    Raises:
        DatasetError: There is no readable training image.
    """
    samples_by_split = {split: [sample for sample in dataset.samples if sample.split == split] for split in SPLITS}
    if not samples_by_split["train"]:
        raise DatasetError(f"{dataset.name} has no training images, only {' and '.join(dataset.split_sizes)}.")
    scans = _scan_splits(samples_by_split["train"], samples_by_split["val"], samples_by_split["test"], plan)
    audit = audit_dataset(dataset, [sample for split in SPLITS for sample in samples_by_split[split]], scans)
    log_audit(audit)

    sample_splits = np.array([sample.split for sample in audit.samples])
    train_indices = np.flatnonzero(sample_splits == "train")
    offered_indices = np.flatnonzero(sample_splits == "val")
    if not len(train_indices):
        first_name = samples_by_split["train"][0].name
        raise DatasetError(f"No training image in {dataset.name} can be read ({first_name}: {scans[0].errors[0]}).")
    is_inherited = np.zeros(len(audit.samples), bool)
    if plan.inherited_fingerprints is not None:
        matches = plan.inherited_fingerprints.find_matches(audit.samples, audit.fingerprints)
        trained_groups = plan.inherited_fingerprints.groups.find_trained_groups(audit.samples)
        matches |= np.array([sample.group in trained_groups for sample in audit.samples])
        is_inherited = np.isin(audit.group_ids, audit.group_ids[matches])
    is_leaked = is_inherited | np.isin(audit.group_ids, audit.group_ids[train_indices])

    outputs = [scan.readable_entries["output"] for scan in scans[: 2 if samples_by_split["val"] else 1]]
    features = outputs[0] if len(outputs) == 1 else np.concatenate(outputs)
    excluded_count = is_leaked[offered_indices].sum() if len(offered_indices) else is_inherited[train_indices].sum()
    return TrainingData(
        audit=audit,
        preprocessing=scans[0].preprocessing,
        features=features,
        train_indices=train_indices,
        val_indices=offered_indices[~is_leaked[offered_indices]],
        is_inherited=is_inherited[: len(features)],
        inherited_fingerprints=plan.inherited_fingerprints,
        excluded_count=int(excluded_count),
    )


def _scan_splits(
    train_samples: Sequence[Sample], val_samples: Sequence[Sample], test_samples: Sequence[Sample], plan: ScanPlan
) -> list[ScanResult]:
    """Return one scan per non-empty split. Only the training images choose the value range."""
    train_scan = extract_features(
        [sample.source for sample in train_samples],
        plan.preprocessing,
        plan.extractor,
        title="Computing features" if plan.extractor else "Reading images",
        select_value_range=True,
        on_progress=plan.on_progress,
    )
    scans = [train_scan]
    for samples, extractor, title in (
        (val_samples, plan.extractor, "Reading validation images"),
        (test_samples, None, "Auditing test images"),
    ):
        if samples:
            sources = [sample.source for sample in samples]
            scans.append(extract_features(sources, train_scan.preprocessing, extractor, title=title))
    cache_hit_count = sum(scan.cache_hit_count for scan in scans[: 2 if val_samples else 1])
    if plan.extractor and cache_hit_count:
        log_info(f"Reused cached features for {format_count(cache_hit_count, 'image')}.")
    return scans
