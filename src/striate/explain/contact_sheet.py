"""A contact sheet that shows the effect of each augmentation on a data set's images."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from striate.data.dataset import Dataset
from striate.errors import DatasetError, ImageError
from striate.io.decode import decode_image
from striate.io.files import write_image
from striate.models.backbone import to_float_images
from striate.transforms.augmentation import augment_batch, compute_color_axes, sample_draws
from striate.transforms.preprocessing import Preprocessing
from striate.visualization.grid import make_grid

TILE_SIZE = 112
MAX_COLUMN_COUNT = 8


def write_contact_sheet(dataset: Dataset, names: Sequence[str], output_path: Path) -> Path:
    """Write a row of original images, a row for each augmentation in `names`, and a row with all of them combined.

    Returns:
        The written file: `output_path` with the suffix `.png`, and with a counter if that file exists.

    Raises:
        DatasetError: None of the sampled images is readable.
    """
    pixels = _load_sample_images(dataset)
    images = to_float_images(torch.tensor(pixels))
    color_axes = compute_color_axes(pixels)
    rows = {"original": [], **{name: [name] for name in names}, "combined": list(names)}
    tiles: list[np.ndarray] = []
    captions: list[str] = []
    for row_index, (title, row_names) in enumerate(rows.items()):
        draws = torch.tensor(sample_draws(len(pixels), seed=0, view_index=row_index))
        augmented = augment_batch(images, draws, row_names, color_axes)
        tiles.extend(augmented.permute(0, 2, 3, 1).round().byte().numpy())
        captions.extend(title if column == 0 else "" for column in range(len(pixels)))
    sheet = make_grid(tiles, len(pixels), TILE_SIZE, captions)
    return write_image(output_path.expanduser().with_suffix(".png"), sheet)


def _load_sample_images(dataset: Dataset) -> np.ndarray:
    """Return the readable ones of up to `MAX_COLUMN_COUNT` evenly spaced images, as uint8 (N, size, size, 3)."""
    preprocessing = Preprocessing(TILE_SIZE)
    sampling_step = len(dataset.samples) // MAX_COLUMN_COUNT + 1
    images = []
    for sample in dataset.samples[::sampling_step]:
        with contextlib.suppress(ImageError):
            images.append(preprocessing.apply(decode_image(sample.source, preprocessing.decode_size)))
    if not images:
        raise DatasetError(f"None of the images sampled from {dataset.name} is readable. Run `striate check` on it.")
    return np.stack(images)
