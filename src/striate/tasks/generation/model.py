"""A GAN's torch modules and its loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize

from striate.artifacts.artifact import Artifact
from striate.artifacts.weights import GENERATOR_PREFIX
from striate.models.architectures.gan import Generator, build_discriminator
from striate.models.random_state import preserve_random_state
from striate.models.weights import load_stored_weights

HALF_PIXEL_RANGE = 127.5
# A lower logit of a generated image is raised to this, which bounds the factor on the generator's gradient.
MIN_FAKE_LOGIT = -15


class GAN(nn.Module):
    """A generator and a discriminator. Spectral normalization (Miyato et al.) of the latter keeps training stable."""

    @preserve_random_state()
    def __init__(self, class_count: int, image_size: int, channels: int) -> None:
        super().__init__()
        self.class_count = class_count
        self.channels = channels
        self.generator = Generator(class_count, image_size, channels)
        self.discriminator = build_discriminator(class_count, image_size, channels)
        for convolution in self._list_discriminator_convolutions():
            parametrizations.spectral_norm(convolution)

    def remove_spectral_norm(self) -> None:
        """Replace the discriminator's weights by their normalized values, as a saved model stores them."""
        for convolution in self._list_discriminator_convolutions():
            parametrize.remove_parametrizations(convolution, "weight")

    def _list_discriminator_convolutions(self) -> list[nn.Conv2d]:
        return [layer for layer in self.discriminator.modules() if isinstance(layer, nn.Conv2d)]


class PixelGenerator(nn.Module):
    """The main graph: noise and class weights to uint8 RGB of shape (images, size, size, 3)."""

    def __init__(self, generator: Generator) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, noise: Tensor, class_weights: Tensor) -> Tensor:
        images = to_pixel_range(self.generator(noise, class_weights))
        return images.round().expand(-1, 3, -1, -1).permute(0, 2, 3, 1).to(torch.uint8)


class UnitRangeGenerator(nn.Module):
    """Maps noise (images, 64) and one-hot classes or clusters to float RGB (images, 3, size, size) in [0, 1]."""

    def __init__(self, generator: Generator) -> None:
        super().__init__()
        self.generator = generator

    def forward(self, noise: Tensor, class_weights: Tensor) -> Tensor:
        return (self.generator(noise, class_weights).expand(-1, 3, -1, -1) + 1) / 2


def load_unit_range_generator(artifact: Artifact) -> UnitRangeGenerator:
    """Rebuild a saved generator, on the CPU and in evaluation mode."""
    # The discriminator has one output per class, and takes the images that the generator produces.
    config = artifact.manifest.backbones[0]
    generator = Generator(config.output_count, config.input_size, config.input_channels)
    load_stored_weights(generator, artifact.read_weights(), GENERATOR_PREFIX)
    return UnitRangeGenerator(generator).eval()


def to_pixel_range(images: Tensor) -> Tensor:
    """Convert images from [-1, 1] to float32 in [0, 255]."""
    return HALF_PIXEL_RANGE * (images.float() + 1)


def compute_adversarial_loss(real_logits: Tensor, fake_logits: Tensor, fake_images: Tensor) -> Tensor:
    """Return the discriminator's loss, such that one backward pass gives both networks their own gradients.

    For each fake, the gradient of the generator's non-saturating loss, -log D, is that of the discriminator's term,
    -log(1 - D), times -exp(-logit). A hook on `fake_images` applies that factor.

    Args:
        real_logits: Shape (images, 1), as is `fake_logits`.
        fake_images: The generator's output, from which `fake_logits` were computed.
    """
    # The clamp changes the value but lets the gradient through.
    clamped_logits = fake_logits + (fake_logits.clamp(min=MIN_FAKE_LOGIT) - fake_logits).detach()
    gradient_factors = -torch.exp(-clamped_logits.detach())[:, :, None, None]
    fake_images.register_hook(lambda gradient: gradient * gradient_factors)
    return functional.softplus(-real_logits).mean() + functional.softplus(clamped_logits).mean()
