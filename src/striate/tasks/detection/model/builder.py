"""Building a detector from its configuration."""

from collections.abc import Mapping
from typing import Any

from striate.artifacts.artifact import Artifact
from striate.artifacts.weights import HEAD_PREFIX
from striate.errors import ModelFormatError
from striate.models.random_state import preserve_random_state
from striate.models.weights import load_saved_backbone, load_stored_weights
from striate.tasks.dense.model import DenseNetwork
from striate.tasks.detection.config import DetectionHeadConfig, DetectionModelConfig
from striate.tasks.detection.model.base import DetectionHead
from striate.tasks.detection.model.dense_detector import DenseDetector
from striate.tasks.detection.model.fast_rcnn import FasterRCNN, FastRCNN
from striate.tasks.detection.model.rcnn import RCNNHead, RCNNNetwork


def build_trainable_head(channels_by_stride: Mapping[int, int], config: DetectionHeadConfig) -> DetectionHead[Any]:
    """Build any head but R-CNN's, with random weights. Raises `ModelFormatError` if `config` lacks a field for it."""
    class_count = config.class_count
    if config.kind == "dense" and config.stride and config.typical_box_size:
        return DenseDetector(
            channels_by_stride, class_count, config.stride, config.typical_box_size, bool(config.has_masks)
        )
    if config.kind == "faster-rcnn" and config.anchor_sizes and config.proposal_count:
        return FasterRCNN(channels_by_stride, class_count, config.anchor_sizes, config.proposal_count)
    if config.kind == "fast-rcnn":
        return FastRCNN(channels_by_stride, class_count)
    raise ModelFormatError(f"The detector's head cannot be built from {config}.")


@preserve_random_state()
def load_detection_network(artifact: Artifact) -> DenseNetwork:
    """Rebuild a saved detector, in evaluation mode."""
    config = artifact.parse_section(DetectionModelConfig, artifact.manifest.model_config)
    backbone = load_saved_backbone(artifact)
    network: DenseNetwork
    if config.head.kind == "rcnn":
        network = RCNNNetwork(backbone, RCNNHead(config.channels_by_stride, config.head.class_count))
    else:
        network = DenseNetwork(backbone, build_trainable_head(config.channels_by_stride, config.head))
    load_stored_weights(network.head, artifact.read_weights(), HEAD_PREFIX)
    return network.eval()
