"""A GAN's graphs, their inputs and outputs, and its section of the manifest."""

from dataclasses import dataclass

from striate.artifacts.artifact import Artifact
from striate.serialization import json_field

# The main graph is the generator.
NOISE_INPUT = "noise"  # (images, latent_size), standard normal
CLASSES_INPUT = "classes"  # (images, classes or clusters), one-hot or a mixture
IMAGES_OUTPUT = "images"  # uint8 RGB of shape (images, size, size, 3)

# The frozen backbone on whose features the Frechet distance is computed. An export does not hold it.
FEATURES_GRAPH = "features"


@dataclass(frozen=True)
class ModelConfig:
    """The manifest's `network` section.

    Attributes:
        latent_size: The width of `NOISE_INPUT`.
        cluster_sizes: The training images in each of the clusters that replace classes. Empty if there are classes.
    """

    latent_size: int = json_field("noise")
    cluster_sizes: list[int] = json_field("clusters")

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> ModelConfig:
        """Parse the section of a saved GAN."""
        return artifact.parse_section(cls, artifact.manifest.model_config)
