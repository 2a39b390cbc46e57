"""Generated scenes of colored discs, and their annotations in each format.

An object is a tuple of its class name and its box `(x0, y0, x1, y1)`, optionally followed by format-specific extras.
"""

import json

import numpy as np
from PIL import Image, ImageDraw

from tests.support.images import make_image, save_image, write_text

DISC_COLORS = {"red": (230, 30, 30), "blue": (30, 30, 230), "green": (20, 220, 20)}


def make_scene(seed, size=(128, 96), object_count=3, diameters=(20, 34), class_names=("red", "blue")):
    """Return an image of discs that do not touch, and its objects."""
    rng = np.random.default_rng(seed)
    image = make_image(seed, size)
    objects = []
    for _ in range(30 * object_count):
        diameter = int(rng.integers(*diameters))
        x, y = (int(rng.integers(0, length - diameter)) for length in size)
        box = (x, y, x + diameter, y + diameter)
        if len(objects) < object_count and all(_are_apart(box, other_box) for _, other_box in objects):
            class_name = class_names[rng.integers(len(class_names))]
            objects.append((class_name, box))
            ImageDraw.Draw(image).ellipse((x, y, x + diameter - 1, y + diameter - 1), DISC_COLORS[class_name])
    return image, objects


def _are_apart(box, other_box):
    return any(box[axis] > other_box[axis + 2] + 1 or box[axis + 2] < other_box[axis] - 1 for axis in (0, 1))


def draw_mask(size, objects, get_value):
    """`get_value` takes an object's index and class name, and returns its value in the mask."""
    mask = Image.new("L", size)
    for index, (class_name, (x0, y0, x1, y1)) in enumerate(objects):
        ImageDraw.Draw(mask).ellipse((x0, y0, x1 - 1, y1 - 1), get_value(index, class_name))
    return mask


def format_voc(size, objects, extra_xml=""):
    """An object's extras are XML elements."""
    object_xml = "".join(
        f"<object><name>{class_name}</name>{''.join(extras)}<bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin>"
        f"<xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
        for class_name, (x0, y0, x1, y1), *extras in objects
    )
    size_xml = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation>{extra_xml}{size_xml}{object_xml}</annotation>"


def format_yolo(size, objects, class_names):
    width, height = size
    lines = []
    for class_name, (x0, y0, x1, y1) in objects:
        values = ((x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height)
        lines.append(f"{class_names.index(class_name)} {' '.join(f'{value:.6f}' for value in values)}\n")
    return "".join(lines)


def format_coco(scenes, category_ids):
    """`scenes` maps a file name to its size and objects. An object's extra is a dictionary of more keys."""
    images = []
    annotations = []
    for index, (file_name, (size, objects)) in enumerate(scenes.items()):
        image_id = 7 * index
        images.append({"id": image_id, "file_name": file_name, "width": size[0], "height": size[1]})
        for class_name, (x0, y0, x1, y1), *extras in objects:
            annotation = {"id": len(annotations), "image_id": image_id, "category_id": category_ids[class_name]}
            annotations.append(annotation | {"bbox": [x0, y0, x1 - x0, y1 - y0]} | (extras[0] if extras else {}))
    categories = [{"id": category_id, "name": name} for name, category_id in category_ids.items()]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def write_scenes(root, image_count, annotation_format, seed=0, **scene_options):
    """`annotation_format` is `voc`, `classes` (masks of class ids), `instances` (masks of object ids) or `captions`."""
    mask_values = {
        "classes": lambda _, class_name: 1 + list(DISC_COLORS).index(class_name),
        "instances": lambda object_index, _: 1 + object_index,
    }
    for index in range(image_count):
        image, objects = make_scene([seed, index], **scene_options)
        image_path = save_image(image, root / "images" / f"{index}.png")
        if annotation_format == "voc":
            write_text(root / "Annotations" / f"{index}.xml", format_voc(image.size, objects))
        elif annotation_format == "captions":
            write_text(image_path.with_suffix(".txt"), " and ".join(f"a {name} disc" for name, _ in objects))
        else:
            mask = draw_mask(image.size, objects, mask_values[annotation_format])
            save_image(mask, root / "masks" / f"{index}.png")
    return root
