"""`striate train`."""

from typing import TYPE_CHECKING, Annotated, cast

from typer import Option

import striate
from striate.cli.options import (
    DataArgument,
    DeviceOption,
    GroupOption,
    IgnoreOption,
    JsonOption,
    LabelColumnOption,
    LabelsOption,
    ModelOutputOption,
    TaskOption,
    expand_home,
)
from striate.cli.training_result import print_training_result

if TYPE_CHECKING:
    from striate.data.dataset import TaskName


def train(
    data: DataArgument,
    out: ModelOutputOption = None,
    time: Annotated[str | None, Option(help="A time budget (90s, 10m) to spend on a better model.")] = None,
    net: Annotated[
        str | None,
        Option(
            callback=expand_home,
            help="The backbone: a name from `striate nets` or timm, a layer spec, timm weights, or a saved model.",
        ),
    ] = None,
    task: TaskOption = None,
    labels: LabelsOption = None,
    label_column: LabelColumnOption = None,
    group: GroupOption = None,
    ignore: IgnoreOption = None,
    detector: Annotated[
        str | None,
        Option(callback=expand_home, help="dense, rcnn, fast-rcnn or faster-rcnn; for captions, a trained detector."),
    ] = None,
    recall: Annotated[str | None, Option(help="For two classes, the recall to hold for one: defect=0.99.")] = None,
    size: Annotated[int | None, Option(help="The input size: the side, in pixels, that images are resized to.")] = None,
    unfreeze: Annotated[str, Option(help="How many final backbone stages to fine-tune, or auto, none, all.")] = "auto",
    scratch: Annotated[bool, Option("--scratch", help="Start from random weights.")] = False,
    epochs: Annotated[int | None, Option(help="Train by gradient descent for this many epochs.")] = None,
    augment: Annotated[str | None, Option(help="auto, none, or a list; see `striate augment --help`.")] = None,
    ensemble: Annotated[int, Option(help="Average this many separately trained classifiers.")] = 1,
    lr: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    batch: Annotated[int | None, Option(help="The batch size, in images.")] = None,
    optimizer: Annotated[str | None, Option(help="adamw or sgd.")] = None,
    loss: Annotated[str | None, Option(help="cross-entropy or mse.")] = None,
    device: DeviceOption = "auto",
    seed: Annotated[int, Option(help="Seeds the split, the initialization and the augmentation.")] = 0,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted run from its checkpoint.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the model at --out.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Train a model. No option is required."""
    model: striate.Model[striate.Prediction, striate.Metrics] = striate.train(
        data,
        labels,
        out=out,
        task=cast("TaskName | None", task),
        label_column=label_column,
        group=group,
        ignore=ignore,
        net=net,
        detector=detector,
        time=time,
        size=size,
        unfreeze=unfreeze,
        scratch=scratch,
        epochs=epochs,
        augment=augment,
        ensemble=ensemble,
        lr=lr,
        batch=batch,
        optimizer=optimizer,
        loss=loss,
        recall=recall,
        device=device,
        seed=seed,
        resume=resume,
        overwrite=overwrite,
    )
    print_training_result(model, as_json)
