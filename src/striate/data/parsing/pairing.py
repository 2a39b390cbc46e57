"""Which image an annotation file belongs to, and which split a path is in."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from striate.data.dataset import Split
from striate.data.listing import Listing, get_parent, get_stem
from striate.data.names import casefold_name, list_original_names, parse_split_name
from striate.data.request import ReadRequest
from striate.errors import DatasetError, format_argument

# Words in a directory's name that give the type of its files, as opposed to the subset that they belong to.
_FILE_TYPE_WORD = re.compile(
    r"[_\-. ]?((jpeg|png)?images?|imgs?|photos?|labels?|annot(ation)?s?|anns?|masks?|captions?|texts?|xmls?|jsons?)"
    r"(?![a-z])"
)
MASK_AFFIX = re.compile(r"[_\-.](mask|seg|segmentation|label|gt)$|^(mask|label|gt)[_\-]")
_IMAGE_AFFIX = re.compile(r"[_\-.](image|img|sat)$|^(image|img)[_\-]")
# Up to this many images of one name are compared with each annotation file directly.
_MAX_UNINDEXED_CANDIDATES = 16


@functools.lru_cache(4096)
def _get_directory_subset(directory: str) -> tuple[str, ...]:
    words = (_FILE_TYPE_WORD.sub("", name).strip("_-. ") for name in casefold_name(directory).split("/"))
    return tuple(parse_split_name(word) or word for word in words if word)


def get_subset(path: str) -> tuple[str, ...]:
    """Return the directories of `path` without file type words: `("train",)` for `images/train2017/a.jpg`."""
    return _get_directory_subset(get_parent(path))


def get_path_split(path: str) -> Split | None:
    """Return the split that the innermost directory of `path` with a split name denotes."""
    return next(filter(None, map(parse_split_name, reversed(get_subset(path)))), None)


def get_file_split(path: str) -> Split | None:
    """Return the split in a file's own name, as in `instances_val2017.json`, else in its directories."""
    return parse_split_name(get_stem(path)) or get_path_split(path)


def get_stem_key(path: str) -> str:
    """Return the case-folded stem of `path`."""
    return casefold_name(get_stem(path))


def get_affixless_key(path: str) -> str:
    """Return the case-folded stem without affixes such as `_mask`, `gt_` or `_image`."""
    return _IMAGE_AFFIX.sub("", MASK_AFFIX.sub("", get_stem_key(path)))


def find_sidecar_files(listing: Listing, files: Iterable[str]) -> list[str]:
    """Return the `files` that are named after an image: `a.txt` or `a.jpg.txt` for `a.jpg`."""
    stems = listing.image_stems
    return [path for path in files if any(get_stem(name).lower() in stems for name in _iterate_image_names(path))]


def _iterate_image_names(file: str) -> Iterator[str]:
    """Yield the names whose stem the image of an annotation file may have, most likely first."""
    yield file
    # Some tools name the file for a.jpg `a.jpg.xml`.
    yield get_stem(file)
    yield from list_original_names(file)


def find_image_beside(listing: Listing, reference: str, file: str) -> str | None:
    """Return the image whose path relative to the directory of `file` is exactly `reference`, if there is one."""
    path = posixpath.normpath(posixpath.join(get_parent(file), reference))
    return path if path in listing.image_set else None


def find_referenced_image(request: ReadRequest, reference: str, file: str, split: Split | None) -> str | None:
    """Return the image that `reference` in the annotation `file` denotes, or None if it is missing.

    Raises:
        DatasetError: If two images fit equally.
    """
    image = find_image_beside(request.listing, reference, file)
    if image:
        return image
    candidates = request.file_index.find_paths(reference)
    if len(candidates) == 1 and not get_path_split(candidates[0]):
        return candidates[0]
    return choose_nearest_image(candidates, file, split)


def choose_nearest_image(candidates: Sequence[str], file: str, split: Split | None = None) -> str | None:
    """Among images of one name, return the one whose subset is most like that of the annotation `file`.

    Returns:
        None if every candidate is in another split than `split`, which defaults to that of `file`.

    Raises:
        DatasetError: If two candidates are equally near.
    """
    split = split or get_path_split(file)
    subset = set(get_subset(file))
    ranking = sorted(
        (len(subset ^ set(get_subset(path))), path)
        for path in candidates
        if split is None or get_path_split(path) in (split, None)
    )
    if len(ranking) > 1 and ranking[0][0] == ranking[1][0]:
        raise DatasetError(f"{file} could belong to {ranking[0][1]} or {ranking[1][1]}. Rename or remove one of them.")
    return ranking[0][1] if ranking else None


class _CandidateIndex:
    """Images of one name, indexed by the words of their subsets, so that a lookup does not visit them all."""

    def __init__(self, images: list[str]) -> None:
        self._images = images
        self._images_by_word = defaultdict(list)
        for image in images if len(images) > _MAX_UNINDEXED_CANDIDATES else ():
            for word in set(get_subset(image)):
                self._images_by_word[word].append(image)

    def find_nearest_image(self, file: str) -> str | None:
        """Apply `choose_nearest_image` to the images that share the rarest words of the subset of `file`."""
        image_lists = [self._images_by_word[word] for word in get_subset(file) if word in self._images_by_word]
        if not image_lists:
            return choose_nearest_image(self._images, file)
        min_count = min(map(len, image_lists))
        candidates = {image for images in image_lists if len(images) == min_count for image in images}
        return choose_nearest_image(list(candidates), file)


def pair_files(
    images: Iterable[str], files: Iterable[str], get_key: Callable[[str], str] = get_stem_key
) -> tuple[dict[str, str], list[str]]:
    """Pair annotation files with the images that have the same key, preferring an image in the same subset.

    Returns:
        The file of each paired image, and the files that have no image.

    Raises:
        DatasetError: If an image has two files, or a file fits two images equally.
    """
    images_by_key = defaultdict(list)
    images_by_key_and_subset = defaultdict(list)
    images_by_name_and_subset = defaultdict(list)
    for image in images:
        key = get_key(image)
        images_by_name_and_subset[casefold_name(image.rpartition("/")[2]), get_subset(image)].append(image)
        images_by_key[key].append(image)
        images_by_key_and_subset[key, get_subset(image)].append(image)

    files_by_image: dict[str, str] = {}
    remaining_files = []
    for file in files:
        candidates = images_by_key_and_subset.get((get_key(file), get_subset(file)))
        # `a.png.txt` belongs to a.png, and not to a.jpg.
        candidates = candidates or images_by_name_and_subset.get((get_stem_key(file), get_subset(file)))
        if candidates:
            claim_image(files_by_image, choose_nearest_image(candidates, file) or candidates[0], file)
        else:
            remaining_files.append(file)

    images_paired_in_subset = set(files_by_image)

    @functools.cache
    def index_unpaired_images(key: str) -> _CandidateIndex:
        return _CandidateIndex([image for image in images_by_key[key] if image not in images_paired_in_subset])

    orphan_files = []
    for file in remaining_files:
        image_key = next(filter(images_by_key.__contains__, map(get_key, _iterate_image_names(file))), None)
        nearest_image = None if image_key is None else index_unpaired_images(image_key).find_nearest_image(file)
        if nearest_image:
            claim_image(files_by_image, nearest_image, file)
        else:
            orphan_files.append(file)
    return files_by_image, orphan_files


def claim_image(files_by_image: dict[str, str], image: str, file: str) -> None:
    """Record that `file` annotates `image`. Raises `DatasetError` if another file already does."""
    if files_by_image.setdefault(image, file) != file:
        raise DatasetError(
            f"{image} is annotated in both {files_by_image[image]} and {file}. "
            f"Move one of them out, or pass {format_argument('labels', 'PATH')} to read only that file or directory, "
            "without the annotations of other splits."
        )
