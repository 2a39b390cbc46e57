"""The base class of dense heads, and a backbone with a head as one module.

Shapes:
    B           images in a batch
    H, W        the height and width of the input
    C, h, w     the channels, rows and columns of the feature map at one stride

Lists of feature maps run from fine to coarse. *Raw* maps are a backbone's outputs, of shape (B, h, w, C).
*Standardized* maps are a head's inputs, of shape (B, C, h, w).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from striate.features.compilation import FeatureModule
from striate.inference.torch_backend import TorchBackend
from striate.io.image import Size
from striate.models.backbone import BackboneWrapper
from striate.models.device import Device
from striate.models.fpn import Standardization
from striate.tasks.dense.targets import ViewTarget


class DenseHead(nn.Module):
    """A head whose `forward` is its ONNX graph: from one image's raw maps, and any proposals, to `output_names`.

    Attributes:
        output_axes: For each output, in order, the axes whose length varies and a name for that length.
        takes_proposals: Whether the last input is boxes of shape (proposals, 4).
        strides: Of the feature maps that it reads.
    """

    stored_names: ClassVar[dict[str, str]] = {"standardizations": "standardise"}
    output_axes: Mapping[str, Mapping[int, str]]
    takes_proposals = False

    def __init__(self, channels_by_stride: Mapping[int, int]) -> None:
        super().__init__()
        self.channels_by_stride = dict(channels_by_stride)
        self.strides = list(channels_by_stride)
        self.standardizations = nn.ModuleList(Standardization(channels) for channels in channels_by_stride.values())

    @property
    def output_names(self) -> list[str]:
        return list(self.output_axes)

    def get_standardizations(self) -> list[Standardization]:
        """Return the standardization of each stride."""
        return [layer for layer in self.standardizations if isinstance(layer, Standardization)]


class TrainableHead[TargetBatch](DenseHead, ABC):
    """A head that is trained by gradient descent on whole feature maps.

    Attributes:
        validation_metric: The name of the result of `compute_validation_score`.
    """

    validation_metric: ClassVar[str]

    def standardize(self, raw_maps: Sequence[Tensor]) -> list[Tensor]:
        """Convert raw maps to standardized maps."""
        return [layer(raw_map).permute(0, 3, 1, 2) for layer, raw_map in zip(self.standardizations, raw_maps)]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        map_count = len(self.strides)
        return self.predict(self.standardize(inputs[:map_count]), *inputs[map_count:])

    @abstractmethod
    def predict(self, feature_maps: list[Tensor], proposals: Tensor | None = None) -> tuple[Tensor, ...]:
        """Return the graph's outputs for the standardized maps of one image."""

    @abstractmethod
    def collate_targets(self, targets: Sequence[ViewTarget], window_size: Size, device: Device) -> TargetBatch:
        """Return what `compute_loss` needs of a batch's targets, on `device`.

        It may run on a prefetch thread, and does all the work that does not depend on the weights.
        """

    @abstractmethod
    def compute_loss(self, feature_maps: list[Tensor], targets: TargetBatch) -> Tensor:
        """Return the mean loss for the standardized maps of a batch."""

    @abstractmethod
    def compute_validation_score(self, views: Iterable[tuple[list[Tensor], ViewTarget]]) -> float | None:
        """Return the metric over views, each given as standardized maps with B = 1, or None if it is undefined."""


class DenseNetwork(nn.Module):
    """A backbone and a head, with the interface of the saved graph: (1, H, W, 3) pixels, and any proposals."""

    def __init__(self, backbone: BackboneWrapper, head: DenseHead) -> None:
        super().__init__()
        self.features = FeatureModule(backbone)
        self.head = head

    def forward(self, pixels: Tensor, *proposals: Tensor) -> tuple[Tensor, ...]:
        raw_maps = self.features(pixels)[-len(self.head.strides) :]
        return self.head(*raw_maps, *proposals)

    def create_backend(self, device: Device) -> TorchBackend:
        """Move this network to `device`, and return it as a back end."""
        return TorchBackend(self, self.head.output_names, device, batch_size=1)


class FloatInputNetwork(nn.Module):
    """A `DenseNetwork` that takes float RGB in [0, 1], of shape (1, 3, H, W). A single output is not in a tuple."""

    def __init__(self, network: DenseNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor, *proposals: Tensor) -> Tensor | tuple[Tensor, ...]:
        outputs = self.network(255 * images.permute(0, 2, 3, 1), *proposals)
        return outputs[0] if len(outputs) == 1 else outputs


# A head with any type of target batch, for code that only passes the batch on.
AnyTrainableHead = TrainableHead[Any]
