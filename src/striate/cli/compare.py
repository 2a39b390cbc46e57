"""`striate compare`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import striate
from striate.cli.exit_status import ExitStatus
from striate.cli.options import GroupOption, IgnoreOption, JsonOption, LabelColumnOption, LabelsOption, expand_home
from striate.cli.output import print_json, print_table
from striate.errors import InvalidParameterError, format_parameter
from striate.logging import log_info

COLUMNS = ("model", "task", "method", "size", "training time", "metric", "scored on", "images")


def compare(
    models: Annotated[
        list[str], Argument(metavar="MODEL...", help="Model directories, exported .onnx files or pretrained networks.")
    ],
    data: Annotated[
        Path | None,
        Option(callback=expand_home, help="Evaluate every model on this.  [default: the estimates from training]"),
    ] = None,
    labels: LabelsOption = None,
    label_column: LabelColumnOption = None,
    group: GroupOption = None,
    ignore: IgnoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Tabulate the primary metric, the method and the training time of several models."""
    data_options = {"labels": labels, "label_column": label_column, "group": group, "ignore": ignore}
    unused_names = [name for name, value in data_options.items() if value is not None and data is None]
    if unused_names:
        raise InvalidParameterError(f"{format_parameter(unused_names[0])} requires {format_parameter('data')}.")

    model_paths = [expand_home(model) for model in models]
    rows = striate.compare(model_paths, data, labels, label_column=label_column, group=group, ignore=ignore)
    if as_json:
        for row in rows:
            print_json(row)
    else:
        print_table(COLUMNS, [_format_row(row) for row in rows])
    for caveat in _describe_caveats(rows, has_common_data=data is not None):
        log_info(caveat)
    if data is not None and any(row.metrics.unreadable for row in rows):
        raise Exit(ExitStatus.PARTIAL_FAILURE)


def _format_row(row: striate.ModelComparison) -> list[str]:
    metrics = row.metrics
    return [
        row.model,
        metrics.task or "",
        row.method,
        f"{row.input_size} px",
        "" if row.training_seconds is None else f"{row.training_seconds:,.0f} s",
        metrics.summarize().headline if metrics.scored_on else "not evaluated",
        metrics.scored_on or "",
        f"{metrics.images:,}" if metrics.scored_on else "",
    ]


def _describe_caveats(rows: Sequence[striate.ModelComparison], has_common_data: bool) -> list[str]:
    """Return a sentence for each reason that the rows' metrics may not be comparable."""
    if not has_common_data:
        if len(rows) == 1:
            return []
        return [
            "Each model was scored on its own held-out images, which may be different images. "
            f"Add {format_parameter('data')} to score all of them on the same ones."
        ]

    caveats = []
    if len({row.metrics.images for row in rows}) > 1:
        caveats.append("The models were scored on different images, so their metrics are not directly comparable.")
    elif len(rows) > 1 and any(row.metrics.left_out or row.metrics.unknown_classes for row in rows):
        # Equal counts do not show that the same images were left out.
        caveats.append("Images were left out for each model separately, so the rows may cover different images.")
    for row in rows:
        lines = [*row.metrics.describe_warnings(), *row.metrics.describe_caveats()]
        caveats.extend(f"{row.model}: {line}" for line in lines)
    return caveats
