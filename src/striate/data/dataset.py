"""The types that every reader produces, and the tasks that a data set can serve."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Final, Literal

from striate.io.image import ImageSource
from striate.structures.annotations import Annotation

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")

TaskName = Literal["classify", "detect", "segment", "instances", "caption", "generate"]
CLASSIFY: Final = "classify"
DETECT: Final = "detect"
SEGMENT: Final = "segment"
INSTANCES: Final = "instances"
CAPTION: Final = "caption"
GENERATE: Final = "generate"


class AnnotationKind(Enum):
    """What a task needs to know about each image."""

    NONE = "none"
    LABELS = "labels"
    BOXES = "boxes"
    INSTANCE_MASKS = "instance_masks"
    SEMANTIC_MASKS = "semantic_masks"
    CAPTIONS = "captions"

    @property
    def is_spatial(self) -> bool:
        """Whether the annotation locates something inside the image."""
        return self in (AnnotationKind.BOXES, AnnotationKind.INSTANCE_MASKS, AnnotationKind.SEMANTIC_MASKS)


# The first task listed for a kind is the one that annotations of that kind select by default.
TASK_ANNOTATION_KINDS: Mapping[TaskName, AnnotationKind] = {
    CLASSIFY: AnnotationKind.LABELS,
    DETECT: AnnotationKind.BOXES,
    SEGMENT: AnnotationKind.SEMANTIC_MASKS,
    INSTANCES: AnnotationKind.INSTANCE_MASKS,
    CAPTION: AnnotationKind.CAPTIONS,
    GENERATE: AnnotationKind.NONE,
}


def get_default_task(kind: AnnotationKind) -> TaskName:
    """Return the task that annotations of `kind` select when the user names none."""
    return next(task for task, task_kind in TASK_ANNOTATION_KINDS.items() if task_kind is kind)


@dataclass(frozen=True, slots=True)
class Sample:
    """One image and what is known about it.

    Attributes:
        name: The path inside the data directory, for display. Never absolute.
        source: The file, encoded bytes, array or PIL image to decode.
        labels: The image's classes. With an `annotation`, the classes that appear in it.
        split: The split that the data set assigns.
        group: A patient, batch or video whose images must stay on one side of every split.
        annotation: Objects, a semantic mask or captions.
        reference: The table cell or the path by which the user referred to the image. It may be absolute.
    """

    name: str
    source: ImageSource
    labels: tuple[str, ...]
    split: Split = "train"
    group: str | None = None
    annotation: Annotation | None = None
    reference: str | None = field(default=None, compare=False)

    @property
    def image_level_labels(self) -> tuple[str, ...]:
        """The labels that duplicates must share. Empty with an annotation: a crop may change which objects show."""
        return () if self.annotation else self.labels


@dataclass(frozen=True)
class Problem:
    """One finding about some files. `kind` is a stable key of `check --json`, and `message` is display text."""

    kind: str
    paths: tuple[str, ...]
    message: str


def make_problems(kind: str, paths: Iterable[str], message: str) -> tuple[Problem, ...]:
    """Return a tuple of one `Problem`, or an empty tuple if `paths` is empty."""
    path_tuple = tuple(paths)
    return (Problem(kind, path_tuple, message),) if path_tuple else ()


@dataclass(frozen=True)
class GroupRule:
    """The `group` option, as the table column or the pattern that it turned out to be. Empty if it was not text."""

    column: str | None = None
    pattern: str | None = None


@dataclass(frozen=True)
class Dataset:
    """Samples for one task, and an account of how they were read.

    Attributes:
        samples: In the natural order of their paths, or in the order given.
        task: The task that the samples' labels or annotations serve.
        format_name: Display text, such as "class folders". It is `layout` in `check --json`.
        is_multilabel: Whether an image may have any number of labels.
        problems: Files that were skipped or repaired.
        notes: Sentences that state the choices made in reading.
        name: The name of the data directory.
        root: The data directory, or None for in-memory data.
        class_order: The classes in the order that the annotations declare, if they declare one.
        has_fixed_class_ids: Whether the annotations fix the class numbering, so that a model must keep the classes
            that have no objects.
        annotation_files: The files that `format_name` describes. Empty if the labels are not from files.
        has_predicted_labels: Whether the annotations are a model's saved predictions.
        group_rule: How the user asked for the groups to be found.
    """

    samples: Sequence[Sample]
    task: TaskName = CLASSIFY
    format_name: str = "images"
    is_multilabel: bool = False
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    name: str = "images"
    root: Path | None = None
    class_order: tuple[str, ...] = ()
    has_fixed_class_ids: bool = False
    annotation_files: Sequence[str] = ()
    has_predicted_labels: bool = False
    group_rule: GroupRule = GroupRule()

    @property
    def annotation_kind(self) -> AnnotationKind:
        """The kind of annotation that `task` needs."""
        return TASK_ANNOTATION_KINDS[self.task]

    @property
    def split_sizes(self) -> dict[str, int]:
        """The number of samples in each non-empty split, in the order of `SPLITS`."""
        counts = Counter(sample.split for sample in self.samples)
        return {split: counts[split] for split in SPLITS if counts[split]}
