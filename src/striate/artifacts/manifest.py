"""The typed contents of `model.json`. Each field declares the key that it is stored under."""

from dataclasses import dataclass
from typing import Any, Literal

from striate.serialization import JsonObject, json_field
from striate.transforms.preprocessing import Preprocessing

FORMAT_VERSION = 3
MAIN_GRAPH = "main"
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

Precision = Literal["int8", "float32"]
# `grid` keeps the maximum of each of 4 x 4 cells. `none` keeps whole feature maps, one per stride.
Pooling = Literal["mean", "max", "grid", "none"]


@dataclass(frozen=True)
class BackboneConfig:
    """All that is needed to rebuild one network of a model.

    Attributes:
        name: A catalog name, a timm name, a layer spec, or `user_module`.
        output_count: Width of the network's own output layer.
        input_size: Side of the square input, in pixels.
        input_channels: 3, or 1 for grayscale.
        mean: Per-channel mean for normalization, on a scale of 0 to 1.
        std: Per-channel standard deviation, on the same scale.
        return_layers: Module paths whose feature maps are returned. If empty, the network returns class logits.
        pooling: How those feature maps are reduced.
        model_args: Arguments for timm's constructor, from a weights directory's `config.json`.
        revision: The Hugging Face commit that the pretrained weights came from.
    """

    name: str = json_field("name")
    output_count: int = json_field("outputs")
    input_size: int = json_field("size")
    input_channels: int = json_field("channels", default=3)
    mean: tuple[float, ...] = json_field("mean", default=IMAGENET_MEAN)
    std: tuple[float, ...] = json_field("std", default=IMAGENET_STD)
    return_layers: tuple[str, ...] = json_field("taps", default=())
    pooling: Pooling = json_field("pooling", default="mean")
    model_args: dict[str, Any] = json_field("model_args", default_factory=dict)
    revision: str | None = json_field("revision", default=None, omit_none=True)


@dataclass(frozen=True)
class EpochRecord:
    """One epoch of gradient training, as `on_epoch_end` receives it.

    Attributes:
        epoch: Epochs completed in this stage. Fractional if a time budget ended the last one early.
        loss: Mean training loss since the previous record.
        val_loss: Loss on the validation images, if it was measured.
        val_score: Value of `val_metric` on the validation images, if it was measured.
        val_metric: Name of the validation metric, such as `mAP50`.
        stage: What was being trained, such as `head` or `backbone`.
    """

    epoch: float = json_field("epoch")
    loss: float = json_field("loss")
    val_loss: float | None = json_field("val_loss", default=None, omit_none=True)
    val_score: float | None = json_field("val_score", default=None, omit_none=True)
    val_metric: str | None = json_field("val_metric", default=None, omit_none=True)
    stage: str | None = json_field("stage", default=None, omit_none=True)


@dataclass(frozen=True)
class CandidateRecord:
    """A model that was trained but not selected, with its validation score."""

    method: str = json_field("method")
    score: float = json_field("score")


@dataclass(frozen=True)
class OptimizerRecord:
    """The optimizer settings that were used, whether the user or Striate chose them."""

    name: str = json_field("optimizer")
    learning_rate: float = json_field("lr")
    batch_size: int = json_field("batch")
    weight_decay: float = json_field("weight_decay")


@dataclass(frozen=True, kw_only=True)
class TrainingRecord:
    """How a model was trained. A published network or an export fills in only a few fields.

    Attributes:
        method: A description for people.
        options: The training options that differ from their defaults.
        library_versions: Versions of Python and of the libraries that the run loaded.
        image_count: Images that the model was fitted on.
        inherited_image_count: Images that the saved model it started from was fitted on.
        group_column: The table column that `group` named.
        group_pattern: The pattern that `group` gave.
        is_backbone_tuned: Whether a backbone with `return_layers` was changed by these images.
        histories: One list of epochs per training stage or ensemble member.
        learning_curve: Pairs of a training-set size and the held-out score that it gives.
        label_issues: Training images whose label a held-out prediction rejects, in the task's schema.
    """

    method: str = json_field("method", default="")
    options: JsonObject = json_field("options", default_factory=dict)
    seed: int | None = json_field("seed", default=None, omit_none=True)
    date: str | None = json_field("date", default=None, omit_none=True)
    striate_version: str | None = json_field("version", default=None, omit_none=True)
    library_versions: dict[str, str] = json_field("libraries", default_factory=dict)
    duration_seconds: float | None = json_field("seconds", default=None, omit_none=True)
    image_count: int | None = json_field("images", default=None, omit_none=True)
    inherited_image_count: int = json_field("inherited_images", default=0)
    group_column: str | None = json_field("group_column", default=None, omit_none=True)
    group_pattern: str | None = json_field("group_pattern", default=None, omit_none=True)
    is_backbone_tuned: bool = json_field("tuned", default=False)
    device: str | None = json_field("device", default=None, omit_none=True)
    images_per_second: float | None = json_field("images_per_second", default=None, omit_none=True)
    augmentations: list[str] = json_field("augment", default_factory=list)
    optimizer: OptimizerRecord | None = json_field("schedule", default=None, omit_none=True)
    histories: list[list[EpochRecord]] = json_field("history", default_factory=list)
    other_candidates: list[CandidateRecord] = json_field("tried", default_factory=list)
    learning_curve: list[tuple[int, float]] = json_field("by_amount", default_factory=list)
    label_issues: list[JsonObject] = json_field("likely_wrong_labels", default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Everything that a saved model states about itself.

    The three `JsonObject` sections have a schema per task, which the task's `config.py` and `metrics.py` declare.

    Attributes:
        task: The task's name in the registry.
        classes: Class names in output order. Empty for a captioner or an unconditional GAN.
        backbones: The networks, in the order of their weights' `members.<n>` prefix.
        model_config: What rebuilds the task's head.
        precision: The precision of the graphs.
        postprocessing: Thresholds and tables that turn the graphs' outputs into predictions.
        metrics: The estimate from training.
        graph_files: File name of each ONNX graph, by graph name.
        checksums: XXH3-128 of each other file, by file name.
        format_version: The version that the model was stored in. Its fields have been migrated to the current one.
    """

    task: str = json_field("task")
    classes: list[str] = json_field("classes")
    preprocessing: Preprocessing = json_field("preprocessing")
    backbones: list[BackboneConfig] = json_field("members")
    model_config: JsonObject = json_field("network", default_factory=dict)
    precision: Precision = json_field("precision")
    postprocessing: JsonObject = json_field("decision", default_factory=dict)
    training: TrainingRecord = json_field("training", default_factory=TrainingRecord)
    metrics: JsonObject = json_field("scores", default_factory=dict)
    weights_license: str | None = json_field("weights_licence", default=None)
    graph_files: dict[str, str] = json_field("graphs", default_factory=lambda: {MAIN_GRAPH: "model.onnx"})
    checksums: dict[str, str] = json_field("checksums", default_factory=dict)
    format_version: int = json_field("format_version", default=FORMAT_VERSION)
