"""A saved classifier as torch modules, and the selection of a layer in it."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor, nn

from striate.errors import InvalidParameterError, format_argument, format_parameter
from striate.explain.activations import compute_activations
from striate.explain.classifier import ExplainedClassifier, format_closest_matches
from striate.models.backbone import BackboneWrapper
from striate.models.structure import ModuleCall, find_feature_layers

# The default layer of a method that shows one unit is the deepest whose feature maps are at least this high.
MIN_UNIT_MAP_SIZE = 12


@dataclass(frozen=True)
class TorchClassifier:
    """A classifier's modules, on the CPU, in evaluation mode, and with parameters that require no gradient.

    Attributes:
        saved: The same classifier as it predicts, which may be in int8.
        network: Maps float (N, 3, size, size) images from 0 to 255 to (N, classes) scores.
        backbone: The part of `network` whose layers `layer=` names.
    """

    saved: ExplainedClassifier
    network: nn.Module
    backbone: BackboneWrapper

    @cached_property
    def layers(self) -> dict[str, ModuleCall]:
        """The first call of each layer that the scores depend on, by name and in execution order."""
        return_layers = self.backbone.config.return_layers
        layers: dict[str, ModuleCall] = {}
        for call in self._root_call.iterate_descendants():
            layers.setdefault(call.name, call)
            if return_layers and call.name == return_layers[-1]:
                return layers | {inner_call.name: inner_call for inner_call in call.iterate_descendants()}
        return layers

    def list_feature_layers(self) -> list[ModuleCall]:
        """Return the candidates for a default layer: the blocks that output feature maps, in execution order.

        Raises:
            InvalidParameterError: The network has none.
        """
        stages = find_feature_layers(self._root_call)
        feature_layers = [call for stage in stages for call in stage if call.name in self.layers]
        if not feature_layers:
            raise InvalidParameterError(
                f"This network has no convolutional layer. Use {format_argument('method', 'occlusion')}."
            )
        return feature_layers

    def select_layer(self, name: str | None, *, min_map_size: int, allow_dense: bool = False) -> ModuleCall:
        """Return `get_layer(name)` or, if `name` is None, a default layer.

        The default is the deepest feature layer whose maps are at least `min_map_size` high, or else the first.
        """
        if name is not None:
            return self.get_layer(name, allow_dense=allow_dense)
        feature_layers = self.list_feature_layers()
        large_layers = [call for call in feature_layers if call.output_shape[2] >= min_map_size]
        return large_layers[-1] if large_layers else feature_layers[0]

    def get_layer(self, name: str, *, allow_dense: bool = False) -> ModuleCall:
        """Return the named layer, whose output must be a feature map or, with `allow_dense`, any tensor.

        Raises:
            InvalidParameterError: There is no such layer.
        """
        valid_names = [
            call.name for call in self.layers.values() if call.is_feature_map or (allow_dense and call.output_shape)
        ]
        if name not in valid_names:
            description = "a layer" if allow_dense else "a convolutional layer"
            raise InvalidParameterError(
                f"{format_parameter('layer')} must name {description} of this model, got {name!r}. "
                f"Closest matches: {format_closest_matches(name, valid_names)}."
            )
        return self.layers[name]

    def compute_activations(self, layer: ModuleCall, images: Tensor) -> Tensor:
        """Return the output of `layer` for float (N, 3, size, size) images from 0 to 255."""
        return compute_activations(self.backbone, layer.module, images)

    @cached_property
    def _root_call(self) -> ModuleCall:
        return self.backbone.trace_calls()
