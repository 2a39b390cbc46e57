"""What is asked of an explanation method, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from striate.io.files import sanitize_filename, write_image
from striate.io.image import ImageSource

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class ExplainRequest:
    """The arguments of `Model.explain`, which documents them."""

    images: Sequence[ImageSource] = ()
    method: str | None = None
    layer: str | None = None
    unit: int | None = None
    label: str | None = None
    text: str | None = None
    user_module: nn.Module | None = None


@dataclass
class Explanation:
    """The result of one method. `arrays`, `pictures` and `names` are parallel.

    Attributes:
        method: The method's name.
        arrays: The numbers behind each picture. Their shape depends on the method.
        pictures: One per image, or one in all for a method that takes no image.
        names: A file stem for each picture.
        notes: Lines of text that go with the pictures.
        facts: Further results of the method, by name.
        errors: The images that could not be read, each with the reason.
        files: Where `save` has written the pictures.
    """

    method: str
    arrays: list[np.ndarray] = field(default_factory=list, repr=False)
    pictures: list[Image.Image] = field(default_factory=list, repr=False)
    names: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    facts: dict[str, object] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)

    def add_picture(self, image_name: str, array: np.ndarray, picture: Image.Image) -> None:
        """Append a picture and its array. `image_name` is empty if the method takes no image."""
        self.names.append(f"{image_name}-{self.method}" if image_name else self.method)
        self.arrays.append(array)
        self.pictures.append(picture)

    def save(self, output_directory: Path) -> None:
        """Write the pictures as PNG files, without overwriting any file, and list them in `files`."""
        for name, picture in zip(self.names, self.pictures):
            self.files.append(write_image(output_directory / f"{sanitize_filename(name)}.png", picture))
