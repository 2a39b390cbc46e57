"""Which image files are masks, and which image each belongs to. Only paths are examined."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from striate.data.listing import JPEG_SUFFIXES, Listing, get_parent, get_stem, get_suffix
from striate.data.parsing.pairing import MASK_AFFIX, get_affixless_key

MIN_SET_FRACTION = 0.05  # of all images; this also bounds the number of sets that are examined
MASK_DIRECTORY = re.compile(r".*(mask|annot|label|ground_?truth|segmentation).*|gt|gtfine")
# Pictures of the masks over their images, as in LabelMe's SegmentationClassVisualization.
_PREVIEW_DIRECTORY = re.compile(r"visuali[sz]|overlay|preview|_viz")
_NAME_SUFFIX = re.compile(r"[_\-. ](\d*[a-z][a-z\d]*)$", re.IGNORECASE)
_NUMBERED_PART = re.compile(r"(.*[_\-.]mask)[_\-]\d+(\.\w+)", re.IGNORECASE)
_SPLIT_WORD = re.compile(r"(train(ing)?|val(id(ation)?)?|test(ing)?)\d*")

type KeyFunction = Callable[[str], str]


class SetName(NamedTuple):
    """What the files of one set of masks or images share, in every split: `("1st_manual", "manual1")`."""

    directory: str
    name_suffix: str


def find_pngs_beside_jpegs(images: Sequence[str]) -> dict[str, str]:
    """Return the JPEG of each PNG whose path differs from it only in the suffix."""
    jpegs_by_base = {path.rpartition(".")[0]: path for path in images if get_suffix(path) in JPEG_SUFFIXES}
    bases = {path: path.rpartition(".")[0] for path in images if get_suffix(path) == ".png"}
    return {path: jpegs_by_base[base] for path, base in bases.items() if base in jpegs_by_base}


def separate_masks(listing: Listing, unnamed_masks: Collection[str]) -> tuple[list[str], list[str], list[str]]:
    """Divide the image files into images, masks and previews of masks. The masks include `unnamed_masks`."""
    mask_name_counts = {
        directory: sum(bool(MASK_DIRECTORY.fullmatch(name)) for name in directory.lower().split("/"))
        for directory in set(map(get_parent, listing.images))
    }
    # A wrapper such as road_segmentation/ holds the images too.
    wrapper_name_count = min(mask_name_counts.values(), default=0)
    images = []
    masks = []
    previews = []
    for path in listing.images:
        is_in_mask_directory = mask_name_counts[get_parent(path)] > wrapper_name_count
        if is_in_mask_directory and _PREVIEW_DIRECTORY.search(get_parent(path).lower()):
            previews.append(path)
        elif is_in_mask_directory or path in unnamed_masks or MASK_AFFIX.search(get_stem(path).lower()):
            masks.append(path)
        else:
            images.append(path)
    return images, masks, previews


def find_mask_parts(masks: Sequence[str], files: Sequence[str]) -> dict[str, list[str]]:
    """Return the `files` that add objects to each of `masks` that has any: `a_mask_1.png` to `a_mask.png`."""
    mask_set = set(masks)
    parts = defaultdict(list)
    for match in filter(None, map(_NUMBERED_PART.fullmatch, dict.fromkeys(files) if masks else ())):
        if match[1] + match[2] in mask_set:
            parts[match[1] + match[2]].append(match[0])
    return dict(parts)


def get_name_suffix(path: str) -> str:
    """Return the last word of a stem that has several, unless it is a number: `1stho` for `01L_1stHO.png`."""
    match = _NAME_SUFFIX.search(get_stem(path))
    return match[1].lower() if match else ""


def group_into_sets(paths: Sequence[str]) -> dict[SetName, list[str]]:
    """Group files by their innermost directory that is not a split, and by their name suffix if that is common."""
    suffixes = list(map(get_name_suffix, paths))
    suffix_counts = Counter(suffixes)
    min_count = max(2, MIN_SET_FRACTION * len(paths))
    directory_names = {directory: _get_set_directory(directory) for directory in set(map(get_parent, paths))}
    sets = defaultdict(list)
    for path, suffix in zip(paths, suffixes):
        sets[SetName(directory_names[get_parent(path)], suffix if suffix_counts[suffix] >= min_count else "")].append(
            path
        )
    return dict(sets)


def choose_pairing_key(images: Sequence[str], masks: Sequence[str], are_masks_chosen: bool) -> KeyFunction:
    """Return the key under which most of `masks` equal one of `images`. The simplest rule wins a tie.

    Masks may add any one suffix to their image's name. If the user chose the masks, they may also replace the image's
    suffix, as in `21_training.tif` and `21_manual1.gif`, or share only the numbers in its name.
    """
    rules: list[tuple[KeyFunction, KeyFunction]] = [(get_affixless_key, get_affixless_key)]
    suffixes = set(map(get_name_suffix, masks))
    if are_masks_chosen or (len(suffixes) == 1 and "" not in suffixes):
        rules.append((get_affixless_key, _get_suffixless_key))
    if are_masks_chosen:
        rules += [(_get_suffixless_key, _get_suffixless_key), (_get_number_key, _get_number_key)]

    def count_pairs(rule: tuple[KeyFunction, KeyFunction]) -> int:
        return len(set(map(rule[0], images)).intersection(map(rule[1], masks)))

    get_image_key, get_mask_key = max(rules, key=count_pairs) if len(rules) > 1 else rules[0]
    mask_set = set(masks)
    return lambda path: get_mask_key(path) if path in mask_set else get_image_key(path)


def _get_set_directory(directory: str) -> str:
    names = (_SPLIT_WORD.sub("", name).strip("_-. ") for name in reversed(directory.lower().split("/")))
    return next(filter(None, names), "")


def _get_suffixless_key(path: str) -> str:
    return get_affixless_key(_NAME_SUFFIX.sub("", get_stem(path)) + get_suffix(path))


def _get_number_key(path: str) -> str:
    return " ".join(re.findall(r"0*(\d+)", get_stem(path))) or path
