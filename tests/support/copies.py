"""Generated photos with detail at several scales, and the kinds of copies that data sets hold."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from tests.support.images import encode_image


def make_photo(seed, size=(96, 72)):
    """Return noise with about the spectrum of a photo, different for every seed."""
    rng = np.random.default_rng(seed)
    pixels = np.full((size[1], size[0], 3), 128.0)
    for cell_size, amplitude in ((24, 25), (10, 20), (4, 12)):
        shape = (size[1] // cell_size + 1, size[0] // cell_size + 1)
        layer = Image.fromarray(rng.normal(0, amplitude, shape).astype(np.float32))
        pixels += np.asarray(layer.resize(size, Image.Resampling.BICUBIC))[:, :, None] * rng.uniform(0.7, 1.3, 3)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def add_noise(image, seed, sigma=3):
    pixels = np.asarray(image)
    noise = np.random.default_rng(seed).normal(0, sigma, pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def add_defect(image, seed):
    """Return `image` with a white spot of 4 x 4 pixels."""
    pixels = np.array(image)
    row, column = np.random.default_rng(seed).integers(8, min(image.size) - 12, 2)
    pixels[row : row + 4, column : column + 4] = 255
    return Image.fromarray(pixels)


def reencode(image, quality=75):
    with Image.open(io.BytesIO(encode_image(image, "JPEG", quality=quality))) as decoded:
        return decoded.convert("RGB")


def brighten(image, gain=1.15):
    return ImageEnhance.Brightness(image).enhance(gain)


def crop_and_resize(image):
    return image.resize(image.size, box=(0.15 * image.width, 0, image.width, 0.85 * image.height))


TRANSFORMS = {
    "brightness": brighten,
    "grayscale": lambda image: image.convert("L").convert("RGB"),
    "vertical_flip": ImageOps.flip,
    "quarter_turn": lambda image: image.rotate(90, expand=True),
    "rotation_with_black_corners": lambda image: image.rotate(15),
    "rotation_with_white_corners": lambda image: image.rotate(130, Image.Resampling.BILINEAR, fillcolor="white"),
    "crop": crop_and_resize,
    "square_crop": lambda image: image.crop((20, 4, 84, 68)),
    "stretch_and_brightness": lambda image: brighten(image.resize((80, 120))),
    "letterbox": lambda image: ImageOps.pad(image, (96, 96)),
    "video_frame": lambda image: add_noise(image.rotate(2, Image.Resampling.BICUBIC, translate=(4, -3)), seed=0),
    "mixture": lambda image: reencode(brighten(crop_and_resize(ImageOps.mirror(image).rotate(-25)), 0.8)),
}
