"""The base class of every task's prediction."""

import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from PIL import Image

from striate.errors import ImageError, InvalidParameterError
from striate.io.bit_depth import ValueRange
from striate.io.decode import decode_image
from striate.io.image import DecodedImage, ImageSource
from striate.io.sources import to_image_source
from striate.serialization import JsonObject

MAX_PLOT_SIZE = 4096
NOTEBOOK_PLOT_SIZE = 640

# One row of a result table, by column name. A missing column is an empty cell.
Row = dict[str, str | int | float | bool | None]


class SpecialCategory(Enum):
    """Where an image is filed when it belongs to no class. The values are directory names."""

    UNFAMILIAR = "unfamiliar"
    NO_LABEL = "no label"
    NO_OBJECTS = "nothing"


@dataclass(frozen=True, kw_only=True)
class Prediction(ABC):
    """A model's result for one image, or the reason that there is none.

    Attributes:
        path: The image's file, or None for an image in memory.
        error: Why the image could not be read. If set, the task's fields keep their defaults.
        source: The image, for `plot`. `Model.stream` keeps only paths here, so that its memory stays constant.
        value_range: The values that the model maps to black and white in images deeper than 8 bits.
    """

    path: str | None = None
    error: str | None = None
    source: ImageSource | None = field(default=None, repr=False, compare=False)
    value_range: ValueRange | None = field(default=None, repr=False, compare=False)

    def to_json(self) -> JsonObject:
        """Return the object that `predict --json` prints."""
        return {"path": self.path} | ({"error": self.error} if self.error else self._get_json_fields())

    def to_rows(self) -> list[Row]:
        """Return the rows of `predict`'s table. There is at least one, even if nothing was detected."""
        if self.error:
            return [{"path": self.path, "error": self.error}]
        return [{"path": self.path, **cells} for cells in self._get_table_cells() or [{}]]

    def plot(self, image: object = None, max_size: int = MAX_PLOT_SIZE) -> Image.Image:
        """Draw the prediction on its image. A small image is enlarged, so that the labels are legible.

        Args:
            image: The image that was predicted on. Needed only for an in-memory image given to `Model.stream`.
            max_size: The longest side of the result, in pixels.
        """
        return self.draw(self._decode_image(image), max_size)

    @abstractmethod
    def draw(self, image: DecodedImage, max_size: int) -> Image.Image:
        """Return `image`, at most `max_size` pixels long, with the prediction drawn on it."""

    @abstractmethod
    def get_categories(self) -> Sequence[str | SpecialCategory]:
        """Return the classes that `--copy-to` files the image under."""

    @abstractmethod
    def _get_json_fields(self) -> JsonObject:
        """Return the keys of `to_json` that follow `path`."""

    @abstractmethod
    def _get_table_cells(self) -> list[Row]:
        """Return the rows of `to_rows`, without `path`."""

    def _decode_image(self, image: object = None) -> DecodedImage:
        if self.error:
            raise ImageError(f"{self.path or 'The image'} has no prediction: {self.error}")
        source = self.source if image is None else to_image_source(image)
        if source is None:
            raise InvalidParameterError("A streamed prediction does not keep an in-memory image. Pass it as image=.")
        return decode_image(source)

    def _repr_jpeg_(self) -> bytes | None:
        """Return the plot, for a notebook. None makes the notebook show the text representation."""
        if self.error or self.source is None:
            return None
        buffer = io.BytesIO()
        self.plot(max_size=NOTEBOOK_PLOT_SIZE).save(buffer, "JPEG", quality=90)
        return buffer.getvalue()
