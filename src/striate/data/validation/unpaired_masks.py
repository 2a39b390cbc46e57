"""Rejecting a reading that takes masks for a class, or leaves a second set of masks unused."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from striate.data.dataset import Sample
from striate.data.listing import JPEG_SUFFIXES, Listing, get_parent, get_stem, get_suffix
from striate.data.parsing.mask_files import MIN_SET_FRACTION, get_name_suffix, group_into_sets
from striate.data.parsing.mask_statistics import FLATNESS_SAMPLE_COUNT, are_all_flat, read_flat_values
from striate.data.parsing.pairing import get_affixless_key
from striate.data.request import sample_evenly
from striate.errors import DatasetError, ImageError, format_argument
from striate.io.decode import read_image_header

MAX_CLASS_ID = 63  # a lossless image with only such values looks black, so it is no photo or drawing
MAX_NAMED_CHOICES = 4
_MASK_WORD = re.compile(r"mask|annot|label|truth|segment|manual|trimap|(?<![a-z])(gt|seg|ann)(fine|coarse|s)?(?![a-z])")


def validate_classes_are_not_masks(listing: Listing, samples: Sequence[Sample]) -> None:
    """Raise `DatasetError` if a class, or the images that share a name suffix, look like masks of the other images."""
    class_names = {sample.name: sample.labels[0] for sample in samples}
    images = list(class_names)
    for get_group in (class_names.__getitem__, get_name_suffix):
        groups = _group_images(images, get_group)
        mask_sets = [
            members
            for group_name, members in groups.items()
            if len(members) >= MIN_SET_FRACTION * len(images)
            and _are_masks(listing, group_name, members, _list_other_images(groups, group_name))
        ]
        if mask_sets:
            example = mask_sets[0][0]
            raise DatasetError(
                f"{listing.root}: images such as {example} look like masks, but would be classified as "
                f"{class_names[example]!r}. To use them as masks, pass {_format_choices(listing, mask_sets)}; each "
                "must be named after its image. To take the classes from the directories, pass "
                f"{format_argument('labels', 'folders')}."
            )


def validate_no_other_masks(
    listing: Listing, mask_by_image: Mapping[str, str], images: Sequence[str], orphan_masks: Sequence[str]
) -> None:
    """Raise `DatasetError` if unpaired files look like another set of masks for the paired images.

    Args:
        listing: The data directory.
        mask_by_image: The pairs.
        images: All files that are not named as masks.
        orphan_masks: The files that are named as masks, but were not paired.
    """
    paired_images = list(mask_by_image)
    paired_masks = list(mask_by_image.values())
    candidates = [path for path in images if path not in mask_by_image]
    candidates += _select_foreign_masks(orphan_masks, paired_masks)
    other_sets = [
        members
        for name, members in group_into_sets(candidates).items()
        if len(members) >= MIN_SET_FRACTION * len(paired_images)
        and _find_counterparts(members, paired_images)
        and _are_masks(listing, " ".join(name), members, paired_images)
    ]
    if other_sets:
        raise DatasetError(
            f"{listing.root} holds a second set of masks, such as {other_sets[0][0]} beside {paired_masks[0]}. "
            f"Choose one with {_format_choices(listing, [*other_sets, paired_masks])}."
        )


def _select_foreign_masks(orphan_masks: Sequence[str], paired_masks: Sequence[str]) -> list[str]:
    """Leave out the orphans that belong to the paired set, and merely lack their image."""
    if not orphan_masks:
        return []
    suffixes = set(map(get_name_suffix, paired_masks))
    directories = set(map(get_parent, paired_masks))
    keys = set(map(get_affixless_key, paired_masks))
    return [
        path
        for path in orphan_masks
        if get_name_suffix(path) not in suffixes
        or (get_parent(path) not in directories and get_affixless_key(path) in keys)
    ]


def _format_choices(listing: Listing, mask_sets: Sequence[Sequence[str]]) -> str:
    """Name each set by its directory if it has that to itself, and otherwise by one of its files."""
    choices = []
    names_file = False
    for members in mask_sets[:MAX_NAMED_CHOICES]:
        directory = posixpath.commonpath(map(get_parent, members))
        has_own_directory = sum(path.startswith(f"{directory}/") for path in listing.images) == len(members)
        choices.append(format_argument("labels", directory if has_own_directory else members[0]))
        names_file |= not has_own_directory
    return " or ".join(choices) + (" (one mask selects all that are named like it)" if names_file else "")


def _group_images(images: Iterable[str], get_group: Callable[[str], str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for image in images:
        groups[get_group(image)].append(image)
    return groups


def _list_other_images(groups: Mapping[str, Sequence[str]], group_name: str) -> list[str]:
    return [image for name, members in groups.items() if name != group_name for image in members]


def _are_masks(listing: Listing, group_name: str, members: Sequence[str], other_images: Sequence[str]) -> bool:
    """Flatness alone also fits drawings and charts, so the group's name, values or sizes must confirm it."""
    if not other_images:
        return False
    sampled_members = sample_evenly(members, FLATNESS_SAMPLE_COUNT)
    values: set[int] = set()
    has_regions = False
    for image in sampled_members:
        image_values = read_flat_values(listing.root / image)
        if image_values is None:
            return False
        values.update(image_values)
        has_regions |= len(image_values) > 1
    if not has_regions or are_all_flat(listing.root, other_images):
        return False
    is_lossy = get_suffix(sampled_members[0]) in JPEG_SUFFIXES
    if _MASK_WORD.search(group_name.lower()) or (not is_lossy and max(values) <= MAX_CLASS_ID):
        return True
    return _have_counterparts_of_equal_size(listing, members, other_images)


def _have_counterparts_of_equal_size(listing: Listing, masks: Sequence[str], images: Sequence[str]) -> bool:
    counterparts = sample_evenly(_find_counterparts(masks, images), FLATNESS_SAMPLE_COUNT)
    try:
        return bool(counterparts) and all(
            read_image_header(listing.root / mask)[0] == read_image_header(listing.root / image)[0]
            for mask, image in counterparts
        )
    except ImageError:
        return False


def _find_counterparts(masks: Sequence[str], images: Sequence[str]) -> list[tuple[str, str]]:
    """Pair masks and images by the first number in their names, else by stem. Empty unless most masks are paired."""
    images_by_key = {_get_loose_key(image): image for image in images}
    pairs = [(mask, images_by_key[key]) for mask in masks if (key := _get_loose_key(mask)) in images_by_key]
    return pairs if 2 * len(pairs) > len(masks) else []


def _get_loose_key(path: str) -> str:
    stem = get_stem(path).lower()
    number = re.search(r"\d+", stem)
    return number[0] if number else re.split(r"[_\-.]", stem)[0]
