import numpy as np
import pytest
import torch
from torch import nn

from striate.artifacts.manifest import BackboneConfig
from striate.features.image_cache import DecodedImageCache
from striate.models.backbone import BackboneWrapper
from striate.models.device import Device
from striate.models.random_state import seed_torch
from striate.training import dataloader, device_cache
from striate.training.dataloader import BatchLoader
from striate.transforms.preprocessing import Preprocessing
from tests.support.training import CPU

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)
TRAIN_INDICES = np.arange(2, 12)
SAMPLE_INDICES = np.array([7, 0, 3])
AUGMENTATIONS = ("crop", "hflip", "pca")
# 10 samples of 4 x 6 x 6 float32 values.
VIEW_BYTES = 5760


class CountingConvolution(nn.Conv2d):
    image_count = 0

    def forward(self, images):
        self.image_count += len(images)
        return super().forward(images)


def create_frozen_stages(channel_count=3):
    with seed_torch(0):
        return nn.Sequential(CountingConvolution(channel_count, 4, 3), nn.BatchNorm2d(4))


def create_loader(frozen_stages, device=CPU, channel_count=3, **options):
    config = BackboneConfig("test", 2, 8, channel_count, mean=(0.0,) * 3, std=(1.0,) * 3)
    images = DecodedImageCache(list(PIXELS), Preprocessing(8))
    backbone = BackboneWrapper(frozen_stages, config)
    return BatchLoader(images, TRAIN_INDICES, backbone, frozen_stages, device, seed=0, **options)


def load_batch(loader, epoch, augmentations=AUGMENTATIONS):
    return loader.finish_batch(loader.prepare_epoch(epoch, augmentations)(SAMPLE_INDICES))


def to_unit_images(pixels):
    return torch.tensor(pixels).permute(0, 3, 1, 2) / 255


@pytest.fixture(params=["host", "device"])
def storage(request, monkeypatch):
    """Runs a test with host buffers, and with CPU tensors in place of GPU memory."""
    if request.param == "device":
        for module in (dataloader, device_cache):
            monkeypatch.setattr(module, "try_allocate_on_gpu", lambda shape, dtype, _: torch.empty(shape, dtype=dtype))
        monkeypatch.setattr(device_cache, "UPLOAD_CHUNK_BYTES", 1000)


@pytest.mark.parametrize("channel_count", [1, 3])
def test_sample_indices_select_training_images(storage, channel_count):
    batch = load_batch(create_loader(nn.Sequential(), channel_count=channel_count), 0, ())
    torch.testing.assert_close(batch, to_unit_images(PIXELS[[9, 2, 5], ..., :channel_count]))


def test_unaugmented_images_can_be_flipped(storage):
    batch = create_loader(nn.Sequential()).load_unaugmented(np.array([1, 0]), flip_horizontal=True)
    torch.testing.assert_close(batch, to_unit_images(PIXELS[[1, 0]]).flip(3))


def test_each_epoch_has_a_new_view_by_default():
    loader = create_loader(nn.Sequential())
    assert not torch.equal(load_batch(loader, 0), load_batch(loader, 2))


@pytest.mark.parametrize("is_reproducible", [True, False])
@pytest.mark.parametrize(("autocast_dtype", "tolerance"), [(None, 1e-5), (torch.bfloat16, 2e-2)])
def test_cached_feature_maps_equal_uncached_ones(storage, is_reproducible, autocast_dtype, tolerance):
    device = Device(torch.device("cpu"), autocast_dtype)
    cached_loader = create_loader(create_frozen_stages(), device, view_count=2, is_reproducible=is_reproducible)
    uncached_loader = create_loader(create_frozen_stages(), device)
    for epoch in range(4):
        expected_batch = load_batch(uncached_loader, epoch % 2)
        torch.testing.assert_close(load_batch(cached_loader, epoch), expected_batch, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("is_reproducible", "images_per_view"), [(True, 10), (False, 3)])
def test_each_view_is_computed_once(storage, is_reproducible, images_per_view):
    frozen_stages = create_frozen_stages()
    loader = create_loader(frozen_stages, view_count=2, is_reproducible=is_reproducible)
    frozen_stages[0].image_count = 0
    for epoch in range(5):
        load_batch(loader, epoch)
    assert frozen_stages[0].image_count == 2 * images_per_view


@pytest.mark.parametrize(("view_capacity", "expected_view_index"), [(0, 7), (1.5, 7), (3.5, 1), (20, 7)])
def test_view_count_is_reduced_to_fit_the_buffer(monkeypatch, view_capacity, expected_view_index):
    # One buffer may take half of the cache limit.
    monkeypatch.setenv("STRIATE_CACHE_GB", f"{2 * view_capacity * VIEW_BYTES / 1e9:.9f}")
    assert create_loader(create_frozen_stages(), view_count=8).get_view_index(7) == expected_view_index


def test_frozen_statistics_do_not_change():
    frozen_stages = create_frozen_stages()
    loader = create_loader(frozen_stages)
    frozen_stages.train()
    load_batch(loader, 0)
    assert frozen_stages[1].num_batches_tracked == 0


def test_batches_are_unchanged_after_releasing_the_caches(storage):
    loader = create_loader(create_frozen_stages(), view_count=2)
    expected_batch = load_batch(loader, 3)
    loader.release_caches()
    torch.testing.assert_close(load_batch(loader, 3), expected_batch)


def test_cache_larger_than_a_quarter_of_free_gpu_memory_is_not_allocated(monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (3000, 8000))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 1500)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda _: 500)
    assert device_cache.try_allocate_on_gpu((251,), torch.float32, Device(torch.device("cuda", 0))) is None
