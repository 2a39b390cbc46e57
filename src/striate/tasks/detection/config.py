"""A detector's sections of the manifest. Lengths are in pixels at the input size."""

from dataclasses import dataclass
from typing import Literal

from striate.serialization import json_field
from striate.tasks.dense.config import DenseModelConfig

DetectorKind = Literal["dense", "rcnn", "fast-rcnn", "faster-rcnn"]

# The graph returns no candidate below this score, and computes no mask for one below the second.
MIN_CANDIDATE_SCORE = 0.01
MIN_MASK_CANDIDATE_SCORE = 0.03


@dataclass(frozen=True, kw_only=True)
class DetectionHeadConfig:
    """The head of any detector. A field that `kind` does not use is None.

    Attributes:
        stride: For `dense`, the pyramid level that predicts the boxes.
        typical_box_size: For `dense`, the side of the box that an output of 0 stands for.
        has_masks: For `dense`, whether there is a mask branch.
        anchor_sizes: For `faster-rcnn`, the sides of the square anchors.
        proposal_count: For `faster-rcnn`, the most proposals per tile.
    """

    kind: DetectorKind = json_field("kind")
    class_count: int = json_field("classes")
    stride: int | None = json_field("stride", default=None, omit_none=True)
    typical_box_size: float | None = json_field("typical", default=None, omit_none=True)
    has_masks: bool | None = json_field("masks", default=None, omit_none=True)
    anchor_sizes: list[float] | None = json_field("anchors", default=None, omit_none=True)
    proposal_count: int | None = json_field("proposals", default=None, omit_none=True)


@dataclass(frozen=True)
class DetectionModelConfig(DenseModelConfig):
    """A detector's `manifest.model_config`."""

    head: DetectionHeadConfig = json_field("head")


@dataclass(frozen=True)
class SelectiveSearchConfig:
    """Which of selective search's boxes are used.

    Attributes:
        size_range: The smallest and the largest square root of a box's area.
        max_count: The most boxes per tile.
    """

    size_range: tuple[float, float] = json_field("sides")
    max_count: int = json_field("most")


@dataclass(frozen=True)
class DetectionPostprocessing:
    """A detector's `manifest.postprocessing`.

    Attributes:
        tile_overlap: Wide enough that each object is whole in some tile.
        selective_search: Set if the graph takes proposals as an input.
        score_threshold: The default minimum confidence. None until the validation images have chosen it.
    """

    tile_overlap: int = json_field("overlap")
    selective_search: SelectiveSearchConfig | None = json_field("proposals", default=None, omit_none=True)
    score_threshold: float | None = json_field("threshold", default=None, omit_none=True)
