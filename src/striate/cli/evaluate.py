"""`striate evaluate`."""

from typer import Exit

import striate
from striate.cli.exit_status import ExitStatus
from striate.cli.options import (
    CropsOption,
    DataArgument,
    DeviceOption,
    GroupOption,
    IgnoreOption,
    JsonOption,
    LabelColumnOption,
    LabelsOption,
    ModelArgument,
    OverwriteReportOption,
    ReportOption,
)
from striate.cli.output import print_json, print_lines
from striate.logging import log_info


def evaluate(
    model: ModelArgument,
    data: DataArgument,
    report: ReportOption = None,
    overwrite: OverwriteReportOption = False,
    labels: LabelsOption = None,
    label_column: LabelColumnOption = None,
    group: GroupOption = None,
    ignore: IgnoreOption = None,
    crops: CropsOption = 1,
    device: DeviceOption = "cpu",
    as_json: JsonOption = False,
) -> None:
    """Score a model on the data's test split, or on all of it. Training images are left out."""
    metrics = striate.load(model, device).evaluate(
        data,
        labels,
        crops=crops,
        report=report,
        overwrite=overwrite,
        label_column=label_column,
        group=group,
        ignore=ignore,
    )
    if as_json:
        print_json(metrics)
    else:
        print_lines(*metrics.summarize().lines)
    if report:
        log_info(f"Report: {report}")
    if metrics.unreadable:
        raise Exit(ExitStatus.PARTIAL_FAILURE)
