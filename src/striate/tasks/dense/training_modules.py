"""The two ways to train a dense head: on a frozen backbone's cached feature maps, or through a backbone that learns.

Validation reports a score and no loss, so the trainer keeps the last weights. It draws from no generator of training.
"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from striate.features.buffer import EMPTY_KEY
from striate.logging import silence_logging, track_progress
from striate.models.backbone import BackboneWrapper, to_float_images
from striate.models.device import Device
from striate.models.structure import find_stages, iterate_blocks
from striate.tasks.dense.feature_maps import ViewFeatureCache, dequantize_maps
from striate.tasks.dense.model import AnyTrainableHead
from striate.tasks.dense.targets import ViewTarget
from striate.tasks.dense.views import AugmentedCropDataset, View
from striate.training.module import TrainingModule, ValidationResult

# Fine-tuning starts at this pass over the images, which is past any view that the head stage has used.
FIRST_FINE_TUNING_PASS = 10**6

# int8 feature maps, and the result of the head's `collate_targets`.
FeatureBatch = tuple[list[Tensor], Any]
# uint8 pixels, and the result of the head's `collate_targets`.
PixelBatch = tuple[Tensor, Any]


class HeadTrainingModule(TrainingModule[FeatureBatch]):
    """Trains a head on the views in a cache. One epoch is one pass over the first `sample_count` slots.

    Args:
        validation_cache: Filled already.
        view_lifetime: The number of epochs after which a slot gets a new view, or None to keep the first.

    Attributes:
        renewal_deadline: The reading of `time.monotonic` after which no view is replaced.
    """

    def __init__(
        self,
        head: AnyTrainableHead,
        views: AugmentedCropDataset,
        cache: ViewFeatureCache,
        validation_cache: ViewFeatureCache,
        view_lifetime: int | None,
        device: Device,
    ) -> None:
        self.network = head
        self.sample_count = len(cache.view_indices)
        self.val_sample_count = len(validation_cache.view_indices)
        self.renewal_deadline = math.inf
        self._head = head
        self._views = views
        self._cache = cache
        self._validation_cache = validation_cache
        self._view_lifetime = view_lifetime
        self._device = device

    def update_cache(self, epoch: int) -> None:
        """Compute the views that `epoch` needs and the cache lacks. In epoch 0, slot `i` holds view `i`."""
        slots = np.arange(self.sample_count)
        view_indices = slots
        if self._view_lifetime:
            # The slots are staggered, so that an equal part of the cache is renewed in every epoch.
            generations = (epoch + slots % self._view_lifetime) // self._view_lifetime
            view_indices = slots + self.sample_count * generations
        cached_indices = self._cache.view_indices[slots]
        may_renew = time.monotonic() < self.renewal_deadline
        is_stale = cached_indices != view_indices if may_renew else cached_indices == EMPTY_KEY
        # In the order of the images, so that each is decoded once.
        stale_slots = sorted(
            slots[is_stale].tolist(), key=lambda slot: self._views.get_sample_index(int(view_indices[slot]))
        )
        with track_progress("Computing feature maps", len(stale_slots)) as update_progress:
            for done_count in self._cache.fill_slots(stale_slots, view_indices[stale_slots].tolist()):
                update_progress(done_count)

    def prepare_epoch(self, epoch: int) -> Callable[[np.ndarray], FeatureBatch]:
        with silence_logging():
            self.update_cache(epoch)
        return self._make_batch

    def compute_loss(self, batch: FeatureBatch) -> Tensor:
        quantized_maps, targets = batch
        device_type = self._device.type
        dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else torch.float32
        return self._head.compute_loss(dequantize_maps(quantized_maps, dtype), targets)

    def validate(self, epochs_completed: float) -> ValidationResult:
        cache = self._validation_cache
        views = (
            (dequantize_maps(cache.read_maps(slot), torch.float32), cache.get_targets(slot)[0])
            for slot in np.arange(self.val_sample_count)[:, None]
        )
        return _validate_head(self._head, views, self._device)

    def _make_batch(self, slots: np.ndarray) -> FeatureBatch:
        window_size = self._views.geometry.window_size
        targets = self._head.collate_targets(self._cache.get_targets(slots), window_size, self._device)
        return self._cache.read_maps(slots), targets


class FineTuningModule(TrainingModule[PixelBatch]):
    """Trains a head together with the backbone's last `stage_count` stages. Every view is new.

    Attributes:
        unfrozen_blocks: The part of the backbone that is trained.
    """

    def __init__(
        self,
        head: AnyTrainableHead,
        backbone: BackboneWrapper,
        stage_count: int,
        views: AugmentedCropDataset,
        validation_views: Sequence[View],
        device: Device,
    ) -> None:
        backbone.requires_grad_(False)
        self.unfrozen_blocks = _select_last_stages(backbone, stage_count).requires_grad_()
        self.network = nn.ModuleList([self.unfrozen_blocks, head])
        self.sample_count = views.views_per_pass
        self.val_sample_count = len(validation_views)
        self._head = head
        self._backbone = backbone
        self._views = views
        self._validation_views = validation_views
        self._device = device

    def prepare_epoch(self, epoch: int) -> Callable[[np.ndarray], PixelBatch]:
        first_view_index = (FIRST_FINE_TUNING_PASS + epoch) * self.sample_count

        def make_batch(indices: np.ndarray) -> PixelBatch:
            views = [self._views.render_view(first_view_index + index) for index in indices.tolist()]
            window_size = self._views.geometry.window_size
            targets = self._head.collate_targets([view.target for view in views], window_size, self._device)
            return self._device.to_tensor(np.stack([view.pixels for view in views])), targets

        return make_batch

    def compute_loss(self, batch: PixelBatch) -> Tensor:
        pixels, targets = batch
        return self._head.compute_loss(self._extract_features(pixels), targets)

    def validate(self, epochs_completed: float) -> ValidationResult:
        def extract_view_features(view: View) -> list[Tensor]:
            with self._device.autocast():
                return self._extract_features(self._device.to_tensor(view.pixels[None]))

        views = ((extract_view_features(view), view.target) for view in self._validation_views)
        return _validate_head(self._head, views, self._device)

    def _extract_features(self, pixels: Tensor) -> list[Tensor]:
        # The batches are too small to estimate the statistics of the backbone's batch normalization.
        feature_maps = self._backbone.eval().extract_features(to_float_images(pixels))[-len(self._head.strides) :]
        return self._head.standardize([feature_map.permute(0, 2, 3, 1) for feature_map in feature_maps])


def _select_last_stages(backbone: BackboneWrapper, stage_count: int) -> nn.ModuleList:
    """Return the blocks from the start of the last `stage_count` stages up to the last of `return_layers`."""
    root = backbone.trace_calls()
    blocks = list(iterate_blocks(root))
    first_index = blocks.index(find_stages(root)[-stage_count:][0][0])
    last_index = max(index for index, block in enumerate(blocks) if block.name == backbone.config.return_layers[-1])
    return nn.ModuleList(block.module for block in blocks[first_index : last_index + 1])


def _validate_head(
    head: AnyTrainableHead, views: Iterable[tuple[list[Tensor], ViewTarget]], device: Device
) -> ValidationResult:
    # Box coordinates need float32, as they have in the saved graph.
    with torch.autocast(device.type, enabled=False):
        score = head.compute_validation_score(views)
    return ValidationResult() if score is None else ValidationResult(score=score, metric_name=head.validation_metric)
