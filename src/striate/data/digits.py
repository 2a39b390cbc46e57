"""The demo's data: Alpaydin and Kaynak's handwritten digits, which scikit-learn ships."""

from pathlib import Path

import numpy as np
from PIL import Image

from striate.io.files import replace_atomically

TEST_STRIDE = 5
_MAX_INTENSITY = 16


def write_digits(directory: Path) -> Path:
    """Write the digits as class directories of PNG files, with every fifth in `test`, and return `directory`."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for index, (intensities, label) in enumerate(zip(digits.images, digits.target)):
        split = "train" if index % TEST_STRIDE else "test"
        path = directory / split / str(label) / f"{index}.png"
        if not path.exists():
            pixels = (255 - intensities * 255 / _MAX_INTENSITY).astype(np.uint8)
            with replace_atomically(path) as temporary_path:
                Image.fromarray(pixels).save(temporary_path, "PNG")
    return directory
