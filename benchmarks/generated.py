"""Synthetic data with known ground truth. A `write_` function fills a directory, unless it exists, and returns it."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from striate.concurrency import map_in_threads

JPEG_QUALITY = 90
TEST_IMAGE_INTERVAL = 5
CROWDED_TEST_IMAGE_COUNT = 4
POLYGON_SIDE_COUNTS = {"triangle": 3, "square": 4, "circle": 40}
COLORS = {"red": (220, 30, 30), "green": (20, 190, 40), "blue": (30, 50, 230), "yellow": (245, 225, 20)}

# Maps an image's index and a generator seeded with it to the image's subdirectory and the image.
DrawFunction = Callable[[int, np.random.Generator], tuple[str, Image.Image]]


def write_scratched_surfaces(directory: Path, train_count: int = 400, test_count: int = 100) -> Path:
    """Write 1600 x 1200 surfaces of varied color, shading and grain. Half have one scratch, 30 pixels long."""
    size = (1600, 1200)

    def draw_image(index: int, rng: np.random.Generator) -> tuple[str, Image.Image]:
        shading = _make_smooth_noise(rng, size, 5, 18) + _make_smooth_noise(rng, size, int(rng.integers(20, 120)), 6)
        shading = shading + rng.standard_normal(size[::-1], np.float32) * rng.uniform(2, 7)
        color = (rng.uniform(90, 170) + rng.uniform(-20, 20, 3)).astype(np.float32)
        image = _to_image(shading[..., None] + color)
        is_scratched = index % 2 == 1
        if is_scratched:
            x = rng.uniform(40, 1560)
            y = rng.uniform(40, 1160)
            angle = rng.uniform(0, np.pi)
            scratch_color = np.add(image.getpixel((x, y)), rng.choice([-60, 60])).clip(0, 255)
            ImageDraw.Draw(image).line([x, y, x + 30 * np.cos(angle), y + 30 * np.sin(angle)], tuple(scratch_color), 2)
        return f"{_get_split(index, train_count)}/{'scratched' if is_scratched else 'good'}", image

    return _write_images(directory, train_count + test_count, draw_image, ".jpg")


def write_mirrored_classes(directory: Path, train_count: int = 600, test_count: int = 200) -> Path:
    """Write the letter b at random positions, sizes and shades. The other class is its mirror image."""

    def draw_image(index: int, _: np.random.Generator) -> tuple[str, Image.Image]:
        rng = np.random.default_rng(index // 2)
        image = _to_image(rng.normal(rng.uniform(170, 230), 6, (48, 48)))
        position = (rng.uniform(4, 22), rng.uniform(0, 10))
        ImageDraw.Draw(image).text(position, "b", int(rng.integers(0, 90)), font_size=int(rng.integers(22, 36)))
        split = _get_split(index, train_count)
        return (f"{split}/d", ImageOps.mirror(image)) if index % 2 else (f"{split}/b", image)

    return _write_images(directory, train_count + test_count, draw_image, ".png")


def write_fixed_camera_images(directory: Path, image_count: int = 600) -> Path:
    """Write one part under one camera, offset by up to 2 pixels. Faulty parts have a speck."""

    def draw_image(index: int, rng: np.random.Generator) -> tuple[str, Image.Image]:
        image = Image.new("L", (256, 256), 60)
        canvas = ImageDraw.Draw(image)
        x, y = rng.integers(-2, 3, 2)
        canvas.ellipse([50 + x, 50 + y, 200 + x, 200 + y], 180)
        canvas.rectangle([90 + x, 100 + y, 130 + x, 150 + y], 110)
        is_faulty = index % 2 == 1
        if is_faulty:
            x, y = rng.integers(80, 170, 2)
            canvas.rectangle([x, y, x + 3, y + 3], 20)
        return "faulty" if is_faulty else "good", _to_image(image + rng.normal(0, 2, (256, 256)))

    return _write_images(directory, image_count, draw_image, ".jpg")


def write_many_classes(
    directory: Path, train_count: int = 100_000, test_count: int = 2_000, class_count: int = 500
) -> Path:
    """Write one pattern of colored patches per class, with random shift, brightness and noise."""
    patterns = np.random.default_rng(0).integers(0, 256, (class_count, 4, 4, 3), np.uint8)

    def draw_image(index: int, rng: np.random.Generator) -> tuple[str, Image.Image]:
        class_index = index % class_count
        x, y = rng.uniform(0, 0.8, 2)
        image = Image.fromarray(patterns[class_index]).resize((32, 32), box=(x, y, x + 3.2, y + 3.2))
        pixels = np.asarray(image) * rng.uniform(0.7, 1.1) + rng.normal(0, 20, (32, 32, 3))
        return f"{_get_split(index, train_count)}/{class_index}", _to_image(pixels)

    return _write_images(directory, train_count + test_count, draw_image, ".jpg")


def write_enlarged_photos(directory: Path, source_directory: Path, image_count: int = 500) -> Path:
    """Write photos from the class directories in `source_directory` at 12 megapixels."""
    paths = sorted(source_directory.glob("*/*.jpg"))
    paths = paths[:: len(paths) // image_count]

    def draw_image(index: int, _: np.random.Generator) -> tuple[str, Image.Image]:
        return paths[index].parent.name, Image.open(paths[index]).resize((4000, 3000), Image.Resampling.BILINEAR)

    return _write_images(directory, image_count, draw_image, ".jpg")


def write_duplicated_photos(directory: Path, source_directory: Path) -> Path:
    """Write every photo with a resized, a recompressed and a mirrored duplicate."""
    if directory.exists():
        return directory
    shutil.copytree(source_directory, directory, copy_function=shutil.copyfile)
    for path in list(directory.glob("*/*.jpg")):
        path.parent.chmod(0o755)
        image = Image.open(path)
        image.resize((image.width * 6 // 10, image.height * 6 // 10)).save(path.with_stem(f"{path.stem}-small"))
        image.save(path.with_stem(f"{path.stem}-saved"), quality=50)
        ImageOps.mirror(image).save(path.with_stem(f"{path.stem}-mirrored"))
    return directory


def write_linked_split(directory: Path, source_directory: Path, stride: int = 1) -> Path:
    """Link every `stride`-th image of some class directories, with a fifth of them under `test`."""
    if directory.exists():
        return directory
    for index, path in enumerate(sorted(source_directory.glob("*/*.jpg"))[::stride]):
        split = "train" if index % TEST_IMAGE_INTERVAL else "test"
        link = directory / split / path.parent.name / path.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path.resolve())
    return directory


def write_crowded_scenes(directory: Path, image_count: int = 11, object_count: int = 500) -> Path:
    """Write 3000 x 2000 images of seeds, 14 to 26 pixels long and possibly touching, with LabelMe polygons."""
    if directory.exists():
        return directory
    unit_circle = np.exp(np.linspace(0, 2j * np.pi, 16, endpoint=False))
    ellipse = unit_circle.real + 0.7j * unit_circle.imag
    for index in range(image_count):
        rng = np.random.default_rng(index)
        image = _make_background(rng, (3000, 2000))
        shapes = []
        for x, y, radius, angle in rng.uniform((15, 15, 7, 0), (2985, 1985, 13, np.pi), (object_count, 4)):
            vertices = complex(x, y) + radius * ellipse * np.exp(1j * angle)
            points = vertices.view(float).reshape(-1, 2).round(1)
            color = tuple(rng.integers((50, 30, 10), (110, 80, 50)))
            ImageDraw.Draw(image).polygon((points - 0.5).round().ravel().tolist(), color)
            shapes.append({"label": "seed", "points": points.tolist(), "shape_type": "polygon"})
        path = directory / _get_split(index, image_count - CROWDED_TEST_IMAGE_COUNT) / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, quality=JPEG_QUALITY)
        path.with_suffix(".json").write_text(json.dumps({"shapes": shapes}))
    return directory


def make_captioned_scene(seed: int) -> tuple[Image.Image, str, dict[str, tuple[float, float]]]:
    """Draw two or three shapes that differ in kind and color.

    Returns:
        The image, its caption, and the center (x, y) of the object that each shape or color word refers to.
    """
    rng = np.random.default_rng(seed)
    image = _make_background(rng, (240, 240))
    centers = {}
    phrases = []
    cells = rng.permutation(9)[: rng.integers(2, 4)]
    for shape, color, cell in zip(rng.permutation(list(POLYGON_SIDE_COUNTS)), rng.permutation(list(COLORS)), cells):
        center = tuple(40 + 80 * np.array(divmod(cell, 3)) + rng.uniform(-8, 8, 2))
        bounding_circle = (*center, rng.uniform(24, 32))
        ImageDraw.Draw(image).regular_polygon(bounding_circle, POLYGON_SIDE_COUNTS[shape], fill=COLORS[color])
        centers[shape] = center
        centers[color] = center
        phrases.append(f"a {color} {shape}")
    return image, " and ".join(phrases), centers


def _write_images(directory: Path, image_count: int, draw_image: DrawFunction, suffix: str) -> Path:
    def write_image(index: int) -> None:
        subdirectory, image = draw_image(index, np.random.default_rng(index))
        (directory / subdirectory).mkdir(parents=True, exist_ok=True)
        image.save(directory / subdirectory / f"{index}{suffix}", quality=JPEG_QUALITY)

    if not directory.exists():
        list(map_in_threads(write_image, range(image_count)))
    return directory


def _get_split(index: int, train_count: int) -> str:
    return "train" if index < train_count else "test"


def _to_image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def _make_smooth_noise(rng: np.random.Generator, size: tuple[int, int], grid_size: int, std: float) -> np.ndarray:
    coarse_noise = Image.fromarray(rng.normal(0, std, (grid_size, grid_size)).astype(np.float32))
    return np.asarray(coarse_noise.resize(size, Image.Resampling.BICUBIC))


def _make_background(rng: np.random.Generator, size: tuple[int, int]) -> Image.Image:
    width, height = size
    coarse_image = _to_image(rng.normal(130, 25, (height // 60 + 2, width // 60 + 2, 3)))
    smooth_pixels = np.asarray(coarse_image.resize(size, Image.Resampling.BICUBIC))
    return _to_image(smooth_pixels + rng.normal(0, 6, (height, width, 1)))
