"""The PyTorch back end, for GPUs."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn

from striate.inference.backend import Outputs
from striate.models.device import Device

DEFAULT_BATCH_SIZE = 64


class TorchBackend:
    """Runs a module in place of an ONNX graph. If the device runs out of memory, the batch size is halved.

    Args:
        module: Takes the graph's inputs in order, and returns its outputs as a tuple. It is moved to `device`.
        output_names: The names of those outputs.
        batch_size: The most images in one forward pass.
        use_autocast: Run in the device's half precision, if it has one. Outputs are float32 either way.
    """

    def __init__(
        self,
        module: nn.Module,
        output_names: Sequence[str],
        device: Device,
        batch_size: int = DEFAULT_BATCH_SIZE,
        use_autocast: bool = False,
    ) -> None:
        self.batch_size = batch_size
        self._module = device.move_module(module).eval()
        self._output_names = list(output_names)
        self._device = device
        self._use_autocast = use_autocast
        # Backbones collect their feature maps with hooks, so forward passes must not overlap. Copies may.
        self._forward_lock = threading.Lock()

    def __call__(self, pixels: np.ndarray, **other_inputs: np.ndarray) -> Outputs:
        batch_results = []
        start = 0
        while start < len(pixels):
            batch = pixels[start : start + self.batch_size]
            try:
                batch_results.append(self._run_batch([batch, *other_inputs.values()]))
                start += len(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_size = len(batch) // 2
        return {name: np.concatenate(parts) for name, parts in zip(self._output_names, zip(*batch_results))}

    def _run_batch(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        precision = self._device.autocast() if self._use_autocast else nullcontext()
        with self._device.activate(), torch.no_grad():
            inputs = [self._device.to_tensor(np.ascontiguousarray(array)) for array in arrays]
            with self._forward_lock, precision:
                outputs = self._module(*inputs)
            return [_to_array(output) for output in outputs]


def _to_array(tensor: Tensor) -> np.ndarray:
    return (tensor.float() if tensor.is_floating_point() else tensor).cpu().numpy()
