"""Class names: their order, their indices, and one spelling for each."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from striate.data.dataset import Dataset, Sample
from striate.data.listing import natural_sort_key
from striate.data.names import casefold_name

# `A` and `a` may be two letters of an alphabet, whereas `Cat` and `cat` are one class.
MAX_CASE_SENSITIVE_LENGTH = 2


def collect_classes(samples: Iterable[Sample]) -> list[str]:
    """Return the distinct labels of `samples` in natural order."""
    return sorted({label for sample in samples for label in sample.labels}, key=natural_sort_key)


def get_dataset_classes(dataset: Dataset) -> list[str]:
    """Return the classes in `dataset.class_order`, with or without samples, then the other labels in natural order."""
    used_classes = collect_classes(dataset.samples)
    spellings = {casefold_name(name): name for name in used_classes}
    declared_classes = [
        name if name in used_classes else spellings.get(casefold_name(name), name) for name in dataset.class_order
    ]
    return list(dict.fromkeys([*declared_classes, *used_classes]))


def find_class_index(classes: Sequence[str], name: str) -> int | None:
    """Return the index of `name` in `classes`, else of the first class that differs only in case, else None."""
    if name in classes:
        return classes.index(name)
    key = casefold_name(name)
    return next((index for index, class_name in enumerate(classes) if casefold_name(class_name) == key), None)


def match_class_spelling(samples: Sequence[Sample], classes: Iterable[str]) -> list[Sample]:
    """Rename each label, in annotations too, to the entry of `classes` that differs from it only in case.

    A label that matches no entry, or several, is left unchanged.
    """
    spellings = defaultdict(list)
    for name in classes:
        spellings[casefold_name(name)].append(name)
    renames = {}
    for label in collect_classes(samples):
        matches = spellings[casefold_name(label)]
        if len(matches) == 1 and matches[0] != label:
            renames[label] = matches[0]
    if not renames:
        return list(samples)
    return [sample if renames.keys().isdisjoint(sample.labels) else _rename(sample, renames) for sample in samples]


def choose_class_spellings(samples: Sequence[Sample]) -> list[str]:
    """Return one spelling of each class, preferring that of the training split.

    Short names that differ only in case stay distinct if one split holds both.
    """
    label_splits = dict.fromkeys((label, sample.split) for sample in samples for label in sample.labels)
    spelling_counts = Counter((casefold_name(label), split) for label, split in label_splits)
    case_sensitive_keys = {
        key for (key, _), count in spelling_counts.items() if count > 1 and len(key) <= MAX_CASE_SENSITIVE_LENGTH
    }
    spellings: dict[str, str] = {}
    for label, _ in sorted(label_splits, key=lambda label_split: label_split[1] != "train"):
        key = casefold_name(label)
        spellings.setdefault(label if key in case_sensitive_keys else key, label)
    return list(spellings.values())


def _rename(sample: Sample, renames: dict[str, str]) -> Sample:
    labels = tuple(dict.fromkeys(renames.get(label, label) for label in sample.labels))
    annotation = sample.annotation.rename_classes(renames) if sample.annotation else None
    return replace(sample, labels=labels, annotation=annotation)
