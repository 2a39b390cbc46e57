"""The interface for running a graph, and its ONNX Runtime form. Every import of ONNX Runtime goes through here."""

import os
from typing import Protocol

import numpy as np

# ONNX Runtime reads this once, when it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

onnxruntime.disable_telemetry_events()

INPUT_NAME = "pixels"
ONNX_RUNTIME_VERSION: str = onnxruntime.__version__
FATAL_LOG_LEVEL = 4

Outputs = dict[str, np.ndarray]


class Backend(Protocol):
    """A graph that maps images to named outputs. It may be called from many threads."""

    # The number of images per call at which it runs fastest.
    batch_size: int

    def __call__(self, pixels: np.ndarray, **other_inputs: np.ndarray) -> Outputs:
        """Run on `pixels`, uint8 RGB of shape (images, height, width, 3)."""


class OnnxBackend:
    """Runs one image per call on one thread; callers supply the parallelism.

    That is ONNX Runtime's fastest arrangement on a CPU. It also keeps dynamic int8 scales, which span a whole input,
    from mixing two images.

    Attributes:
        metadata: The graph's metadata entries.
    """

    batch_size = 1

    def __init__(self, graph: bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = FATAL_LOG_LEVEL
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._output_names = [output.name for output in self._session.get_outputs()]
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map

    def __call__(self, pixels: np.ndarray, **other_inputs: np.ndarray) -> Outputs:
        results = [self.run(**{INPUT_NAME: image[None]}, **other_inputs) for image in pixels]
        if len(results) == 1:
            return results[0]
        return {name: np.concatenate([result[name] for result in results]) for name in self._output_names}

    def run(self, **inputs: np.ndarray) -> Outputs:
        """Run the graph once on `inputs` as they are, whatever their names and batch size."""
        return dict(zip(self._output_names, self._session.run(self._output_names, inputs)))
