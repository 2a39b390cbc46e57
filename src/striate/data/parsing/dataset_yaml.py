"""The data set YAML of Ultralytics, which names the classes and may name the directories of each split."""

import re
from dataclasses import dataclass
from pathlib import Path

from striate.data.dataset import SPLITS, Split
from striate.data.parsing.objects import parse_class_name
from striate.data.text import read_text, report_parse_errors

MAX_YAML_BYTES = 2**20
_NAMES_KEY = re.compile(rb"n\0?a\0?m\0?e\0?s")  # also in UTF-16, so that such a file is reported and not ignored


@dataclass(frozen=True)
class DatasetYaml:
    """The class name of each id, the paths listed for each split as written, and whether labels have keypoints."""

    class_names: dict[int, str]
    split_paths: dict[Split, list[str]]
    has_keypoints: bool


def read_dataset_yaml(path: Path) -> DatasetYaml | None:
    """Parse a YAML file, or return None if it has no list or map of `names`. Scalars stay text: `no` is a name."""
    import yaml

    with report_parse_errors(path, "YAML"):
        if path.stat().st_size > MAX_YAML_BYTES or not _NAMES_KEY.search(path.read_bytes()):
            return None
        try:
            content = yaml.load(read_text(path).expandtabs(2), yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise ValueError(" ".join(str(error).split())) from error
        names = content.get("names") if isinstance(content, dict) else None
        if not isinstance(names, list | dict):
            return None
        names_by_id = names if isinstance(names, dict) else dict(enumerate(names))
        if not all(isinstance(name, str) for name in names_by_id.values()):
            raise ValueError("an entry of names is not text")
        return DatasetYaml(
            class_names={int(class_id): parse_class_name(name) for class_id, name in names_by_id.items()},
            split_paths={split: _parse_paths(content.get(split)) for split in SPLITS},
            has_keypoints="kpt_shape" in content,
        )


def _parse_paths(value: object) -> list[str]:
    values = value if isinstance(value, list) else [value]
    return [path for path in values if isinstance(path, str) and path]
