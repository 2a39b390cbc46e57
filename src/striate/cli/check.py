"""`striate check`."""

from typing import TYPE_CHECKING, cast

import striate
from striate.cli.options import (
    DataArgument,
    GroupOption,
    IgnoreOption,
    JsonOption,
    LabelColumnOption,
    LabelsOption,
    OverwriteReportOption,
    ReportOption,
    TaskOption,
)
from striate.cli.output import print_json, print_lines, print_table
from striate.logging import log_info

if TYPE_CHECKING:
    from striate.data.dataset import TaskName

MAX_DETAILS_PER_FINDING = 20


def check(
    data: DataArgument,
    task: TaskOption = None,
    labels: LabelsOption = None,
    label_column: LabelColumnOption = None,
    group: GroupOption = None,
    ignore: IgnoreOption = None,
    report: ReportOption = None,
    overwrite: OverwriteReportOption = False,
    as_json: JsonOption = False,
) -> None:
    """Audit a data set: class counts, unreadable files, duplicates and leakage between splits."""
    from striate.data.audit.summary import list_findings
    from striate.reporting.data_report import count_classes

    task_name = cast("TaskName | None", task)
    audit = striate.check(
        data,
        labels,
        task=task_name,
        label_column=label_column,
        group=group,
        ignore=ignore,
        report=report,
        overwrite=overwrite,
    )
    if report:
        log_info(f"Report: {report}")
    if as_json:
        print_json(audit.to_json())
        return
    dataset = audit.dataset
    print_lines(f"{dataset.name}: task {dataset.task}, from {dataset.format_name}.", *audit.notes, "")
    class_counts = count_classes(audit)
    print_table(class_counts.header, class_counts.rows)
    for finding in list_findings(audit.problems, MAX_DETAILS_PER_FINDING):
        print_lines("", finding.summary, *(f"  {detail}" for detail in finding.details))
    if not audit.problems:
        print_lines("", "No problems found.")
