"""Detections as files that other tools read: YOLO labels, COCO JSON and instance masks."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from striate.io.files import write_unique
from striate.io.image import Size
from striate.io.prediction_record import record_prediction
from striate.serialization import JsonObject
from striate.structures.masks import IGNORE_INDEX, CroppedMask
from striate.tasks.dense.predict import write_class_names, write_mask
from striate.tasks.detection.coco import encode_rle
from striate.tasks.detection.objects import DetectedObject
from striate.visualization.masks import make_palette_image


class LabelWriter:
    """Writes the detections of many images. No file is overwritten: a name that is taken gets a number."""

    def __init__(self, output_directory: Path, classes: Sequence[str]) -> None:
        self._output_directory = output_directory
        self._class_indices = {name: index for index, name in enumerate(classes)}
        self._coco_images: list[JsonObject] = []
        self._coco_annotations: list[JsonObject] = []

    def add_image(
        self,
        stem: str,
        path: str | None,
        size: Size,
        objects: Sequence[DetectedObject],
        masks: Sequence[CroppedMask] | None,
    ) -> None:
        """Write `labels/<stem>.txt` and, with masks, `masks/<stem>.png`, and record the image for `coco.json`."""
        image_id = len(self._coco_images) + 1
        self._coco_images.append({"id": image_id, "file_name": path or stem, "width": size[0], "height": size[1]})
        for index, detected in enumerate(objects):
            annotation = self._build_coco_annotation(detected, image_id)
            if masks is not None:
                annotation["segmentation"] = encode_rle(masks[index], size)
            self._coco_annotations.append(annotation)
        yolo_text = "".join(self._format_yolo_line(detected, size) for detected in objects)
        self._write_file(f"labels/{stem}.txt", yolo_text)
        if masks is not None:
            write_mask(make_instance_map(masks, size), stem, self._output_directory)

    def close(self) -> None:
        """Write `coco.json` and the class names, unless no image was added."""
        if not self._coco_images:
            return
        categories = [{"id": index + 1, "name": name} for name, index in self._class_indices.items()]
        coco = {
            "info": {},
            "images": self._coco_images,
            "annotations": self._coco_annotations,
            "categories": categories,
        }
        self._write_file("coco.json", json.dumps(coco))
        write_class_names(self._output_directory, list(self._class_indices))

    def _write_file(self, name: str, text: str) -> None:
        record_prediction(self._output_directory, write_unique(self._output_directory / name, text.encode()))

    def _build_coco_annotation(self, detected: DetectedObject, image_id: int) -> JsonObject:
        x0, y0, x1, y1 = detected.box
        return {
            "id": len(self._coco_annotations) + 1,
            "image_id": image_id,
            "category_id": self._class_indices[detected.label] + 1,
            "iscrowd": 0,
            "bbox": [x0, y0, round(x1 - x0, 1), round(y1 - y0, 1)],
            "score": detected.confidence,
            "area": round((x1 - x0) * (y1 - y0), 1) if detected.area is None else detected.area,
        }

    def _format_yolo_line(self, detected: DetectedObject, size: Size) -> str:
        x0, y0, x1, y1 = detected.box
        fractions = np.array([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]) / np.tile(size, 2)
        return f"{self._class_indices[detected.label]} {' '.join(f'{fraction:.6f}' for fraction in fractions)}\n"


def make_instance_map(masks: Sequence[CroppedMask], size: Size) -> Image.Image:
    """Return an image in which the pixels of `masks[i]` have the value i + 1. Earlier masks cover later ones.

    It is a palette image for up to 254 masks, and has 16 bits otherwise.
    """
    fits_palette = len(masks) < IGNORE_INDEX
    instance_map = np.zeros(size[::-1], np.uint8 if fits_palette else np.uint16)
    for instance_id, mask in reversed(list(enumerate(masks, 1))):
        left, top, right, bottom = mask.box
        instance_map[top:bottom, left:right][mask.to_array()] = instance_id
    return make_palette_image(instance_map) if fits_palette else Image.fromarray(instance_map)
