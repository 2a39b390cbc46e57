"""Inputs for the trainable stages of a network: augmented square images, or the frozen stages' cached feature maps.

Terms:
    image index     A position in the `DecodedImageCache`, which holds validation images too.
    sample index    A position in `train_indices`, as the trainer passes it.
    view            One augmented version of every training image, determined by the seed and the view's index.
"""

from collections.abc import Callable, Collection

import numpy as np
import torch
from torch import Tensor, nn

from striate.environment import get_world_size
from striate.features.buffer import get_buffer_capacity
from striate.features.image_cache import DecodedImageCache
from striate.models.backbone import BackboneWrapper
from striate.models.device import Device
from striate.training.device_cache import DeviceImageCache, FeatureMapCache, get_feature_row_spec, try_allocate_on_gpu
from striate.transforms.augmentation import augment_batch, compute_color_axes, sample_draws

COLOR_SAMPLE_IMAGE_COUNT = 64
# With fewer cached views than this, the loss of augmentation outweighs the time saved.
MIN_CACHED_VIEWS = 2
# Images per forward pass when a view is cached in advance. A GPU takes more, up to a number of pixels.
FILL_BATCH_SIZE = 32
MAX_GPU_FILL_BATCH_SIZE = 256
MAX_GPU_FILL_PIXELS = 2**23


class BatchLoader:
    """Epoch `e` shows view `e` of each image. With `view_count`, it shows view `e % view_count`, computed only once.

    Args:
        images: All images, at the network's input size.
        train_indices: The image index of each training sample.
        backbone: Provides the input normalization and the number of channels.
        frozen_stages: The leading stages of the network, on `device`. It may be empty.
        device: Where batches are returned.
        seed: Determines the augmentation of each view.
        view_count: The number of distinct views, or None for a new one in each epoch and no cache. It is reduced
            if the cache has room for fewer.
        is_reproducible: Cache a whole view before its epoch, in fixed batches, so that a resumed run computes
            identical values. A run with a deadline cannot wait for that, and caches each batch on first use.
    """

    def __init__(
        self,
        images: DecodedImageCache,
        train_indices: np.ndarray,
        backbone: BackboneWrapper,
        frozen_stages: nn.Sequential,
        device: Device,
        *,
        seed: int,
        view_count: int | None = None,
        is_reproducible: bool = True,
    ) -> None:
        self._images = images
        self._train_indices = train_indices
        self._backbone = backbone
        self._frozen_stages = frozen_stages.eval()
        self._device = device
        self._seed = seed
        self._view_count = view_count
        self._is_reproducible = is_reproducible
        self._device_images: DeviceImageCache | None = None
        self._feature_cache: FeatureMapCache | None = None
        color_sample = images[train_indices[:: len(train_indices) // COLOR_SAMPLE_IMAGE_COUNT + 1]]
        self._color_axes = compute_color_axes(color_sample).to(device.torch_device)
        # Each rank would have to fill the whole cache, so a distributed run divides the forward passes instead.
        if view_count and len(frozen_stages) and get_world_size() == 1:
            self._allocate_feature_cache(view_count)

    @property
    def max_prefetch_threads(self) -> int | None:
        """The value for `TrainingModule.max_prefetch_threads`. Data in GPU memory needs few threads or none."""
        if self._feature_cache is not None and self._feature_cache.is_on_device:
            return 0
        if self._feature_cache is None and self._get_device_images().is_on_device:
            return 1
        return None

    def get_view_index(self, epoch: int) -> int:
        """Return the view that a zero-based epoch shows, which is also the first epoch that shows it."""
        return epoch % self._view_count if self._view_count else epoch

    def load_unaugmented(self, image_indices: np.ndarray, *, flip_horizontal: bool = False) -> Tensor:
        """Return normalized (N, C, size, size) inputs for the whole network, as prediction would prepare them."""
        images = self._get_device_images().load_images(image_indices)
        return self._backbone.normalize(images.flip(3) if flip_horizontal else images)

    def prepare_epoch(self, epoch: int, augmentations: Collection[str]) -> Callable[[np.ndarray], Tensor]:
        """Return a thread-safe function from sample indices to a batch for `finish_batch`.

        A cached view is not recomputed, so all epochs that show one view must pass the same `augmentations`.
        """
        sample_count = len(self._train_indices)
        view_index = self.get_view_index(epoch)
        draws = sample_draws(sample_count, self._seed, view_index)
        device_images = self._get_device_images()
        feature_cache = self._feature_cache
        self._frozen_stages.eval()

        def load_augmented(sample_indices: np.ndarray) -> Tensor:
            image_indices = self._train_indices[sample_indices]
            images = device_images.load_images(image_indices, self._backbone.config.input_channels)
            batch_draws = self._device.to_tensor(draws[sample_indices])
            return self._backbone.normalize(augment_batch(images, batch_draws, augmentations, self._color_axes))

        if feature_cache is None:
            return load_augmented
        first_slot = view_index * sample_count

        def fill_cache(sample_indices: np.ndarray) -> None:
            missing_indices = sample_indices[~feature_cache.is_filled[first_slot + sample_indices]]
            if len(missing_indices):
                feature_maps = self._run_frozen_stages(load_augmented(missing_indices))
                feature_cache.write(first_slot + missing_indices, feature_maps)

        def load_feature_maps(sample_indices: np.ndarray) -> Tensor:
            fill_cache(sample_indices)
            return feature_cache.read(first_slot + sample_indices)

        if self._is_reproducible:
            batch_count = sample_count // self._choose_fill_batch_size() + 1
            for sample_indices in np.array_split(np.arange(sample_count), batch_count):
                fill_cache(sample_indices)
        return load_feature_maps

    def finish_batch(self, inputs: Tensor) -> Tensor:
        """Return the input of the trainable stages for a batch from `prepare_epoch`. Call it in `compute_loss`."""
        if self._feature_cache is None and len(self._frozen_stages):
            inputs = self._run_frozen_stages(inputs)
        return inputs if torch.is_autocast_enabled(self._device.type) else inputs.float()

    def release_caches(self) -> None:
        """Free the cached feature maps and the GPU's copy of the images. Later batches are computed without them."""
        self._feature_cache = None
        self._device_images = None

    def _get_device_images(self) -> DeviceImageCache:
        """Upload the images on first use, which a stage that resumes as finished never reaches."""
        if self._device_images is None:
            self._device_images = DeviceImageCache(self._images, self._device)
        return self._device_images

    def _allocate_feature_cache(self, view_count: int) -> None:
        sample_count = len(self._train_indices)
        with self._device.activate():
            example = self._run_frozen_stages(self._backbone.make_example_input(self._images.preprocessing.size))
        row_spec = get_feature_row_spec(example)
        storage = try_allocate_on_gpu((view_count * sample_count, *row_spec.shape), example.dtype, self._device)
        if storage is None:
            max_view_count = get_buffer_capacity([row_spec]) // sample_count
            if max_view_count < min(view_count, MIN_CACHED_VIEWS):
                return
            view_count = min(view_count, max_view_count)
        self._view_count = view_count
        self._feature_cache = FeatureMapCache(view_count * sample_count, example, self._device, storage)

    def _choose_fill_batch_size(self) -> int:
        if self._device.type != "cuda":
            return FILL_BATCH_SIZE
        batch_size = MAX_GPU_FILL_PIXELS // self._images.preprocessing.size**2
        return max(1, min(batch_size, MAX_GPU_FILL_BATCH_SIZE))

    def _run_frozen_stages(self, images: Tensor) -> Tensor:
        with torch.no_grad(), self._device.autocast():
            return self._frozen_stages(images).to(self._device.autocast_dtype or images.dtype)
