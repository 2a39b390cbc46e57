"""Adversarial training on the shared trainer: both networks step together, on one backward pass."""

from collections.abc import Callable, Collection

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from striate.features.image_cache import DecodedImageCache
from striate.models.architectures.gan import LATENT_SIZE
from striate.models.backbone import to_float_images
from striate.models.device import Device
from striate.serialization import JsonObject, from_json, to_json
from striate.tasks.generation.model import (
    GAN,
    HALF_PIXEL_RANGE,
    PixelGenerator,
    compute_adversarial_loss,
    to_pixel_range,
)
from striate.tasks.generation.report import COLUMN_COUNT, SampleSnapshot, encode_image_grid
from striate.training.module import TrainingModule, ValidationResult
from striate.transforms.augmentation import DRAW_COUNT, augment_batch

# Real images (images, channels, size, size) from 0 to 255, and their class indices.
GANBatch = tuple[Tensor, Tensor]


class GANModule(TrainingModule[GANBatch]):
    """Trains a GAN. The reported loss is the discriminator's.

    Args:
        gan: Already on `device`.
        images: The training images come first.
        class_indices: The class or cluster of each training image.
        sample_count: Real images per epoch, whatever the size of the data set, which is cycled through.
        augmentations: Applied to real and generated images alike, so that the generator does not learn them
            (Zhao et al.).

    Attributes:
        snapshots: Samples for the report, one entry per validation. Checkpoints hold them; the history does not.
    """

    def __init__(
        self,
        gan: GAN,
        images: DecodedImageCache,
        class_indices: np.ndarray,
        sample_count: int,
        device: Device,
        augmentations: Collection[str],
    ) -> None:
        self.network = gan
        self.sample_count = sample_count
        self.epoch_scale = sample_count / len(class_indices)
        self.snapshots: list[SampleSnapshot] = []
        self._gan = gan
        self._images = images
        self._class_indices = class_indices
        self._device = device
        self._augmentations = augmentations
        self._image_order = np.random.default_rng(0).permutation(len(class_indices))
        self._color_axes = torch.eye(3, device=device.torch_device)

    def prepare_epoch(self, epoch: int) -> Callable[[np.ndarray], GANBatch]:
        def make_batch(sample_indices: np.ndarray) -> GANBatch:
            image_indices = self._image_order[(epoch * self.sample_count + sample_indices) % len(self._image_order)]
            pixels = self._device.to_tensor(self._images[image_indices][..., : self._gan.channels])
            return to_float_images(pixels), self._device.to_tensor(self._class_indices[image_indices])

        return make_batch

    def compute_loss(self, batch: GANBatch) -> Tensor:
        real_images, class_indices = batch
        # Random values are drawn on the CPU, so that every device draws the same ones.
        noise = self._device.to_tensor(torch.randn(len(real_images), LATENT_SIZE).numpy())
        class_weights = functional.one_hot(class_indices, self._gan.class_count).float()
        fake_images = to_pixel_range(self._gan.generator(noise, class_weights))
        images = torch.cat([real_images, fake_images])
        if self._augmentations:
            draws = self._device.to_tensor((2 * torch.rand(len(images), DRAW_COUNT) - 1).numpy())
            with torch.autocast(self._device.type, enabled=False):
                images = augment_batch(images, draws, self._augmentations, self._color_axes)
        logits = self._gan.discriminator((images / HALF_PIXEL_RANGE - 1).contiguous(memory_format=torch.channels_last))
        real_logits, fake_logits = logits.float().gather(1, class_indices.repeat(2)[:, None]).chunk(2)
        return compute_adversarial_loss(real_logits, fake_logits, fake_images)

    def validate(self, epochs_completed: float) -> ValidationResult:
        """Add a snapshot. No metric is measured, since the Frechet distance would cost more than the epoch."""
        class_count = self._gan.class_count
        noise = np.random.default_rng(0).standard_normal((COLUMN_COUNT, LATENT_SIZE), np.float32)
        class_weights = np.eye(class_count, dtype=np.float32)[np.arange(COLUMN_COUNT) % class_count]
        generator = PixelGenerator(self._gan.generator)
        pixels = generator(self._device.to_tensor(noise), self._device.to_tensor(class_weights)).cpu().numpy()
        self.snapshots.append(SampleSnapshot(round(epochs_completed * self.epoch_scale, 2), encode_image_grid(pixels)))
        return ValidationResult()

    def get_state(self) -> JsonObject:
        return {"snapshots": to_json(self.snapshots)}

    def load_state(self, state: JsonObject) -> None:
        self.snapshots = [from_json(SampleSnapshot, snapshot) for snapshot in state["snapshots"]]
