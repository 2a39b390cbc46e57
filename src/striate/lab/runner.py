"""Running an experiment by name, and writing its page."""

import importlib
import os
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from striate.errors import InvalidParameterError, PathNotFoundError, format_parameter
from striate.io.files import write_unique
from striate.lab.catalog import EXPERIMENTS
from striate.lab.downloads import fetch_dataset
from striate.lab.result import Result
from striate.logging import silence_logging
from striate.serialization import from_json, to_json


def run(
    name: str,
    data: str | os.PathLike[str] | None = None,
    *,
    full: bool = False,
    out: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **settings: object,
) -> Result:
    """Run an experiment and write its HTML page. The arguments are validated before any download or training.

    Args:
        name: A key of `EXPERIMENTS`.
        data: A data set as for `striate.train`, or a photo for `convolution`. By default, the experiment's own data
            set is downloaded.
        full: Start from the settings of the longer version.
        out: The page's path, by default `runs/lab-<name>.html`. If it exists, a number is added to the name.
        quiet: Write nothing to stderr.
        **settings: Overrides of the experiment's settings, such as `steps=300`. docs/lab.md lists them.

    Raises:
        InvalidParameterError: `name` or a setting is unknown or invalid, or `out` is not a writable HTML path.
        PathNotFoundError: `data` does not exist.
        DatasetError: The data does not suit the experiment.
        NetworkAccessError: The default data set could not be downloaded.
    """
    if name not in EXPERIMENTS:
        raise InvalidParameterError(f"There is no experiment {name!r}. Choose from {', '.join(EXPERIMENTS)}.")
    experiment = EXPERIMENTS[name]
    page_path = Path(out or f"runs/lab-{name}.html").expanduser()
    _validate_page_path(page_path)
    data_path = None if data is None else Path(data).expanduser()
    if data_path is not None and not data_path.exists():
        raise PathNotFoundError(f"{data_path} does not exist.")

    # Most experiments import torch, so only the requested one is imported.
    module = importlib.import_module(f"striate.lab.experiments.{name.replace('-', '_')}")
    run_settings = _override_settings(module.FULL_SETTINGS if full else module.DEFAULT_SETTINGS, settings, name)
    with silence_logging(quiet):
        if data_path is None and experiment.default_dataset is not None:
            data_path = fetch_dataset(experiment.default_dataset)
        result: Result = module.run_experiment(data_path, run_settings)
    content = result.render_page(f"Striate lab, {name}: {experiment.question}")
    return replace(result, page=write_unique(page_path, content))


def _validate_page_path(page_path: Path) -> None:
    if page_path.suffix.lower() not in (".html", ".htm"):
        raise InvalidParameterError(f"{format_parameter('out')} must end in .html, got {str(page_path)!r}.")
    existing_parent = next(parent for parent in page_path.absolute().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=existing_parent).close()
    except OSError as error:
        raise InvalidParameterError(
            f"Cannot write {page_path} ({error.strerror}). Set {format_parameter('out')} to another path."
        ) from error


def _override_settings[Settings](defaults: Settings, overrides: Mapping[str, object], name: str) -> Settings:
    """Return `defaults` with `overrides` applied, which are keyed by the `json_field` keys of the dataclass."""
    default_values = to_json(defaults)
    unknown_keys = overrides.keys() - default_values.keys()
    if unknown_keys:
        raise InvalidParameterError(
            f"{name} has no setting {min(unknown_keys)!r}. Its settings are {', '.join(default_values)}."
        )
    override_values = to_json(overrides)
    for key, value in override_values.items():
        items = value if isinstance(value, list) else [value]
        if not items:
            raise InvalidParameterError(f"The setting {key} must not be empty.")
        if not all(item > 0 for item in items if isinstance(item, int | float)):
            raise InvalidParameterError(f"The setting {key} must be positive, got {overrides[key]!r}.")
    try:
        return from_json(type(defaults), default_values | override_values)
    except ValueError as error:
        raise InvalidParameterError(f"{error}.") from error
