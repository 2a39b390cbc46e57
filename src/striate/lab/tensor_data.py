"""The splits of a data set, decoded into tensors in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from striate.data.dataset import Sample
from striate.errors import ImageError
from striate.io.decode import decode_image
from striate.lab.splits import load_sample_splits, make_too_few_images_error
from striate.logging import format_count, log_info
from striate.transforms.preprocessing import Preprocessing


@dataclass(frozen=True)
class TensorSplit:
    """uint8 `images` of shape (N, channels, size, size), and their (N,) class indices."""

    images: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def take_first(self, image_count: int) -> TensorSplit:
        """Return a view of at most `image_count` images."""
        return TensorSplit(self.images[:image_count], self.labels[:image_count])

    def compute_error_rate(self, scores: Tensor) -> float:
        """Return the fraction of the images whose highest score, of shape (N, classes), is not that of their label."""
        return int((scores.argmax(dim=1) != self.labels).sum()) / len(self)


@dataclass(frozen=True)
class TensorSplits:
    """A decoded data set. Every prefix of a split has the class proportions of the whole split."""

    name: str
    classes: list[str]
    train: TensorSplit
    val: TensorSplit
    test: TensorSplit

    @property
    def channel_count(self) -> int:
        """1 for a grayscale data set, and otherwise 3."""
        return self.train.images.shape[1]

    @property
    def input_size(self) -> int:
        """The side of the square images, in pixels."""
        return self.train.images.shape[2]

    def describe_sizes(self) -> str:
        """Return a sentence for the method section of a page."""
        return (
            f"{self.name} at {self.input_size} px, {len(self.classes)} classes: {len(self.train):,} training, "
            f"{len(self.val):,} validation and {len(self.test):,} test images."
        )


def load_tensor_splits(
    data_path: Path,
    input_size: int,
    *,
    max_train_count: int | None = None,
    max_val_count: int = 1000,
    max_test_count: int | None = None,
) -> TensorSplits:
    """Decode the first images of each split as squares of `input_size` pixels. Unreadable images are skipped.

    Raises:
        DatasetError: As for `load_sample_splits`, or a split has no readable image.
    """
    samples = load_sample_splits(data_path, max_val_count)
    splits = [
        _decode_samples(split_samples, samples.classes, input_size, data_path)
        for split_samples in (
            samples.train[:max_train_count],
            samples.val[:max_val_count],
            samples.test[:max_test_count],
        )
    ]
    if all(_is_grayscale(split.images) for split in splits):
        splits = [TensorSplit(split.images[:, :1].contiguous(), split.labels) for split in splits]
    return TensorSplits(samples.name, samples.classes, *splits)


def _decode_samples(samples: Sequence[Sample], classes: Sequence[str], input_size: int, data_path: Path) -> TensorSplit:
    preprocessing = Preprocessing(input_size)
    class_indices = {name: index for index, name in enumerate(classes)}
    images = []
    labels = []
    error_messages = []
    for sample in samples:
        try:
            images.append(preprocessing.apply(decode_image(sample.source, input_size)))
        except ImageError as error:
            error_messages.append(f"{sample.name}: {error}")
        else:
            labels.append(class_indices[sample.labels[0]])
    if error_messages:
        log_info(f"Skipped {format_count(len(error_messages), 'unreadable image')}, such as {error_messages[0]}")
    if not images:
        raise make_too_few_images_error(data_path)
    return TensorSplit(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2), torch.tensor(labels))


def _is_grayscale(images: Tensor) -> bool:
    return torch.equal(images[:, 0], images[:, 1]) and torch.equal(images[:, 0], images[:, 2])
