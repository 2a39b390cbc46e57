"""Collecting the annotations of image files, and turning them into samples with splits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from striate.data.dataset import Problem, Sample, Split, make_problems
from striate.data.fault_limits import is_excessive
from striate.data.listing import Listing, get_parent, natural_sort_key
from striate.data.names import normalize_name
from striate.data.parsing.pairing import get_path_split
from striate.data.parsing.split_lists import UNLISTED_MESSAGE, apply_split_lists, read_split_lists
from striate.data.request import ParseResult
from striate.errors import DatasetError
from striate.structures.annotations import Annotation, Captions

MAX_DIRECTORIES_IN_NOTE = 6
UNREADABLE = "unreadable"


@dataclass
class AnnotationCollector:
    """What an annotation reader has parsed so far. The dictionaries are keyed by image path.

    Attributes:
        listing: The data directory.
        annotations: The annotation of each usable image, or None if it has only image-level labels.
        labels: The classes that appear in each annotation.
        splits: The splits that the annotation files state.
        skipped_images: Why each unusable image is skipped.
        unlisted_images: The annotated images that were not parsed because no split includes them.
        used_files: The annotation files and masks that were read.
        class_order: The classes, if the annotations declare their order.
        has_fixed_class_ids: See `Dataset`.
        problems: Findings other than skipped images.
        notes: Sentences that state the choices made in reading.
    """

    listing: Listing
    annotations: dict[str, Annotation | None] = field(default_factory=dict)
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    splits: dict[str, Split] = field(default_factory=dict)
    skipped_images: dict[str, Problem] = field(default_factory=dict)
    unlisted_images: list[str] = field(default_factory=list)
    used_files: set[str] = field(default_factory=set)
    class_order: Sequence[str] = ()
    has_fixed_class_ids: bool = False
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def add_annotation(self, image: str, annotation: Annotation | None, labels: Iterable[str] = ()) -> None:
        """Record the annotation of `image`, and the classes that appear in it."""
        self.annotations[image] = annotation
        self.labels[image] = tuple(sorted(set(labels)))

    def add_captions(self, image: str, sentences: Iterable[str]) -> None:
        """Record the non-blank `sentences` of `image`. With none, the image stays unlabeled."""
        captions = make_captions(sentences)
        if captions:
            self.add_annotation(image, captions)

    def skip_image(self, image: str, kind: str, reason: object) -> None:
        """Leave `image` out. Paths in the `reason` become relative, since it is stored in models and reports."""
        root_prefix = str(self.listing.root / "_")[:-1]
        self.skipped_images[image] = Problem(kind, (image,), str(reason).replace(root_prefix, "", 1))

    def add_problem(self, kind: str, paths: Iterable[str], message: str) -> None:
        """Record a problem, unless `paths` is empty."""
        self.problems += make_problems(kind, paths, message)

    def get_present_classes(self) -> list[str]:
        """Return the classes that appear in any annotation, in natural order."""
        return sorted({name for labels in self.labels.values() for name in labels}, key=natural_sort_key)

    def build_result(self, split_list_directory: str = "main") -> ParseResult:
        """Assign the splits and build the samples.

        An image's split comes from a list file, else from its annotation file, else from its directory.

        Args:
            split_list_directory: The directory of Pascal VOC's ImageSets whose lists apply.

        Raises:
            DatasetError: If an excessive fraction of the annotations cannot be used.
        """
        self._validate_fault_count()
        images = [*self.annotations, *self.skipped_images]
        split_lists = read_split_lists(self.listing, images, split_list_directory)
        samples = [self._build_sample(image) for image in self.listing.images if image in self.annotations]
        unlisted = make_problems("unlisted", self.unlisted_images, UNLISTED_MESSAGE)
        result = ParseResult(
            samples,
            accounted_files={*images, *self.unlisted_images, *self.used_files},
            problems=(*self.skipped_images.values(), *self.problems, *unlisted),
            notes=(*self.notes, *([] if split_lists.files else _describe_splits(samples))),
            class_order=tuple(self.class_order),
            has_fixed_class_ids=self.has_fixed_class_ids,
        )
        return apply_split_lists(result, split_lists)

    def _build_sample(self, image: str) -> Sample:
        split = self.splits.get(image) or get_path_split(image) or "train"
        return Sample(image, self.listing.root / image, self.labels[image], split, annotation=self.annotations[image])

    def _validate_fault_count(self) -> None:
        faults = [problem for problem in self.skipped_images.values() if problem.kind != UNREADABLE]
        total_count = len(self.annotations) + len(faults)
        if is_excessive(len(faults), total_count):
            raise DatasetError(
                f"{len(faults):,} of {total_count:,} annotations cannot be used. "
                f"{faults[0].paths[0]}: {faults[0].message}"
            )


def make_captions(sentences: Iterable[str]) -> Captions | None:
    """Return the non-blank `sentences` with their whitespace collapsed, or None if there are none."""
    normalized = (" ".join(normalize_name(sentence).split()) for sentence in sentences)
    non_blank = tuple(filter(None, normalized))
    return Captions(non_blank) if non_blank else None


def describe_directory_splits(splits: Iterable[tuple[str, Split]]) -> str:
    """Return the note that states the split of each directory."""
    return "Splits: " + ", ".join(f"{directory}/ is {split}" for directory, split in splits) + "."


def _describe_splits(samples: Sequence[Sample]) -> list[str]:
    directory_splits = dict.fromkeys((get_parent(sample.name), sample.split) for sample in samples)
    if 1 < len(directory_splits) <= MAX_DIRECTORIES_IN_NOTE:
        return [describe_directory_splits(directory_splits)]
    return []
