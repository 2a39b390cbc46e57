"""Assigning images to groups by the `group` option, or by the rule that a model was trained with."""

import re
from dataclasses import replace
from pathlib import Path

from striate.data.dataset import Dataset, GroupRule, Sample, make_problems
from striate.errors import InvalidParameterError, format_argument
from striate.logging import format_count


def apply_group_option(dataset: Dataset, group: str) -> Dataset:
    """Record `group` as the column that gave the samples their groups or, if they have none, apply it as a pattern.

    Raises:
        InvalidParameterError: As a pattern, `group` is malformed or finds fewer than 2 groups.
    """
    if any(sample.group is not None for sample in dataset.samples):
        return replace(dataset, group_rule=GroupRule(column=group))
    grouped_dataset = _assign_groups_by_pattern(dataset, group)
    group_count = _count_groups(grouped_dataset)
    if group_count < 2:
        example = format_argument("group", r"(patient\d+)")
        raise InvalidParameterError(
            f"{format_argument('group', group)} is not a table column, and as a pattern it finds "
            f"{format_count(group_count, 'group')} in names such as {dataset.samples[0].name}. "
            f"For patient12_left.jpg, use {example}."
        )
    return grouped_dataset


def apply_model_group_rule(dataset: Dataset, rule: GroupRule) -> Dataset:
    """Apply a model's pattern to files that have no groups. New data need not fit it, so this finds any number."""
    is_ungrouped = all(sample.group is None for sample in dataset.samples)
    # The name of an image in memory is only its index.
    has_file_names = all(isinstance(sample.source, Path) for sample in dataset.samples)
    if rule.pattern is None or not is_ungrouped or not has_file_names:
        return dataset
    grouped_dataset = _assign_groups_by_pattern(dataset, rule.pattern)
    return grouped_dataset if _count_groups(grouped_dataset) else dataset


def _assign_groups_by_pattern(dataset: Dataset, pattern: str) -> Dataset:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        argument = format_argument("group", pattern)
        raise InvalidParameterError(f"{argument} is neither a column nor a regular expression: {error}") from None

    def assign_group(sample: Sample) -> Sample:
        match = expression.search(sample.name.rpartition("/")[2]) or expression.search(sample.name)
        return replace(sample, group=match[1 if expression.groups else 0]) if match else sample

    dataset = replace(dataset, samples=list(map(assign_group, dataset.samples)), group_rule=GroupRule(pattern=pattern))
    unmatched_names = (sample.name for sample in dataset.samples if sample.group is None)
    problems = make_problems(
        "no_group", unmatched_names, "images that the group pattern does not match; each is a group"
    )
    notes = (*dataset.notes, f"{format_count(_count_groups(dataset), 'group')} from the file names.")
    return replace(dataset, notes=notes, problems=dataset.problems + problems)


def _count_groups(dataset: Dataset) -> int:
    return len({sample.group for sample in dataset.samples} - {None})
