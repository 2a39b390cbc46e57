"""The image on which predictions are drawn."""

from PIL import Image

from striate.io.bit_depth import ValueRange
from striate.io.image import DecodedImage

# On a smaller image, legible labels would hide the objects.
MIN_CANVAS_SIDE = 320


def make_canvas(
    image: DecodedImage,
    value_range: ValueRange | None = None,
    max_side: int | None = None,
    min_side: int = MIN_CANVAS_SIDE,
) -> Image.Image:
    """Return an RGB copy of `image` to draw on, at its original size if its longer side is within the limits.

    Args:
        image: The decoded image.
        value_range: The model's value range, for samples other than 8-bit.
        max_side: A larger image is reduced to this. It takes precedence over `min_side`.
        min_side: A smaller image is enlarged to this.
    """
    longer_side = max(*image.size, min_side)
    return image.make_thumbnail(min(longer_side, max_side or longer_side), value_range)
