"""Conversion between PyTorch backbones and compiled ones."""

from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor, nn

from striate.artifacts.weights import to_stored_keys
from striate.errors import InvalidParameterError, format_argument
from striate.features.compiled_backbone import (
    FEATURE_MAP_OUTPUTS,
    FEATURE_STRIDES,
    FEATURES_OUTPUT,
    BackboneRequest,
    CompiledBackbone,
    Precision,
    write_cached_backbone,
)
from striate.graphs.quantization import quantize_matmuls
from striate.graphs.sample_photos import load_sample_pixels
from striate.graphs.tracing import copy_module_to_cpu, trace_image_module
from striate.inference.backend import OnnxBackend
from striate.models.backbone import BackboneWrapper, to_float_images
from striate.models.builder import build_from_config
from striate.models.optimization import optimize_for_inference
from striate.models.random_state import seed_torch
from striate.models.structure import select_return_layers, select_stride_layers
from striate.models.weights import initialize_backbone, load_stored_weights

# The size at which a graph of dynamic size is traced.
DEFAULT_TRACE_SIZE = 192
# The mean error of int8 features, as a fraction of the mean difference between two unrelated photos.
MAX_INT8_ERROR = 0.25
# The quantized graph must be below this fraction of the float32 size. Otherwise most of the work is in convolutions,
# which dynamic quantization does not accelerate.
MAX_INT8_SIZE_FRACTION = 0.5


class FeatureModule(nn.Module):
    """A backbone with the interface of its graph: uint8 (N, H, W, 3) pixels to one tensor per `output_names`."""

    def __init__(self, backbone: BackboneWrapper) -> None:
        super().__init__()
        self.backbone = backbone
        self.output_names = list(FEATURE_MAP_OUTPUTS) if backbone.config.pooling == "none" else [FEATURES_OUTPUT]

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        images = to_float_images(pixels)
        if self.backbone.config.pooling == "none":
            return tuple(feature_map.permute(0, 2, 3, 1) for feature_map in self.backbone.extract_features(images))
        features, _ = self.backbone(images)
        return (features,)


@dataclass(frozen=True)
class PreparedBackbone:
    """A PyTorch backbone with its weights loaded and its `return_layers` selected, before compilation."""

    backbone: BackboneWrapper
    license: str | None


def prepare_backbone(request: BackboneRequest) -> PreparedBackbone:
    """Build the requested network on the CPU, and select the layers to take features from.

    Raises:
        InvalidParameterError: The network has no such layers.
    """
    size = request.static_size or DEFAULT_TRACE_SIZE
    # With a fixed seed, weights that are not loaded are the same in every process.
    with seed_torch(0):
        initialized = initialize_backbone(request.source, None, size)
        calls = BackboneWrapper(initialized.network, initialized.config).trace_calls()
    if request.pooling == "none":
        return_layers = select_stride_layers(calls, size, FEATURE_STRIDES)
        requirement = "feature maps at strides 4 to 32"
    else:
        return_layers = select_return_layers(calls, skip_last_stage=request.pooling == "max")
        requirement = "convolutional stages"
    if not return_layers:
        raise InvalidParameterError(
            f"{request.source.name} has no {requirement} to take features from. "
            f"Choose a CNN such as {format_argument('net', 'resnet18')}."
        )
    config = replace(initialized.config, return_layers=return_layers, pooling=request.pooling)
    return PreparedBackbone(BackboneWrapper(initialized.network, config).eval(), initialized.license)


def compile_request(request: BackboneRequest, prepared: PreparedBackbone | None = None) -> CompiledBackbone:
    """Compile the requested backbone and store it in the cache. `prepared` defaults to `prepare_backbone(request)`."""
    prepared = prepared or prepare_backbone(request)
    compiled = compile_backbone(
        prepared.backbone, prepared.license, allow_int8=request.allow_int8, dynamic_size=request.static_size is None
    )
    write_cached_backbone(request, compiled)
    return compiled


def compile_backbone(
    backbone: BackboneWrapper, license: str | None, *, allow_int8: bool, dynamic_size: bool
) -> CompiledBackbone:
    """Trace a backbone at its `config.input_size`, and verify the graph against it on real photos.

    Args:
        backbone: Has `return_layers`. It is not modified, and may be on any device.
        license: Of its weights.
        allow_int8: Quantize, if that halves the graph's size and the error is below `MAX_INT8_ERROR`.
        dynamic_size: Make the graph take any height and width.

    Raises:
        ExportError: The network cannot be converted to ONNX, or its graph does not match it.
    """
    backbone = copy_module_to_cpu(backbone)
    module = FeatureModule(backbone)
    pixels = load_sample_pixels(backbone.config.input_size)
    graph = trace_image_module(
        FeatureModule(optimize_for_inference(backbone)),
        pixels,
        module.output_names,
        dynamic_size=dynamic_size,
        feature_map_names=[name for name in module.output_names if name in FEATURE_MAP_OUTPUTS],
        reference_module=module,
    )
    features = compute_flat_features(backbone, pixels)
    precision: Precision = "float32"
    if allow_int8:
        int8_graph = quantize_matmuls(graph)
        is_smaller = len(int8_graph) < MAX_INT8_SIZE_FRACTION * len(graph)
        if is_smaller and _measure_feature_error(int8_graph, pixels, features) < MAX_INT8_ERROR:
            graph = int8_graph
            precision = "int8"
    return CompiledBackbone(backbone.config, features.shape[1], precision, license, graph, serialize_weights(backbone))


def load_torch_backbone(compiled: CompiledBackbone) -> BackboneWrapper:
    """Rebuild the float32 network of a compiled backbone, on the CPU and in evaluation mode."""
    network = build_from_config(compiled.config)
    load_stored_weights(network, safetensors.numpy.load(compiled.weights))
    return BackboneWrapper(network, compiled.config).eval()


def serialize_weights(backbone: BackboneWrapper) -> bytes:
    """Return the weights in the form of `CompiledBackbone.weights`."""
    state_dict = to_stored_keys(backbone.network, backbone.network.state_dict())
    return safetensors.numpy.save({key: tensor.contiguous().numpy(force=True) for key, tensor in state_dict.items()})


def compute_flat_features(backbone: BackboneWrapper, pixels: np.ndarray) -> np.ndarray:
    """Run a CPU backbone on uint8 (N, H, W, 3) pixels. Return its outputs flattened and concatenated, as (N, D)."""
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        outputs = FeatureModule(backbone)(torch.tensor(pixels))
    return torch.cat([output.flatten(1) for output in outputs], dim=1).numpy()


def _measure_feature_error(graph: bytes, pixels: np.ndarray, expected_features: np.ndarray) -> float:
    outputs = OnnxBackend(graph)(pixels)
    features = np.hstack([output.reshape(len(pixels), -1) for output in outputs.values()])
    photo_difference = np.abs(expected_features[0] - expected_features[1]).mean()
    return float(np.abs(features - expected_features).mean() / (photo_difference + 1e-9))
