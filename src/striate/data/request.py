"""What a format reader receives, and what it returns."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from striate.data.dataset import AnnotationKind, Problem, Sample
from striate.data.file_index import FileIndex
from striate.data.listing import Listing, get_stem, get_suffix
from striate.data.text import read_excerpt
from striate.structures.mask_encoding import MaskEncoding

MAX_SAMPLED_FILES = 40  # of a format with one file per image
MAX_EXAMINED_FILES = 200  # of a format whose files each describe many images


@dataclass(frozen=True)
class ReadRequest:
    """A data directory and the user's options.

    Attributes:
        listing: The files of the data directory.
        kind: The annotation kind that the user's options require, or None to infer it. An explicit kind lets readers
            accept weaker evidence, and turns off the checks that guard an inferred one.
        labels_path: The file or directory to which `labels=` restricts the annotations.
        config_path: The YAML file that was given as the data.
        ignores_tables: Whether `labels="folders"` was given.
        ignores_labels: Whether `labels="none"` was given.
        label_column: The header of a table's label column.
        group: The header of a table's group column. It may also be a pattern, which readers do not apply.
        ignore: Class names or mask values to leave out.
        mask_encoding: How a model's training masks were read.
    """

    listing: Listing
    kind: AnnotationKind | None = None
    labels_path: Path | None = None
    config_path: Path | None = None
    ignores_tables: bool = False
    ignores_labels: bool = False
    label_column: str | None = None
    group: str | None = None
    ignore: Sequence[str] = ()
    mask_encoding: MaskEncoding | None = None
    _excerpts: dict[str, bytes] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def file_index(self) -> FileIndex:
        """The index of all images. It is built on first use."""
        return FileIndex(self.listing.images)

    @cached_property
    def is_file_chosen(self) -> bool:
        """Whether the user named one annotation file."""
        return bool(self.labels_path and not self.labels_path.is_dir())

    @cached_property
    def candidate_files(self) -> list[str]:
        """The non-image files that may hold annotations: all of them, or those that `labels_path` selects."""
        if self.labels_path and self.labels_path.is_file():
            return [self.listing.get_relative_path(self.labels_path)]
        return self.filter_selected(self.listing.other_files)

    def filter_selected(self, paths: list[str]) -> list[str]:
        """Return the `paths` that lie inside `labels_path`, or all of them without one."""
        scope = self.listing.get_relative_path(self.labels_path) if self.labels_path else "."
        return paths if scope == "." else [path for path in paths if f"{path}/".startswith(f"{scope}/")]

    def find_candidates(self, *suffixes: str) -> list[str]:
        """Return the `candidate_files` that have one of the lowercase `suffixes`."""
        return [path for path in self.candidate_files if get_suffix(path) in suffixes]

    def find_index_files(self, signature: re.Pattern[bytes] | None, *suffixes: str) -> list[str]:
        """Return the candidates that are not named after an image, and whose excerpts contain `signature`.

        At most `MAX_EXAMINED_FILES` are examined, unless some of those match.
        """
        files = [
            path for path in self.find_candidates(*suffixes) if get_stem(path).lower() not in self.listing.image_stems
        ]
        if signature is None:
            return files
        examined_files = sorted(files, key=lambda path: path.count("/"))[:MAX_EXAMINED_FILES]
        if not any(signature.search(self.read_excerpt(path)) for path in examined_files):
            return []
        return [path for path in files if signature.search(self.read_excerpt(path))]

    def read_excerpt(self, path: str) -> bytes:
        """Return `text.read_excerpt` of a file. Each file is read once, however many readers examine it."""
        if path not in self._excerpts:
            self._excerpts[path] = read_excerpt(self.listing.root / path)
        return self._excerpts[path]

    def sample_excerpts(self, paths: Sequence[str]) -> list[bytes]:
        """Return the excerpts of at most `MAX_SAMPLED_FILES` evenly spaced files."""
        return [self.read_excerpt(path) for path in sample_evenly(paths, MAX_SAMPLED_FILES)]


@dataclass(frozen=True)
class ParseResult:
    """The samples that a reader produced, and the files that it accounts for.

    Any image that is neither a sample nor in `accounted_files` is reported as unlabeled, and any other file as unused.

    Attributes:
        samples: Their sources may be paths or, for images embedded in another file, arrays or encoded bytes.
        accounted_files: The annotation files and masks that were read, and the images that `problems` explains.
        problems: Files that were skipped or repaired.
        notes: Sentences that state the choices made in reading.
        class_order: See `Dataset`.
        has_fixed_class_ids: See `Dataset`.
    """

    samples: Sequence[Sample]
    accounted_files: Collection[str] = ()
    problems: tuple[Problem, ...] = ()
    notes: tuple[str, ...] = ()
    class_order: tuple[str, ...] = ()
    has_fixed_class_ids: bool = False


@dataclass(frozen=True)
class FormatMatch:
    """A reader's finding that the directory holds its format.

    Attributes:
        format_name: Display text.
        files: The files in this format. Empty if the labels come from the paths of the images alone.
        kinds: The annotation kinds that these files can serve. The first is the default.
        parse: Reads the files as one of `kinds`.
        holds_predictions: Whether the files' content shows that a model wrote them.
        ambiguity: If the default kind is only a guess, a phrase that says why. The user must then name the task.
        split_files: The lists that assign splits to images whose labels come from their paths.
        is_tentative: Whether the evidence is so weak that annotation files of any lower rank take precedence.
    """

    format_name: str
    files: Sequence[str]
    kinds: tuple[AnnotationKind, ...]
    parse: Callable[[AnnotationKind], ParseResult]
    holds_predictions: bool = field(default=False, kw_only=True)
    ambiguity: str | None = None
    split_files: Sequence[str] = ()
    is_tentative: bool = False


def sample_evenly[Item](items: Sequence[Item], max_count: int) -> Sequence[Item]:
    """Return at most `max_count` evenly spaced items, starting with the first."""
    return items[:: len(items) // max_count + 1]
