"""Image tensors as figures of a page."""

from PIL import Image
from torch import Tensor

from striate.reporting.page import Figure
from striate.reporting.thumbnails import encode_data_uri

FIGURE_SIZE = 256


def upscale_image(image: Tensor) -> Image.Image:
    """Convert a (1 or 3, size, size) tensor from 0 to 255 to RGB at `FIGURE_SIZE`, with each pixel a visible square."""
    pixels = image.clamp(0, 255).byte().expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy()
    return Image.fromarray(pixels).resize((FIGURE_SIZE, FIGURE_SIZE), Image.Resampling.NEAREST)


def make_figure(image: Tensor, caption: str, detail: str = "") -> Figure:
    """Return a figure of `upscale_image(image)`, with `detail` in small type below its caption."""
    return Figure(encode_data_uri(upscale_image(image)), caption, detail)
