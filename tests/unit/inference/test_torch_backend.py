import numpy as np
import torch

from striate.inference.torch_backend import TorchBackend
from striate.models.device import select_device


class MemoryLimitedSum(torch.nn.Module):
    def forward(self, pixels):
        if len(pixels) > 3:
            raise torch.OutOfMemoryError
        return (pixels.sum((1, 2, 3)),)


def test_out_of_memory_halves_the_batch():
    pixels = np.random.default_rng(0).integers(0, 256, (10, 2, 2, 3), np.uint8)
    backend = TorchBackend(MemoryLimitedSum(), ["sums"], select_device("cpu"))
    np.testing.assert_array_equal(backend(pixels)["sums"], pixels.sum((1, 2, 3)))
    assert backend.batch_size == 2
