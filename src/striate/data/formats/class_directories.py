"""One directory per class, with or without split directories, inside any wrapper directories."""

import filecmp
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from striate.data.dataset import AnnotationKind, Sample, Split, make_problems
from striate.data.listing import Listing, get_parent, get_stem
from striate.data.names import casefold_name, normalize_name, parse_split_name
from striate.data.parsing.collector import describe_directory_splits
from striate.data.parsing.pairing import MASK_AFFIX, get_affixless_key
from striate.data.parsing.split_lists import SplitLists, apply_split_lists, read_split_lists
from striate.data.request import FormatMatch, ParseResult, ReadRequest, sample_evenly
from striate.errors import DatasetError, format_argument

ANNOTATION_KINDS = (AnnotationKind.LABELS, AnnotationKind.NONE)
# A directory beside the splits with one of these in its name holds images to predict on, and is not a class.
_UNLABELED_WORDS = ("pred", "unlabel", "single", "infer", "sample")
_MASK_DIRECTORY_NAMES = ("mask", "masks")
_COMPARED_COPY_COUNT = 8


class _Image(NamedTuple):
    path: str
    directories: tuple[str, ...]  # the components of `path` whose role is still undecided


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match any images, unless the options name a label file or column.

    The match claims no file, so `validation.unused_files` rejects it if other files describe the images.
    """
    if not request.listing.images or request.labels_path or (request.label_column and not request.ignores_tables):
        return None
    listing = request.listing
    split_lists = SplitLists({}, []) if request.ignores_tables else read_split_lists(listing, listing.images)

    def parse_directories(kind: AnnotationKind) -> ParseResult:
        return apply_split_lists(_drop_masks(_parse_directories(listing)), split_lists)

    return FormatMatch("class folders", (), ANNOTATION_KINDS, parse_directories, split_files=split_lists.files)


def _drop_masks(result: ParseResult) -> ParseResult:
    """Leave out `masks/a.png` and `a_mask.png` where their class also has the image `a`."""
    masks = {sample.name for sample in result.samples if _is_named_as_mask(sample)}
    if not masks:
        return result
    image_keys = {
        (sample.labels, get_affixless_key(sample.name)) for sample in result.samples if sample.name not in masks
    }
    paired_masks = {
        sample.name: None
        for sample in result.samples
        if sample.name in masks and (sample.labels, get_affixless_key(sample.name)) in image_keys
    }
    return replace(
        result,
        samples=[sample for sample in result.samples if sample.name not in paired_masks],
        accounted_files={*result.accounted_files, *paired_masks},
        problems=(*result.problems, *make_problems("unused_mask", paired_masks, "masks of other images, not used")),
    )


def _is_named_as_mask(sample: Sample) -> bool:
    if get_parent(sample.name).rpartition("/")[2].lower() in _MASK_DIRECTORY_NAMES:
        return True
    stem = get_stem(sample.name).lower()
    return stem.endswith("mask") and bool(MASK_AFFIX.search(stem))


def _is_nested_copy(listing: Listing, wrapper: str, name: str, images: list[_Image]) -> bool:
    """Return whether most images of the directory `name` repeat the directories beside it, as after unzipping twice."""
    if parse_split_name(name) or not all(image.directories for image in images):
        return False
    prefix = f"{wrapper}/" if wrapper else ""
    pairs = [(image.path, prefix + image.path.removeprefix(f"{prefix}{name}/")) for image in images]
    pairs = [(copy, original) for copy, original in pairs if original in listing.image_set]
    try:
        return 2 * len(pairs) > len(images) and all(
            filecmp.cmp(listing.root / copy, listing.root / original, shallow=False)
            for copy, original in sample_evenly(pairs, _COMPARED_COPY_COUNT)
        )
    except OSError:
        return False


def _parse_directories(listing: Listing) -> ParseResult:
    images, wrapper = _strip_wrappers([_Image(path, tuple(path.split("/")[:-1])) for path in listing.images])
    directories = _group_by_directory(images)
    notes = [f"Looked inside {wrapper}/."] if wrapper else []
    copy_names = [name for name in directories if _is_nested_copy(listing, wrapper, name, directories[name])]
    copies = [image.path for name in copy_names for image in directories.pop(name)]
    samples: list[Sample] = []

    def add_samples(class_images: list[_Image], class_name: str, split: Split) -> None:
        labels = (normalize_name(class_name),)
        samples.extend(Sample(image.path, listing.root / image.path, labels, split) for image in class_images)

    splits = _find_split_directories(directories, listing)
    if not directories:
        add_samples(images, listing.root.resolve().name, "train")
    elif splits:
        notes.append(describe_directory_splits(splits.items()))
        known_classes: set[str] = set()
        for name in sorted(splits, key=lambda name: splits[name] != "train"):
            split_images, _ = _strip_wrappers(directories[name], known_classes)
            classes = _group_by_directory(split_images)
            known_classes.update(map(casefold_name, classes))
            for class_name, class_images in classes.items():
                add_samples(class_images, class_name, splits[name])
            if not classes:
                notes.append(f"{name}/ has no class directories, so its images are not used.")
    elif _has_splits_inside_classes(directories):
        notes.append("Splits are the directories inside each class.")
        for class_name, class_images in directories.items():
            for name, split_images in _group_by_directory(class_images).items():
                add_samples(split_images, class_name, parse_split_name(name) or "train")
    else:
        for class_name, class_images in directories.items():
            add_samples(class_images, class_name, "train")
    problems = make_problems("nested_copy", copies, "images in a nested copy of the data set, not used")
    return ParseResult(samples, copies, problems, tuple(notes))


def _group_by_directory(images: list[_Image]) -> dict[str, list[_Image]]:
    """Group images by their outermost undecided directory, which is then decided. Images without one are dropped."""
    groups = defaultdict(list)
    for path, directories in images:
        if directories:
            groups[directories[0]].append(_Image(path, directories[1:]))
    return dict(groups)


def _strip_wrappers(images: list[_Image], known_classes: Collection[str] = ()) -> tuple[list[_Image], str]:
    """Descend into a directory while it is the only one and most of its images are in subdirectories.

    Returns:
        The images inside the innermost wrapper, and the path of the wrappers.
    """
    wrappers: list[str] = []
    while True:
        directories = _group_by_directory(images)
        if len(directories) != 1:
            break
        ((name, inner_images),) = directories.items()
        is_mostly_nested = 2 * sum(bool(image.directories) for image in inner_images) > len(inner_images)
        is_outside_splits = len(images[0].directories) == images[0].path.count("/") - len(wrappers)
        is_only_split = parse_split_name(name) and not any(map(parse_split_name, _group_by_directory(inner_images)))
        if not is_mostly_nested or casefold_name(name) in known_classes or (is_only_split and is_outside_splits):
            break
        images = inner_images
        wrappers.append(name)
    return images, "/".join(wrappers)


def _find_split_directories(directories: dict[str, list[_Image]], listing: Listing) -> dict[str, Split]:
    """Return the directories that are splits. A class may also be named `train` or `blood_test`."""
    splits = {name: split for name in directories if (split := parse_split_name(name))}
    if not splits:
        return {}
    subdirectories = {
        name: set(map(casefold_name, _group_by_directory(images))) for name, images in directories.items()
    }
    classes_in_splits = set().union(*(subdirectories[name] for name in splits))
    distinct_split_count = len(set(splits.values()))
    if not classes_in_splits:
        if len(directories) == len(splits) == distinct_split_count:
            raise DatasetError(
                f"{listing.root}: {', '.join(splits)} hold images but no class directories, and no label table was "
                f"found. Put the images in one directory per class, or pass {format_argument('labels', 'FILE')}."
            )
        return {}
    possible_classes = [
        name
        for name in directories
        if name not in splits
        and not subdirectories[name] & classes_in_splits
        and not any(word in name.lower() for word in _UNLABELED_WORDS)
    ]
    if distinct_split_count > 1 or not possible_classes:
        return splits
    split_name = next(iter(splits))
    raise DatasetError(
        f"{listing.root}: {split_name}/ could be a split or a class beside {possible_classes[0]}/. If it is a split, "
        f"give {listing.root / split_name} as the data. If it is a class, rename it or remove its subdirectories."
    )


def _has_splits_inside_classes(directories: dict[str, list[_Image]]) -> bool:
    names = {image.directories[0] if image.directories else "" for images in directories.values() for image in images}
    splits = set(map(parse_split_name, names))
    return None not in splits and len(splits) > 1
