"""Frozen backbones as ONNX graphs, kept in the cache so that using one does not import torch."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
import xxhash

from striate.artifacts.manifest import BackboneConfig, Pooling
from striate.artifacts.weights import add_prefix, get_backbone_prefix
from striate.features.cache_layout import get_backbone_directory
from striate.io.files import write_atomic
from striate.models.weights_source import WeightsSource
from striate.serialization import from_json, json_field, to_json
from striate.transforms.preprocessing import MAX_STRIDE

FEATURES_OUTPUT = "features"
FEATURE_STRIDES = (4, 8, 16, 32)
# The outputs of a backbone without pooling, each of shape (images, rows, columns, channels).
FEATURE_MAP_OUTPUTS = tuple(f"map{stride}" for stride in FEATURE_STRIDES)

_METADATA_FILE = "backbone.json"
_GRAPH_FILE = "graph.onnx"
_WEIGHTS_FILE = "weights.safetensors"

Precision = Literal["float32", "int8"]


@dataclass(frozen=True)
class BackboneRequest:
    """Which backbone to compile.

    Attributes:
        source: The architecture and its weights.
        input_size: The side of the square input in pixels. It is ignored if `pooling` is `none`.
        pooling: `none` gives `FEATURE_MAP_OUTPUTS`, and any other value gives `FEATURES_OUTPUT`.
        allow_int8: Quantize, if that halves the graph's size and keeps its features accurate.
    """

    source: WeightsSource
    input_size: int
    pooling: Pooling = "mean"
    allow_int8: bool = True

    @property
    def static_size(self) -> int | None:
        """The only input size that the graph takes, or None if one graph serves every size.

        Tracing fixes the padding of some families other than ConvNeXt. That padding is still correct for all multiples
        of `MAX_STRIDE`, which are the only sizes that feature maps are computed at.
        """
        is_dynamic_convnext = self.source.name.startswith("convnext_") and self.input_size >= MAX_STRIDE
        return None if self.pooling == "none" or is_dynamic_convnext else self.input_size


@dataclass(frozen=True)
class CompiledBackbone:
    """A verified graph from uint8 pixels to features, with the weights that it was traced from.

    Attributes:
        config: Rebuilds the network. Its `input_size` is the size that it was traced at.
        feature_count: The number of output values per image at that size.
        precision: Of the graph's matrix products.
        license: Of the weights.
        graph: The serialized ONNX model.
        weights: The float32 state dict of `BackboneWrapper.network`, in safetensors format.
    """

    config: BackboneConfig
    feature_count: int
    precision: Precision
    license: str | None
    graph: bytes = field(repr=False)
    weights: bytes = field(repr=False)

    @cached_property
    def checksum(self) -> str:
        """A hash of the graph and the weights."""
        hasher = xxhash.xxh3_128(self.graph)
        hasher.update(self.weights)
        return hasher.hexdigest()

    def get_stored_weights(self, backbone_index: int = 0) -> dict[str, np.ndarray]:
        """Return the weights under their keys in a saved model whose backbone at `backbone_index` is this one."""
        return add_prefix(safetensors.numpy.load(self.weights), get_backbone_prefix(backbone_index))


@dataclass(frozen=True)
class _Metadata:
    config: BackboneConfig = json_field("config")
    feature_count: int = json_field("feature_count")
    precision: Precision = json_field("precision")
    license: str | None = json_field("license")
    checksum: str = json_field("checksum")


def is_backbone_cached(request: BackboneRequest) -> bool:
    """Return whether the cache has an entry for `request`, without reading or verifying it."""
    directory = _get_directory(request)
    return directory is not None and os.access(directory / _METADATA_FILE, os.R_OK)


def read_cached_backbone(request: BackboneRequest) -> CompiledBackbone | None:
    """Return the backbone from the cache, or None if it is missing or damaged."""
    directory = _get_directory(request)
    if directory is None:
        return None
    try:
        metadata = from_json(_Metadata, json.loads((directory / _METADATA_FILE).read_bytes()))
        graph = (directory / _GRAPH_FILE).read_bytes()
        weights = (directory / _WEIGHTS_FILE).read_bytes()
    except (OSError, ValueError):  # fmt: skip
        return None
    backbone = CompiledBackbone(
        metadata.config, metadata.feature_count, metadata.precision, metadata.license, graph, weights
    )
    return backbone if backbone.checksum == metadata.checksum else None


def write_cached_backbone(request: BackboneRequest, backbone: CompiledBackbone) -> None:
    """Store the backbone for later runs. A cache that cannot be written costs only time, so errors are ignored."""
    directory = _get_directory(request)
    if directory is None:
        return
    metadata = _Metadata(
        backbone.config, backbone.feature_count, backbone.precision, backbone.license, backbone.checksum
    )
    with suppress(OSError):
        write_atomic(directory / _GRAPH_FILE, backbone.graph)
        write_atomic(directory / _WEIGHTS_FILE, backbone.weights)
        write_atomic(directory / _METADATA_FILE, json.dumps(to_json(metadata)).encode())


def _get_directory(request: BackboneRequest) -> Path | None:
    """Return None for a user's module, which has no key that identifies its code and weights."""
    source = request.source
    if source.module is not None:
        return None
    return get_backbone_directory(
        source.name,
        source.is_pretrained,
        source.cache_key,
        source.model_args,
        request.static_size,
        request.pooling,
        request.allow_int8,
    )
