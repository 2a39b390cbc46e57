"""A minimal artifact, whose files are arbitrary bytes."""

from pathlib import Path

from striate.artifacts.artifact import Artifact
from striate.artifacts.manifest import BackboneConfig, Manifest
from striate.transforms.preprocessing import Preprocessing


def make_manifest(classes=("cat", "dog")):
    return Manifest(
        task="classify",
        classes=list(classes),
        preprocessing=Preprocessing(32),
        backbones=[BackboneConfig("lenet5", len(classes), 32)],
        precision="float32",
    )


def make_artifact(content, graph_names=("main",)):
    """Every file holds `content`."""
    artifact = Artifact.from_graphs(Path("model"), make_manifest(), dict.fromkeys(graph_names, content))
    return artifact.with_files({"model.safetensors": content, "report.html": content})


def read_distinct_contents(artifact):
    return {artifact.read_file(file_name) for file_name in artifact.file_readers}
