"""Text files that list the images of a split, such as ImageSets/Main/train.txt."""

from collections.abc import Sequence

from striate.data.dataset import Split
from striate.data.file_index import FileIndex
from striate.data.listing import Listing, get_stem, get_suffix
from striate.data.names import parse_split_name
from striate.data.text import read_lines, report_parse_errors

# Later lists override earlier ones, so that an image that is listed for training is never scored.
_LIST_ORDER = ("test", "trainval", "val", "train")


def read_split_lists(
    listing: Listing, images: Sequence[str], preferred_directory: str
) -> tuple[dict[str, Split], list[str]]:
    """Read the lists that are named after a split, and of whose lines at least half name one of `images`.

    Args:
        listing: The data directory.
        images: The images that the lists may name.
        preferred_directory: A lowercase directory name. If any list lies in it, the other lists are ignored, because
            Pascal VOC keeps one set of lists per challenge.

    Returns:
        The split of each listed image, and the lists that were used.
    """
    list_files = [path for path in listing.other_files if get_suffix(path) in (".txt", ".lst") and get_list_name(path)]
    if not list_files:
        return {}, []
    list_files = [path for path in list_files if f"/{preferred_directory}/" in path.lower()] or list_files
    image_stems = {get_stem(image) for image in images}
    file_index = FileIndex(images)
    splits: dict[str, Split] = {}
    used_files = []
    for path in sorted(list_files, key=lambda path: _LIST_ORDER.index(get_list_name(path) or "")):
        if get_stem(path) in image_stems:
            continue
        with report_parse_errors(listing.root / path, "a list of images"):
            matches = [file_index.find_paths(line) for line in read_lines(listing.root / path)]
        listed_images = [paths[0] for paths in matches if len(paths) == 1]
        if 2 * len(listed_images) >= len(matches) > 0:
            splits |= dict.fromkeys(listed_images, parse_split_name(get_stem(path)) or "train")
            used_files.append(path)
    return splits, used_files


def get_list_name(path: str) -> str | None:
    """Return `train`, `val`, `test` or `trainval` if the file is named after one, else None."""
    stem = get_stem(path).lower()
    return "trainval" if stem.replace("_", "").endswith("trainval") else parse_split_name(stem)
