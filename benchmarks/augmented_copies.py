"""The kinds of copies that published data sets hold, for the leakage benchmark."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

IMAGE_SIZE = 64
JPEG_QUALITY = 90

type Augmentation = Callable[[Image.Image, np.random.Generator], list[Image.Image]]


def shrink(photo: Image.Image) -> Image.Image:
    return photo.resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC)


def crop_window(image: Image.Image, fraction: float, x: float, y: float) -> Image.Image:
    """Crop `fraction` of each side, at `x` and `y` from 0 to 1 of the remaining range, and restore the size."""
    left = x * (1 - fraction) * image.width
    top = y * (1 - fraction) * image.height
    box = (left, top, min(left + fraction * image.width, image.width), min(top + fraction * image.height, image.height))
    return image.resize(image.size, Image.Resampling.BICUBIC, box)


def add_noise(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image)
    return Image.fromarray((pixels + rng.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8))


def simulate_video(photo: Image.Image, rng: np.random.Generator) -> list[Image.Image]:
    """Return 6 frames of a camera that drifts over `photo`, with flicker and sensor noise."""
    positions = (0.5 + rng.normal(0, 0.2, (6, 2)).cumsum(axis=0)).clip(0, 1)
    frames = [shrink(crop_window(photo, 0.88, x, y)) for x, y in positions]
    return [add_noise(ImageEnhance.Brightness(frame).enhance(rng.uniform(0.95, 1.05)), rng) for frame in frames]


def augment_randomly(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Apply each kind of transform with a probability of one half."""
    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose(rng.integers(7)))
    if rng.random() < 0.5:
        image = image.rotate(rng.uniform(-45, 45), Image.Resampling.BILINEAR)
    if rng.random() < 0.5:
        image = crop_window(image, rng.uniform(0.7, 0.95), *rng.random(2))
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        if rng.random() < 0.5:
            image = enhancer(image).enhance(rng.uniform(0.8, 1.2))
    if rng.random() < 0.5:
        image = ImageOps.scale(image, rng.uniform(1, 1.5))
    if rng.random() < 0.5:
        image = Image.open(io.BytesIO(encode_jpeg(image, int(rng.integers(70, 95)))))
    return image


def encode_jpeg(image: Image.Image, quality: int = JPEG_QUALITY) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


# Each returns all the files that a data set holds of one photo.
AUGMENTATIONS: dict[str, Augmentation] = {
    "none": lambda photo, rng: [shrink(photo)],
    "brightness": lambda photo, rng: [ImageEnhance.Brightness(shrink(photo)).enhance(gain) for gain in (1, 0.85, 1.15)],
    "flip": lambda photo, rng: [shrink(photo), ImageOps.flip(shrink(photo))],
    "rotate90": lambda photo, rng: [shrink(photo).rotate(angle) for angle in (0, 90, 180, 270)],
    "rotate15": lambda photo, rng: [shrink(photo).rotate(angle) for angle in (0, 15, -15)],
    "crop": lambda photo, rng: [shrink(photo), *(crop_window(shrink(photo), 0.85, *rng.random(2)) for _ in range(3))],
    "video": simulate_video,
    "tiles": lambda photo, rng: [shrink(crop_window(photo, 2 / 3, x, y)) for x in (0, 1) for y in (0, 1)],
    "mixture": lambda photo, rng: [shrink(photo), *(augment_randomly(shrink(photo), rng) for _ in range(3))],
}


def augment_with_boxes(
    image: Image.Image, corners: np.ndarray, rng: np.random.Generator
) -> tuple[Image.Image, np.ndarray]:
    """Transform an image and its box corners, of shape (boxes, 2, 2) in fractions of its sides."""
    fraction = rng.uniform(0.8, 1)
    position = rng.random(2)
    image = ImageEnhance.Brightness(crop_window(image, fraction, *position)).enhance(rng.uniform(0.85, 1.15))
    corners = ((corners - position * (1 - fraction)) / fraction).clip(0, 1)
    for axis, flip in enumerate((ImageOps.mirror, ImageOps.flip)):
        if rng.random() < 0.5:
            image = flip(image)
            corners[:, :, axis] = 1 - corners[:, :, axis]
    return image, corners
