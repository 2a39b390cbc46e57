"""The functions that start from data or from a path: `train`, `load`, `check` and `compare`."""

import os
import time as clock
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

# Unlike the `[T = Default]` syntax, this form also runs on the Python 3.12 that GPU images ship.
from typing_extensions import TypeVar  # noqa: UP035

from striate.artifacts.manifest import EpochRecord
from striate.artifacts.manifest_file import FIRST_VERSION_WITH_CHECKSUM, make_damage_error
from striate.data.audit.audit import Audit, check_dataset
from striate.data.classes import get_dataset_classes
from striate.data.dataset import Dataset, TaskName
from striate.data.loading import load_dataset
from striate.environment import get_rank, validate_device_name
from striate.errors import InvalidParameterError, format_parameter
from striate.evaluation.metrics import Metrics
from striate.inference.prediction import Prediction
from striate.inference.runtime import Runtime
from striate.io.files import write_atomic
from striate.logging import format_count, log_info, silence_logging
from striate.model import IgnoreArgument, Model, PathArgument, TorchModule
from striate.reporting.data_report import build_data_report
from striate.reporting.page import validate_report_path
from striate.serialization import JsonRecord, json_field
from striate.tasks.base import PredictMixin
from striate.tasks.classification.metrics import ClassificationMetrics
from striate.tasks.classification.predict import ClassificationPrediction
from striate.tasks.classification.pretrained import find_pretrained_model
from striate.tasks.registry import get_task
from striate.training.config import TrainConfig
from striate.training.pipeline import run_training

MAX_LOGGED_CLASSES = 10

# The task is known only at run time. A type checker assumes a classifier, unless the result is annotated.
PredictionT = TypeVar("PredictionT", bound=Prediction, default=ClassificationPrediction)
MetricsT = TypeVar("MetricsT", bound=Metrics, default=ClassificationMetrics)


def train(
    data: object,
    labels: object = None,
    *,
    out: PathArgument | None = None,
    task: TaskName | None = None,
    label_column: str | None = None,
    group: object = None,
    ignore: IgnoreArgument = None,
    net: PathArgument | Model[Any, Any] | TorchModule | None = None,
    detector: PathArgument | Model[Any, Any] | None = None,
    time: str | float | None = None,
    size: int | None = None,
    unfreeze: str | int = "auto",
    scratch: bool = False,
    epochs: int | None = None,
    augment: str | Sequence[str] | None = None,
    ensemble: int = 1,
    lr: float | None = None,
    batch: int | None = None,
    optimizer: str | None = None,
    loss: str | None = None,
    recall: str | None = None,
    device: str = "auto",
    seed: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    on_epoch_end: Callable[[EpochRecord], object] | None = None,
) -> Model[PredictionT, MetricsT]:
    """Audit the data, train a model, evaluate it on held-out images, and save it with a report.

    No option is needed. A type checker takes the result for a classifier; for another task, annotate it, as in
    `model: striate.Detector = striate.train("cells/")`.

    Args:
        data: A directory, a label or annotation file, a DataFrame, or a sequence of images with `labels`.
        labels: One label, list of labels or caption per image. With a directory: the file or directory of labels to
            use, `"folders"` for class directories, or `"none"` for a GAN without labels.
        out: The model's directory. By default `runs/<data name>`, with a number if that is taken.
        task: `classify`, `detect`, `segment`, `instances`, `caption` or `generate`. By default the annotations decide.
        label_column: The column of labels in a table.
        group: What keeps a patient's or a video's images on one side of every split: a column, a regular expression
            on the file name, or one value per image.
        ignore: Mask values or classes that are neither learned nor scored.
        net: The backbone: a name from `striate nets` or timm, a layer spec, a timm weights directory, a saved model,
            or your own torch module.
        detector: `dense`, `rcnn`, `fast-rcnn` or `faster-rcnn`; for captions, a trained detector that gives regions.
        time: A time budget, such as `"10m"` or a number of seconds, to spend on a better model.
        size: The side, in pixels, that images are resized to.
        unfreeze: How many of the backbone's last stages to train, or `auto`, `none` or `all`.
        scratch: Start from random weights.
        epochs: Train by gradient descent for this many passes over the data.
        augment: `auto`, `none`, or names such as `"hflip,crop"`.
        ensemble: Average this many separately trained classifiers.
        lr: The peak learning rate.
        batch: Images per step.
        optimizer: `adamw` or `sgd`.
        loss: `cross-entropy` or `mse`.
        recall: For two classes, the recall to hold for one of them, such as `"defect=0.99"`.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        seed: Seeds the split, the initialization and the augmentation.
        resume: Continue an interrupted run. Options that are left out are that run's.
        overwrite: Replace the model at `out`. Other files in its directory stay.
        quiet: Write nothing to stderr.
        on_epoch_end: Called with an `EpochRecord` after each epoch. A head fitted in closed form has no epochs.

    Raises:
        InvalidParameterError: An option is out of range, or does not apply to the task.
        DatasetError: The data is malformed or ambiguous.
        OutputExistsError: `out` holds something that would be lost.
    """
    start_time = clock.monotonic()
    config = TrainConfig(
        net=_to_path_text(net),
        detector=_to_path_text(detector),
        time=time,
        size=size,
        unfreeze=unfreeze,
        scratch=scratch,
        epochs=epochs,
        augment=augment if augment is None or isinstance(augment, str) else list(augment),
        ensemble=ensemble,
        lr=lr,
        batch=batch,
        optimizer=optimizer,
        loss=loss,
        recall=recall,
        ignore=ignore,
        device=device,
        seed=seed,
    )
    with silence_logging(quiet or get_rank() > 0):
        dataset = load_dataset(data, labels=labels, label_column=label_column, group=group, task=task, ignore=ignore)
        _log_dataset(dataset)
        artifact = run_training(
            get_task(dataset.task).create_recipe,
            dataset,
            config,
            start_time=start_time,
            out=Path(out).expanduser() if out else None,
            overwrite=overwrite,
            resume=resume,
            on_epoch_end=on_epoch_end,
        )
    return Model(Runtime(artifact), dataset.samples)


def load(model: PathArgument, device: str = "cpu") -> Model[PredictionT, MetricsT]:
    """Open a saved model. A type checker takes the result for a classifier, unless it is annotated.

    Args:
        model: A model's directory, an exported `.onnx` file, or the name of a pretrained network such as `resnet50`.
        device: `cpu` or `auto` for ONNX Runtime; `cuda`, `cuda:N` or `mps` to predict through torch.

    Raises:
        PathNotFoundError: There is no such model.
        ModelFormatError: It is damaged, or from a newer version of Striate.
    """
    validate_device_name(device)
    path = Path(model).expanduser()
    if not path.exists():
        path = find_pretrained_model(os.fspath(model)) or path
    runtime = Runtime.open(path)
    task = get_task(runtime.manifest.task)
    if runtime.manifest.format_version < FIRST_VERSION_WITH_CHECKSUM:
        _verify_by_predicting(Model(runtime))
    if device not in ("cpu", "auto") and isinstance(task, PredictMixin):
        return Model(Runtime(runtime.artifact, partial(task.create_torch_backend, runtime.artifact, device)))
    # Loading the graph now reports a damaged file here, and not at the first prediction.
    runtime.get_onnx_backend()
    return Model(runtime)


def check(
    data: object,
    labels: object = None,
    *,
    task: TaskName | None = None,
    label_column: str | None = None,
    group: object = None,
    ignore: IgnoreArgument = None,
    report: PathArgument | None = None,
    overwrite: bool = False,
) -> Audit:
    """Read a data set and find its unreadable files, duplicates, leaks and gaps.

    Args:
        data: As for `train`, and so are `labels`, `task`, `label_column`, `group` and `ignore`.
        report: Also write this `.html` file, which draws the annotations as they were read.
        overwrite: Replace a file at `report`.

    Raises:
        DatasetError: The data is malformed or ambiguous.
        OutputExistsError: `report` exists, and `overwrite` is not set.
    """
    report_path = validate_report_path(report, overwrite) if report else None
    dataset = load_dataset(data, labels=labels, label_column=label_column, group=group, task=task, ignore=ignore)
    audit = check_dataset(dataset)
    if report_path:
        write_atomic(report_path, build_data_report(audit))
    return audit


@dataclass(frozen=True, kw_only=True)
class ModelComparison(JsonRecord):
    """One model's row in a comparison. Also the dictionary that `compare --json` prints.

    Attributes:
        model: The model's path.
        method: How it was trained.
        input_size: The side, in pixels, that images are resized to.
        training_seconds: How long training took.
        metrics: On the given data, or else the estimate from training.
    """

    model: str = json_field("model")
    method: str = json_field("method")
    input_size: int = json_field("size")
    training_seconds: float | None = json_field("seconds")
    metrics: Metrics = json_field("scores")


def compare(
    models: Iterable[PathArgument | Model[Any, Any]],
    data: object = None,
    labels: object = None,
    *,
    label_column: str | None = None,
    group: object = None,
    ignore: IgnoreArgument = None,
) -> list[ModelComparison]:
    """Tabulate several models, in the order given.

    Args:
        models: Models, or anything that `load` takes. They are loaded one at a time.
        data: Evaluate each model on this, with the other arguments as for `Model.evaluate`. Without it, the metrics
            are the estimates from training, which may come from different images.
    """
    if isinstance(models, str | os.PathLike):
        raise InvalidParameterError(f"{format_parameter('models')} must be a list of models, got {models!r}.")
    rows = []
    for entry in models:
        model: Model[Any, Any] = entry if isinstance(entry, Model) else load(entry)
        metrics = model.scores
        if data is not None:
            metrics = model.evaluate(data, labels, label_column=label_column, group=group, ignore=ignore)
        row = ModelComparison(
            model=str(model.path),
            method=model.manifest.training.method,
            input_size=model.manifest.preprocessing.size,
            training_seconds=model.manifest.training.duration_seconds,
            metrics=metrics,
        )
        rows.append(row)
    return rows


def _to_path_text(value: Any) -> Any:
    """Return a model or a path as text, which a resumed run can compare. Anything else is returned as it is."""
    if isinstance(value, Model):
        return str(value.path)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _log_dataset(dataset: Dataset) -> None:
    split_sizes = ", ".join(f"{count:,} {split}" for split, count in dataset.split_sizes.items())
    log_info(f"{dataset.name}: task {dataset.task}, from {dataset.format_name}. Images: {split_sizes}.")
    classes = get_dataset_classes(dataset)
    if classes:
        ellipsis = ", ..." if len(classes) > MAX_LOGGED_CLASSES else ""
        log_info(f"  {format_count(len(classes), 'class')}: {', '.join(classes[:MAX_LOGGED_CLASSES])}{ellipsis}")
    for note in dataset.notes:
        log_info(f"  {note}")


def _verify_by_predicting(model: Model[Any, Any]) -> None:
    """Where no checksum covers the manifest, a prediction shows that it fits the graph."""
    try:
        model.predict(np.zeros((8, 8), np.uint8))
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise make_damage_error(model.path, f"its manifest does not fit its graph: {error!r}") from error
