"""A captioner's graphs, their inputs and outputs, and its sections of the manifest."""

from dataclasses import dataclass

from striate.artifacts.artifact import Artifact
from striate.features.compiled_backbone import FEATURE_MAP_OUTPUTS
from striate.serialization import json_field

# The main graph maps `pixels` of one image to these outputs.
WORDS_OUTPUT = "words"  # (1, max_length) vocabulary indices, padded with `END_INDEX`
LOG_PROB_OUTPUT = "fluency"  # (1,) the mean log-probability of those words
POOLED_MAP_OUTPUTS = FEATURE_MAP_OUTPUTS[2:]  # strides 16 and 32, each (1, rows, columns, channels)
OUTPUT_NAMES = (WORDS_OUTPUT, LOG_PROB_OUTPUT, *POOLED_MAP_OUTPUTS)

REGION_ENCODER_GRAPH = "regions"
WORD_ENCODER_GRAPH = "words"
DETECTOR_GRAPH = "detector"
FEATURES_INPUT = "features"  # of the region encoder: (1, regions, features)
WORDS_INPUT = "words"  # of the word encoder: (sentences, words)
EMBEDDINGS_OUTPUT = "vectors"  # of both encoders


@dataclass(frozen=True)
class ModelConfig:
    """The manifest's `network` section.

    Attributes:
        map_channels: The channels of each of `POOLED_MAP_OUTPUTS`.
        detector_manifest: The text of the manifest of `DETECTOR_GRAPH`, or None if the regions are a fixed grid.
    """

    map_channels: list[int] = json_field("channels")
    detector_manifest: str | None = json_field("detector", default=None, omit_none=True)

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> ModelConfig:
        """Parse the section of a saved captioner."""
        return artifact.parse_section(cls, artifact.manifest.model_config)


@dataclass(frozen=True)
class PostprocessingConfig:
    """The manifest's `decision` section.

    Attributes:
        vocabulary: The words by index, starting with `SPECIAL_TOKENS`.
        max_length: The number of beam search steps, and so the most words in a caption.
    """

    vocabulary: list[str] = json_field("vocabulary")
    max_length: int = json_field("longest")

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> PostprocessingConfig:
        """Parse the section of a saved captioner."""
        return artifact.parse_section(cls, artifact.manifest.postprocessing)
