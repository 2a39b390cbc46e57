"""Copying images into one directory per predicted class."""

import itertools
import tempfile
from collections.abc import Sequence
from pathlib import Path

from striate.inference.prediction import Prediction, SpecialCategory
from striate.io.decode import decode_image
from striate.io.files import sanitize_filename, write_image, write_unique
from striate.io.image import ImageSource
from striate.io.prediction_record import record_prediction


class ImageSorter:
    """Files images under their predicted classes. No file is overwritten, and no two classes share a directory.

    Class names that are not legal directory names are sanitized. Where two then coincide, as `<5mm` and `>5mm` do,
    the later in `classes` gets a numeric suffix, so a model always uses the same directories.
    """

    def __init__(self, output_directory: Path, classes: Sequence[str]) -> None:
        self._output_directory = output_directory
        self._ignores_case = _is_case_insensitive(output_directory)
        self._directory_names: dict[str | SpecialCategory, str] = {}
        self._taken_names: set[str] = set()
        self._image_count = 0
        # A class whose name is already legal keeps it.
        for class_name in sorted(classes, key=lambda name: sanitize_filename(name) != name):
            self._get_directory(class_name)

    def copy_image(self, prediction: Prediction, source: ImageSource) -> None:
        """Copy a file as it is, or write an in-memory image as `image-<index>.png`. A failed prediction is skipped."""
        image_index = self._image_count
        self._image_count += 1
        if prediction.error:
            return
        directories = [self._get_directory(category) for category in prediction.get_categories()]
        if not isinstance(source, Path):
            image = decode_image(source).to_rgb(prediction.value_range)
            for directory in directories:
                record_prediction(self._output_directory, write_image(directory / f"image-{image_index}.png", image))
            return
        content = source.read_bytes()
        for directory in directories:
            target = directory / source.name
            if not (target.is_file() and target.read_bytes() == content):
                record_prediction(self._output_directory, write_unique(target, content))

    def _get_directory(self, category: str | SpecialCategory) -> Path:
        if category not in self._directory_names:
            base_name = sanitize_filename(category if isinstance(category, str) else category.value)
            candidates = itertools.chain([base_name], (f"{base_name}-{number}" for number in itertools.count(2)))
            name = next(name for name in candidates if self._normalize(name) not in self._taken_names)
            self._taken_names.add(self._normalize(name))
            self._directory_names[category] = name
        return self._output_directory / self._directory_names[category]

    def _normalize(self, name: str) -> str:
        return name.casefold() if self._ignores_case else name


def _is_case_insensitive(directory: Path) -> bool:
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=directory, prefix=".case") as probe:
        return (directory / Path(probe.name).name.upper()).exists()
