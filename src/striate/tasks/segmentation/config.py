"""A segmenter's sections of the manifest."""

from dataclasses import dataclass

from striate.serialization import JsonObject, json_field
from striate.tasks.dense.config import DenseModelConfig


@dataclass(frozen=True)
class SegmentationHeadConfig:
    """The head. `class_fractions` is each class's fraction of the training pixels, in output order."""

    class_fractions: list[float] = json_field("shares")


@dataclass(frozen=True)
class SegmentationModelConfig(DenseModelConfig):
    """A segmenter's `manifest.model_config`."""

    head: SegmentationHeadConfig = json_field("head")


@dataclass(frozen=True)
class SegmentationPostprocessing:
    """A segmenter's `manifest.postprocessing`.

    Attributes:
        mask_encoding: `MaskEncoding.to_json()` of the training masks. None if the model was trained on polygons.
    """

    mask_encoding: JsonObject | None = json_field("masks", default=None, omit_none=True)
