"""A model's manifest and files, wherever they are held: in a directory, in an export, or in memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from striate.artifacts.manifest import MAIN_GRAPH, Manifest
from striate.artifacts.manifest_file import make_damage_error
from striate.data.audit.training_fingerprints import TrainingFingerprints
from striate.errors import UnsupportedOperationError
from striate.serialization import JsonObject, from_json

MANIFEST_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
FINGERPRINTS_FILE = "seen.safetensors"
REPORT_FILE = "report.html"
FIRST_VERSION_WITH_HASHED_FINGERPRINTS = 3


def get_graph_file_name(graph_name: str) -> str:
    """Return the file that a named ONNX graph is saved in."""
    return "model.onnx" if graph_name == MAIN_GRAPH else f"model_{graph_name}.onnx"


@dataclass(frozen=True)
class Artifact:
    """A manifest and the files that it describes.

    Attributes:
        path: The model directory or the export file, as the user named it. For messages only: the readers do not
            depend on the working directory.
        file_readers: For each file name, a function that returns its verified content.
        is_export: An export holds no weights, no report, and only the graphs that deployment needs.
    """

    path: Path
    manifest: Manifest
    file_readers: Mapping[str, Callable[[], bytes]] = field(repr=False)
    is_export: bool = False

    @classmethod
    def from_graphs(cls, path: Path, manifest: Manifest, graphs: Mapping[str, bytes]) -> Artifact:
        """Return an in-memory artifact that holds ONNX graphs, given by graph name, and lists them in its manifest."""
        graph_files = {graph_name: get_graph_file_name(graph_name) for graph_name in graphs}
        artifact = cls(path, replace(manifest, graph_files=graph_files), {})
        return artifact.with_files({graph_files[graph_name]: graph for graph_name, graph in graphs.items()})

    def with_files(self, contents: Mapping[str, bytes]) -> Artifact:
        """Return a copy that also holds `contents`, by file name."""
        readers = {file_name: content.__bytes__ for file_name, content in contents.items()}
        return replace(self, file_readers={**self.file_readers, **readers})

    def read_file(self, file_name: str) -> bytes:
        """Return a file's content.

        Raises:
            UnsupportedOperationError: This is an export, which does not hold the file.
            ModelFormatError: The file is missing or fails its checksum.
        """
        if file_name in self.file_readers:
            return self.file_readers[file_name]()
        if self.is_export:
            raise UnsupportedOperationError(
                f"{self.path} is an export, which does not hold {file_name}. Use the model's directory for this."
            )
        raise make_damage_error(self.path, f"its manifest does not list {file_name}")

    def has_graph(self, graph_name: str) -> bool:
        """Return whether the named graph can be read."""
        return self.manifest.graph_files.get(graph_name) in self.file_readers

    def read_graph(self, graph_name: str = MAIN_GRAPH) -> bytes:
        """Return a serialized ONNX graph."""
        return self.read_file(self.manifest.graph_files.get(graph_name, get_graph_file_name(graph_name)))

    def read_weights(self) -> dict[str, np.ndarray]:
        """Return every weight, by its stored key."""
        return safetensors.numpy.load(self.read_file(WEIGHTS_FILE))

    def read_fingerprints(self) -> TrainingFingerprints | None:
        """Return the fingerprints of the training images, or None for a network that Striate did not train."""
        if FINGERPRINTS_FILE not in self.file_readers:
            return None
        content = self.read_file(FINGERPRINTS_FILE)
        if self.manifest.format_version < FIRST_VERSION_WITH_HASHED_FINGERPRINTS:
            return TrainingFingerprints.from_format2_bytes(content)
        return TrainingFingerprints.from_bytes(content)

    def parse_section[Section](self, section_type: type[Section], section: JsonObject) -> Section:
        """Parse one of the manifest's task-specific sections, such as `manifest.postprocessing`."""
        try:
            return from_json(section_type, section)
        except ValueError as error:
            raise make_damage_error(self.path, f"its manifest cannot be read: {error}") from error
