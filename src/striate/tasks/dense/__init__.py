"""Dense prediction: the layer that detection and segmentation share. It is not a task in the registry."""

from abc import abstractmethod
from typing import TYPE_CHECKING

from striate.artifacts.artifact import Artifact
from striate.inference.backend import Backend
from striate.tasks.base import PredictMixin, Task

if TYPE_CHECKING:
    from torch import nn

    from striate.tasks.dense.model import DenseNetwork


class DenseTask(PredictMixin, Task):
    """A task whose model is a head on a backbone's feature maps, and predicts positions in the image."""

    @abstractmethod
    def load_network(self, artifact: Artifact) -> DenseNetwork:
        """Rebuild a saved model in torch, with the inputs and outputs of its graph."""

    def create_torch_backend(self, artifact: Artifact, device_name: str) -> Backend:
        from striate.models.device import select_device

        return self.load_network(artifact).create_backend(select_device(device_name))

    def load_torch_module(self, artifact: Artifact, user_module: nn.Module | None) -> nn.Module:
        from striate.tasks.dense.model import FloatInputNetwork

        return FloatInputNetwork(self.load_network(artifact)).eval()
