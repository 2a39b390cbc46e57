"""The training, validation and test splits of a single-label data set."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from striate.data.audit.audit import check_dataset
from striate.data.classes import collect_classes
from striate.data.dataset import CLASSIFY, Dataset, Sample, Split
from striate.data.loading import load_dataset
from striate.errors import DatasetError
from striate.logging import format_count, log_info

TEST_FRACTION = 0.2
VAL_FRACTION = 0.1
MIN_RECOMMENDED_IMAGES = 20


@dataclass(frozen=True)
class SampleSplits:
    """The samples of each split, in the order of `shuffle_stratified`."""

    name: str
    classes: list[str]
    train: list[Sample]
    val: list[Sample]
    test: list[Sample]


def load_sample_splits(data_path: Path, max_val_count: int) -> SampleSplits:
    """Read a data set, and hold out from its training samples any split that it lacks.

    Args:
        data_path: A data set as for `striate.train`.
        max_val_count: Limits a validation split that is held out here, and not one that the data set defines.

    Raises:
        DatasetError: The data is multi-label, has fewer than 2 classes, or is too small for a test split.
    """
    dataset = load_dataset(data_path, task=CLASSIFY)
    train_samples = _select_split(dataset, "train")
    classes = collect_classes(train_samples)
    if dataset.is_multilabel:
        raise DatasetError(f"This experiment requires one label per image, but {data_path} is multi-label.")
    if len(classes) < 2:
        raise DatasetError(
            f"This experiment requires training images of at least 2 classes, but {data_path} has {len(classes)}."
        )

    test_samples = [sample for sample in _select_split(dataset, "test") if sample.labels[0] in classes]
    if not test_samples:
        train_samples, test_samples = _hold_out(train_samples, int(TEST_FRACTION * len(train_samples)))
    val_samples = [sample for sample in _select_split(dataset, "val") if sample.labels[0] in classes]
    if not val_samples:
        val_count = min(max_val_count, int(VAL_FRACTION * len(train_samples)))
        train_samples, val_samples = _hold_out(train_samples, val_count)

    # Packed formats, such as MNIST's and CIFAR's, keep the exact test images of the published results.
    if isinstance(dataset.samples[0].source, Path):
        test_samples = _remove_leaked_samples(dataset, test_samples)
    if not test_samples:
        raise make_too_few_images_error(data_path)
    return SampleSplits(dataset.name, classes, train_samples, val_samples, test_samples)


def shuffle_stratified(samples: Sequence[Sample]) -> list[Sample]:
    """Shuffle with a fixed seed, so that every prefix of the result has the class proportions of `samples`."""
    shuffled_samples = [samples[index] for index in np.random.default_rng(0).permutation(len(samples)).tolist()]
    class_sizes = Counter(sample.labels for sample in samples)
    running_counts: Counter[tuple[str, ...]] = Counter()
    relative_ranks = []
    for sample in shuffled_samples:
        relative_ranks.append(running_counts[sample.labels] / class_sizes[sample.labels])
        running_counts[sample.labels] += 1
    return [shuffled_samples[index] for index in np.argsort(relative_ranks, kind="stable")]


def make_too_few_images_error(data_path: Path) -> DatasetError:
    """Return the error for a data set that leaves a split empty."""
    return DatasetError(
        f"{data_path} has too few readable images for a training, a validation and a test split. "
        f"Use at least {MIN_RECOMMENDED_IMAGES}."
    )


def _select_split(dataset: Dataset, split: Split) -> list[Sample]:
    return shuffle_stratified([sample for sample in dataset.samples if sample.split == split])


def _hold_out(samples: list[Sample], holdout_count: int) -> tuple[list[Sample], list[Sample]]:
    """Return all but the last `holdout_count` samples, and those last samples reshuffled."""
    split_index = len(samples) - holdout_count
    return samples[:split_index], shuffle_stratified(samples[split_index:])


def _remove_leaked_samples(dataset: Dataset, test_samples: list[Sample]) -> list[Sample]:
    """Return the test samples that have no duplicate among the other samples of `dataset`."""
    audit = check_dataset(dataset)
    test_names = {sample.name for sample in test_samples}
    is_test = np.array([sample.name in test_names for sample in audit.samples], bool)
    is_leaked = is_test & np.isin(audit.group_ids, audit.group_ids[~is_test])
    leaked_names = {audit.samples[index].name for index in np.flatnonzero(is_leaked)}
    if leaked_names:
        log_info(f"Excluded {format_count(len(leaked_names), 'test image')} with a duplicate in another split.")
    return [sample for sample in test_samples if sample.name not in leaked_names]
