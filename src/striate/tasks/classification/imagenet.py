"""A pretrained network as it was published, converted to a model of ImageNet's 1,000 classes."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import safetensors.numpy
from timm.data import ImageNetInfo

from striate.artifacts.artifact import WEIGHTS_FILE, Artifact
from striate.artifacts.manifest import MAIN_GRAPH, Manifest, TrainingRecord
from striate.artifacts.weights import add_prefix, get_backbone_prefix
from striate.data.dataset import CLASSIFY
from striate.errors import InvalidParameterError, format_argument
from striate.features.compilation import serialize_weights
from striate.graphs.sample_photos import load_sample_pixels
from striate.graphs.tracing import trace_image_module
from striate.models.backbone import BackboneWrapper
from striate.models.catalog import IMAGENET_CLASS_COUNT
from striate.models.weights import initialize_backbone
from striate.models.weights_source import WeightsSource
from striate.serialization import to_json
from striate.tasks.classification.config import OUTPUT_NAMES, PostprocessingConfig
from striate.tasks.classification.model import Classifier, ClassifierGraphModule


def build_imagenet_artifact(source: WeightsSource, path: Path) -> Artifact:
    """Return an in-memory model with the network's published weights and preprocessing.

    Raises:
        InvalidParameterError: The network's outputs are not ImageNet-1k's classes.
    """
    initialized = initialize_backbone(source, None, source.native_size)
    preprocessing = initialized.published_preprocessing
    if initialized.config.output_count != IMAGENET_CLASS_COUNT or preprocessing is None:
        raise InvalidParameterError(
            f"{source.name} does not predict ImageNet's 1,000 classes. "
            f"Train it on your data with {format_argument('net', source.name)}."
        )
    backbone = BackboneWrapper(initialized.network, replace(initialized.config, input_size=preprocessing.size))
    names_by_id = _load_class_names()
    manifest = Manifest(
        task=CLASSIFY,
        classes=list(names_by_id.values()),
        preprocessing=preprocessing,
        backbones=[backbone.config],
        precision="float32",
        postprocessing=to_json(PostprocessingConfig(class_ids=list(names_by_id))),
        training=TrainingRecord(method=f"{source.name}, as published"),
        weights_license=initialized.license,
    )
    module = ClassifierGraphModule(Classifier([backbone], None, is_multilabel=False))
    graph = trace_image_module(module, load_sample_pixels(preprocessing.size), OUTPUT_NAMES)
    weights = add_prefix(safetensors.numpy.load(serialize_weights(backbone)), get_backbone_prefix(0))
    artifact = Artifact.from_graphs(path, manifest, {MAIN_GRAPH: graph})
    return artifact.with_files({WEIGHTS_FILE: safetensors.numpy.save(weights)})


def _load_class_names() -> dict[str, str]:
    """Return a distinct name for each WordNet id, in output order."""
    info = ImageNetInfo()
    names = {class_id: info.label_name_to_description(class_id).split(",")[0] for class_id in info.label_names()}
    name_counts = Counter(name.casefold() for name in names.values())
    return {
        class_id: name if name_counts[name.casefold()] == 1 else f"{name} ({class_id})"
        for class_id, name in names.items()
    }
