"""A JSON or YAML file, such as splits.json, that maps the name of each split to a list of images."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from striate.data.dataset import Split
from striate.data.file_index import FileIndex
from striate.data.listing import YAML_SUFFIXES, get_stem, get_suffix
from striate.data.names import parse_split_name
from striate.data.parsing.dataset_yaml import MAX_YAML_BYTES
from striate.data.parsing.pairing import get_affixless_key
from striate.data.text import PARSE_ERRORS, read_json, read_text

MAX_JSON_BYTES = 2**26


def is_named_as_split_file(file: str) -> bool:
    """Return whether the name of `file` has the word `split`, as in train_test_split.yaml."""
    return "split" in get_stem(file).lower()


def read_split_mapping(path: Path, images: Sequence[str]) -> dict[str, Split]:
    """Return the split of each of `images` that the file lists, or nothing unless half of its entries name one.

    An entry is a path, a stem, or a stem without leading zeros and an affix such as `_image`. An image in several
    splits belongs to the first of train, val and test, so that no training image is scored.
    """
    references_by_split = _read_references(path)
    if "train" not in references_by_split:
        return {}
    file_index = FileIndex(images)
    images_by_key = defaultdict(list)
    for image in images:
        images_by_key[get_affixless_key(image).lstrip("0")].append(image)
    splits: dict[str, Split] = {}
    for split in sorted(references_by_split, key=("test", "val", "train").index):
        for reference in references_by_split[split]:
            paths = file_index.find_paths(reference) or images_by_key.get(reference.casefold().lstrip("0"), [])
            if len(paths) == 1:
                splits[paths[0]] = split
            elif reference == "0":
                # The entries are zero-based indices into an unknown order, and would each select the wrong image.
                return {}
    return splits if 2 * len(splits) >= sum(map(len, references_by_split.values())) else {}


def _read_references(path: Path) -> dict[Split, list[str]]:
    import yaml

    suffix = get_suffix(path.name)
    try:
        if not path.is_file():
            return {}
        if suffix == ".json" and path.stat().st_size <= MAX_JSON_BYTES:
            content = read_json(path)
        elif suffix in YAML_SUFFIXES and path.stat().st_size <= MAX_YAML_BYTES:
            content = yaml.load(read_text(path), yaml.BaseLoader)
        else:
            return {}
    except (*PARSE_ERRORS, yaml.YAMLError):
        return {}
    references_by_split: dict[Split, list[str]] = {}
    for key, entries in content.items() if isinstance(content, dict) else ():
        split = parse_split_name(key)
        if split and isinstance(entries, list):
            references = (str(entry) for entry in entries if isinstance(entry, str | int))
            references_by_split.setdefault(split, []).extend(references)
    return references_by_split
