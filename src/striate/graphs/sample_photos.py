"""Two real photos that scikit-learn ships, for verifying a graph when the user's images are not available."""

from importlib.metadata import distribution
from pathlib import Path

import numpy as np

from striate.io.decode import decode_image
from striate.transforms.preprocessing import Preprocessing


def get_sample_photo_paths() -> list[Path]:
    """Return the paths of the photos, without importing scikit-learn."""
    directory = Path(str(distribution("scikit-learn").locate_file("sklearn/datasets/images")))
    return sorted(directory.glob("*.jpg"))


def load_sample_pixels(size: int) -> np.ndarray:
    """Return the photos as uint8 pixels of shape (2, size, size, 3)."""
    preprocessing = Preprocessing(size)
    return np.stack([preprocessing.apply(decode_image(path)) for path in get_sample_photo_paths()])
