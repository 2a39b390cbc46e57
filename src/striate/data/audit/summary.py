"""Text that summarizes an audit's problems, for terminals and reports."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from striate.data.audit.audit import Audit
from striate.data.dataset import Problem
from striate.logging import format_count, log_info

MAX_PATHS_PER_LINE = 8

# What follows a count of files, in the singular and the plural.
_PREDICATES = {
    "duplicate": (
        "duplicates another image, and stays on the same side of every split",
        "duplicate other images, and stay on the same side of every split",
    ),
    "duplicate_across_splits": (
        "has a duplicate in another split, and is left out of the metrics",
        "have duplicates in other splits, and are left out of the metrics",
    ),
    "conflicting_labels": ("has a duplicate with a different label", "have duplicates with different labels"),
    "unreadable": ("cannot be read and is skipped", "cannot be read and are skipped"),
    "bad_annotation": (
        "has an annotation that cannot be read, and is skipped",
        "have annotations that cannot be read, and are skipped",
    ),
    "size_mismatch": (
        "was annotated at another size, and is skipped",
        "were annotated at another size, and are skipped",
    ),
    "group_across_splits": (
        "belongs to a group that spans several splits, and is left out of the metrics",
        "belong to groups that span several splits, and are left out of the metrics",
    ),
}
_ANNOTATION_KINDS = ("bad_annotation", "size_mismatch")
_CLASS_KINDS = ("missing_class", "tiny_class")


class Finding(NamedTuple):
    """One kind of problem: a summary sentence, and lines of detail."""

    summary: str
    details: list[str]


def log_audit(audit: Audit) -> None:
    """Log the notes that the audit added to those of its data set, and one line for each kind of problem."""
    decoding_notes = audit.notes[len(audit.dataset.notes) :]
    for line in (*decoding_notes, *summarize_problems(audit.problems)):
        log_info(f"  {line}")
    if audit.problems:
        log_info("  The report's data audit lists the files.")


def summarize_problems(problems: Sequence[Problem]) -> list[str]:
    """Return one line for each kind of problem, in order of first appearance."""
    return [_summarize_kind(kind, kind_problems) for kind, kind_problems in _group_by_kind(problems).items()]


def list_findings(problems: Sequence[Problem], max_details: int) -> list[Finding]:
    """Return a finding for each kind of problem, with up to `max_details` lines and a line that counts the rest."""
    findings = []
    for kind, kind_problems in _group_by_kind(problems).items():
        details = [line for problem in kind_problems for line in _format_details(problem)]
        omitted_count = len(details) - max_details
        if omitted_count > 0:
            details[max_details:] = [f"and {omitted_count:,} more; `striate check --json` lists all"]
        findings.append(Finding(_summarize_kind(kind, kind_problems), details))
    return findings


def _group_by_kind(problems: Sequence[Problem]) -> dict[str, list[Problem]]:
    problems_by_kind = defaultdict(list)
    for problem in problems:
        problems_by_kind[problem.kind].append(problem)
    return problems_by_kind


def _summarize_kind(kind: str, problems: list[Problem]) -> str:
    message = problems[0].message
    if kind in _CLASS_KINDS:
        return message if len(problems) == 1 else f"{message}, and {len(problems) - 1:,} more like it"

    # The first path in a set of duplicates counts as the original.
    start = 1 if kind == "duplicate" else 0
    paths = [path for problem in problems for path in problem.paths[start:]]
    example = f": {paths[0]}" if len(paths) == 1 else f", such as {paths[0]}"
    if kind not in _PREDICATES:
        return f"{message}: {len(paths):,}, such as {paths[0]}" if len(paths) > 1 else f"{message}{example}"

    singular, plural = _PREDICATES[kind]
    summary = f"{format_count(len(paths), 'file')} {singular if len(paths) == 1 else plural}{example}"
    return f"{summary} ({message})" if kind in _ANNOTATION_KINDS else summary


def _format_details(problem: Problem) -> Sequence[str]:
    if problem.kind not in _PREDICATES and problem.kind not in _CLASS_KINDS:
        return problem.paths  # The summary already gives the message.
    if not problem.paths:
        return [problem.message]
    paths = list(problem.paths[:MAX_PATHS_PER_LINE])
    if len(problem.paths) > MAX_PATHS_PER_LINE:
        paths.append("...")
    return [f"{', '.join(paths)}: {problem.message}"]
