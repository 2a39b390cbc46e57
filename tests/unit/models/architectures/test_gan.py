import pytest
import torch

from striate.artifacts.directory import open_model_directory
from striate.artifacts.weights import GENERATOR_PREFIX
from striate.models.architectures.gan import LATENT_SIZE, Generator, build_discriminator
from striate.models.weights import load_stored_weights


@pytest.mark.parametrize("size", [8, 28, 33, 64])
def test_discriminator_accepts_generated_images(size):
    images = Generator(3, size, 1)(torch.zeros(2, LATENT_SIZE), torch.eye(3)[:2])
    assert images.shape == (2, 1, size, size)
    assert build_discriminator(3, size, 1)(images).shape == (2, 3)


def test_generator_loads_format2_weights(format2_directory):
    artifact = open_model_directory(format2_directory / "models" / "generate-conditional")
    config = artifact.manifest.backbones[0]
    generator = Generator(config.output_count, config.input_size, config.input_channels)
    weights = artifact.read_weights()
    load_stored_weights(generator, weights, GENERATOR_PREFIX)
    assert generator.projection.weight.tolist() == weights["generator.project.weight"].tolist()
