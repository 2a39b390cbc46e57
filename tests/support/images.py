"""Generated images and class directories."""

import io

import numpy as np
from PIL import Image

CLASS_COLORS = {"red": (190, 60, 60), "green": (60, 190, 60), "blue": (60, 60, 190)}


def make_image(seed, size=(80, 64), color=(128, 128, 128)):
    """Return smooth noise around `color`, different for every seed."""
    rng = np.random.default_rng(seed)
    coarse_pixels = (rng.normal(0, 40, (7, 7, 1)) + rng.normal(0, 10, (7, 7, 3)) + color).clip(0, 255)
    return Image.fromarray(coarse_pixels.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def save_image(image, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)
    return path


def encode_image(image, image_format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, image_format, **options)
    return buffer.getvalue()


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def write_images(root, *relative_paths):
    """Write a distinct 16 px PNG at each path, whatever its suffix."""
    for index, relative_path in enumerate(relative_paths):
        path = root / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_image(make_image(index, (16, 16))))
    return root


def write_color_classes(root, images_per_class=12, seed=0, class_colors=CLASS_COLORS):
    """Write one directory per color, with files named `<seed>-<index>.jpg`."""
    for class_index, (class_name, color) in enumerate(class_colors.items()):
        for index in range(images_per_class):
            image = make_image([seed, class_index, index], color=color)
            save_image(image, root / class_name / f"{seed}-{index}.jpg")
    return root


def load_digits(count=600):
    """Return scikit-learn's handwritten digits as uint8 arrays of 8 x 8, and their labels."""
    from sklearn import datasets

    digits = datasets.load_digits()
    return (digits.images[:count] * 255 / 16).astype(np.uint8), digits.target[:count]


def write_sized_images(root, size, *relative_paths):
    """Write a distinct image of `size` at each path, in the format of its suffix."""
    for index, relative_path in enumerate(relative_paths):
        save_image(make_image(index, size), root / relative_path)
    return root
