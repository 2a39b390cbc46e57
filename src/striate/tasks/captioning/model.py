"""A whole captioner in torch, and loading it from a saved model."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from striate.artifacts.artifact import Artifact
from striate.artifacts.weights import HEAD_PREFIX
from striate.features.compilation import FeatureModule
from striate.inference.torch_backend import TorchBackend
from striate.models.device import select_device
from striate.models.random_state import preserve_random_state
from striate.models.weights import load_saved_backbone, load_stored_weights
from striate.tasks.captioning.config import OUTPUT_NAMES, POOLED_MAP_OUTPUTS, ModelConfig, PostprocessingConfig
from striate.tasks.captioning.decoder import CaptionDecoder
from striate.tasks.captioning.encoders import RegionEncoder, WordEncoder
from striate.tasks.captioning.vocabulary import SENTENCE_START_INDEX


class CaptionHead(nn.Module):
    """Everything that is trained: the alignment model's encoders, and the decoder."""

    stored_names: ClassVar[dict[str, str]] = {
        "region_encoder": "regions",
        "word_encoder": "words",
        "decoder": "describer",
    }

    @preserve_random_state()
    def __init__(self, feature_count: int, vocabulary_size: int) -> None:
        super().__init__()
        self.region_encoder = RegionEncoder(feature_count)
        self.word_encoder = WordEncoder(vocabulary_size)
        self.decoder = CaptionDecoder(feature_count, vocabulary_size)


class BeamSearchDecoder(nn.Module):
    """Maps one image's `POOLED_MAP_OUTPUTS` to its caption's vocabulary indices and their mean log-probability."""

    def __init__(self, decoder: CaptionDecoder, max_length: int) -> None:
        super().__init__()
        self.decoder = decoder
        self.max_length = max_length

    def forward(self, *feature_maps: Tensor) -> tuple[Tensor, Tensor]:
        features = torch.cat([feature_map.mean((1, 2)) for feature_map in feature_maps], dim=1)
        return self.decoder.run_beam_search(features, SENTENCE_START_INDEX, self.max_length)


class CaptionNetwork(nn.Module):
    """The main graph: one image of shape (1, height, width, 3), from 0 to 255, to `OUTPUT_NAMES`."""

    def __init__(self, artifact: Artifact) -> None:
        super().__init__()
        max_length = PostprocessingConfig.from_artifact(artifact).max_length
        self.backbone = FeatureModule(load_saved_backbone(artifact))
        self.beam_search = BeamSearchDecoder(load_caption_head(artifact).decoder, max_length)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        feature_maps = self.backbone(pixels)[-len(POOLED_MAP_OUTPUTS) :]
        return *self.beam_search(*feature_maps), *feature_maps


class UnitRangeCaptioner(nn.Module):
    """Maps one float image (1, 3, size, size) in [0, 1] to vocabulary indices and their mean log-probability."""

    def __init__(self, artifact: Artifact) -> None:
        super().__init__()
        self.network = CaptionNetwork(artifact)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if images.shape[0] != 1:
            raise ValueError(f"A captioner takes 1 image per call, got a batch of shape {tuple(images.shape)}.")
        word_indices, mean_log_prob, *_ = self.network(255 * images.permute(0, 2, 3, 1))
        return word_indices, mean_log_prob


def load_caption_head(artifact: Artifact) -> CaptionHead:
    """Rebuild a saved captioner's head, on the CPU and in evaluation mode."""
    feature_count = sum(ModelConfig.from_artifact(artifact).map_channels)
    head = CaptionHead(feature_count, len(PostprocessingConfig.from_artifact(artifact).vocabulary))
    load_stored_weights(head, artifact.read_weights(), HEAD_PREFIX)
    return head.eval()


def create_torch_backend(artifact: Artifact, device_name: str) -> TorchBackend:
    """Return the main graph as a torch module on a device."""
    return TorchBackend(CaptionNetwork(artifact), OUTPUT_NAMES, select_device(device_name), batch_size=1)
