"""A saved model with its graphs loaded."""

from collections.abc import Callable
from pathlib import Path

from striate.artifacts.artifact import MANIFEST_FILE, Artifact
from striate.artifacts.directory import open_model_directory
from striate.artifacts.export_file import parse_export
from striate.artifacts.manifest import MAIN_GRAPH, Manifest
from striate.errors import ModelFormatError
from striate.inference.backend import Backend, OnnxBackend


class Runtime:
    """An artifact and a back end for each of its graphs, created on first use. It may be shared between threads.

    Args:
        create_backend: Returns the back end for the main graph. By default that is ONNX Runtime on the CPU.
    """

    def __init__(self, artifact: Artifact, create_backend: Callable[[], Backend] | None = None) -> None:
        self.artifact = artifact
        self._create_backend = create_backend or self.get_onnx_backend
        self._backend: Backend | None = None
        self._onnx_backends: dict[str, OnnxBackend] = {}

    @classmethod
    def open(cls, path: Path) -> Runtime:
        """Open a model directory, its `model.json`, or an exported ONNX file.

        Raises:
            PathNotFoundError: `path` does not exist.
            ModelFormatError: It is not a model, or is damaged or too new.
        """
        if not path.is_file():
            return cls(open_model_directory(path))
        if path.name == MANIFEST_FILE:
            return cls(open_model_directory(path.parent))
        return cls.from_export(path, path.read_bytes())

    @classmethod
    def from_export(cls, path: Path, content: bytes) -> Runtime:
        """Load the content of an exported ONNX file. `path` is used in messages."""
        try:
            backend = OnnxBackend(content)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise ModelFormatError(f"{path} is neither a model directory nor an undamaged ONNX file.") from error
        runtime = cls(parse_export(path, content, backend.metadata))
        runtime._onnx_backends[MAIN_GRAPH] = backend
        return runtime

    @property
    def manifest(self) -> Manifest:
        return self.artifact.manifest

    @property
    def backend(self) -> Backend:
        """The back end for the main graph."""
        if self._backend is None:
            self._backend = self._create_backend()
        return self._backend

    def get_onnx_backend(self, graph_name: str = MAIN_GRAPH) -> OnnxBackend:
        """Return an ONNX Runtime back end for any of the model's graphs."""
        if graph_name not in self._onnx_backends:
            self._onnx_backends[graph_name] = OnnxBackend(self.artifact.read_graph(graph_name))
        return self._onnx_backends[graph_name]
