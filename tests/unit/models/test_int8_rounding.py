import numpy as np
import torch

from striate.artifacts.directory import open_model_directory
from striate.features.compilation import FeatureModule
from striate.graphs.dequantization import dequantize_matmuls
from striate.graphs.quantization import quantize_matmuls
from striate.graphs.sample_photos import load_sample_pixels
from striate.graphs.tracing import trace_image_module
from striate.inference.backend import OnnxBackend
from striate.models.optimization import optimize_for_inference, round_weights_to_int8
from striate.models.weights import load_saved_backbone


def test_rounded_weights_give_the_quantized_graphs_features(format2_directory):
    backbone = load_saved_backbone(open_model_directory(format2_directory / "models/classify-ridge-int8"))
    generator = torch.Generator().manual_seed(0)
    for parameter in backbone.parameters():
        parameter.data += 0.05 * torch.randn(parameter.shape, generator=generator)
    pixels = load_sample_pixels(64)
    graph = trace_image_module(FeatureModule(optimize_for_inference(backbone)), pixels, ["features"])
    expected = OnnxBackend(dequantize_matmuls(quantize_matmuls(graph)))(pixels)["features"]

    def measure_error():
        with torch.no_grad():
            return np.abs(FeatureModule(backbone)(torch.tensor(pixels))[0].numpy() - expected).max()

    float_error = measure_error()
    round_weights_to_int8(backbone)
    assert measure_error() < float_error / 100
