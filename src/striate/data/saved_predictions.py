"""Keeping a model's saved predictions apart from annotations.

Predictions are read only on purpose: where the data, or the `labels` option, holds nothing else.
"""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from striate.data.listing import Listing, get_parent, list_directory
from striate.data.request import ReadRequest
from striate.data.unrecorded_predictions import find_drawn_predictions, find_sorted_copies
from striate.errors import format_parameter
from striate.io.prediction_record import RECORD_NAME, read_prediction_record
from striate.logging import format_count


@dataclass(frozen=True)
class PredictionFilter:
    """The result of `filter_predictions`.

    Attributes:
        request: Without the predictions, unless they were asked for.
        is_predictions_only: Whether the annotations that `request` selects are all predictions.
        notes: Sentences that state which files were skipped, or that predictions are read.
    """

    request: ReadRequest
    is_predictions_only: bool = False
    notes: tuple[str, ...] = ()


def filter_predictions(request: ReadRequest) -> PredictionFilter:
    """Remove the files that `predict` saved from the listing of `request`, unless it selects only such files."""
    listing = request.listing
    predicted_files = find_saved_predictions(listing)
    if request.labels_path:
        selection = _list_selection(request.labels_path)
        is_predictions_only = _holds_only(selection, find_saved_predictions(selection))
    else:
        is_predictions_only = _holds_only(listing, predicted_files)
    if is_predictions_only:
        note = (
            "These annotations are saved predictions. Once you have checked them, put an empty file named "
            f"{RECORD_NAME} in the directory that `predict` wrote."
        )
        return PredictionFilter(request, True, (note,))
    if not predicted_files:
        return PredictionFilter(request)
    listing = replace(
        listing,
        images=[path for path in listing.images if path not in predicted_files],
        other_files=[path for path in listing.other_files if path not in predicted_files],
    )
    note = (
        f"Skipped {format_count(len(predicted_files), 'file')} that `predict` saved, such as {min(predicted_files)}. "
        f"To use predictions as annotations, give their directory as the data or as {format_parameter('labels')}."
    )
    return PredictionFilter(replace(request, listing=listing), notes=(note,))


def find_saved_predictions(listing: Listing) -> set[str]:
    """Return the files of `listing` that `predict` saved."""
    files = {*listing.images, *listing.other_files}
    directories = set(map(get_parent, files))
    # A saved file lies in the output directory or in a subdirectory of it.
    output_directories = directories | set(map(get_parent, directories))
    records = {directory: read_prediction_record(listing.root / directory) for directory in output_directories}
    predicted_files = {path for path in find_sorted_copies(listing) if records[get_parent(get_parent(path))] != []}
    text_directories = {get_parent(path) for path in listing.other_files if path.endswith((".txt", ".json"))}
    for directory, record in records.items():
        predicted_files.update(_join_paths(directory, record or ()))
        if directory in text_directories and record != []:
            predicted_files.update(_join_paths(directory, find_drawn_predictions(listing.root / directory)))
    if "" in directories:
        predicted_files.update(_find_predictions_of_parent(Path(os.path.normpath(listing.root.absolute()))))
    return predicted_files & files


def _find_predictions_of_parent(directory: Path) -> list[str]:
    """Return the names of the files that were saved into `directory` as a subdirectory of the output directory."""
    record = read_prediction_record(directory.parent)
    paths = find_drawn_predictions(directory.parent) if record is None else record
    prefix = f"{directory.name}/"
    return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]


def _list_selection(labels_path: Path) -> Listing:
    return list_directory(labels_path) if labels_path.is_dir() else Listing(labels_path.parent, [], [labels_path.name])


def _holds_only(listing: Listing, files: set[str]) -> bool:
    return 0 < len(files) == len(listing.images) + len(listing.other_files)


def _join_paths(directory: str, paths: Iterable[str]) -> Iterable[str]:
    return (f"{directory}/{path}" if directory else path for path in paths)
