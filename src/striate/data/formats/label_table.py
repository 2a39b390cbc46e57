"""A CSV, TSV, xlsx or JSON table with a column of images and their labels, or one such table per split."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from striate.data.dataset import AnnotationKind, Sample, Split, make_problems
from striate.data.formats.hugging_face import is_metadata_file
from striate.data.listing import Listing, get_parent, get_stem
from striate.data.names import casefold_name, normalize_header, parse_split_name
from striate.data.parsing.pairing import find_image_beside
from striate.data.parsing.split_lists import apply_split_lists, read_split_lists
from striate.data.request import FormatMatch, ParseResult, ReadRequest
from striate.data.tables.cells import MergedRows, RowLabels, get_group_cell, parse_label_cells, parse_split_cell
from striate.data.tables.columns import ColumnRoles, assign_column_roles, describe_column_roles, find_path_column
from striate.data.tables.headers import is_metadata_table, is_predicted_column, is_prediction_table
from striate.data.tables.loading import MAX_TABLE_DEPTH, TABLE_SUFFIXES, load_table
from striate.data.tables.table import Table
from striate.data.validation.label_columns import validate_label_column, validate_label_repetition
from striate.errors import DatasetError, format_argument

ANNOTATION_KINDS = (AnnotationKind.LABELS, AnnotationKind.NONE)
_LABEL_STUDIO_SIGNATURE = re.compile(rb'"annotation_id"\s*:\s*\d+\s*,\s*"created_at"')


@dataclass(frozen=True)
class _LabelTable:
    file: str
    table: Table
    roles: ColumnRoles

    @property
    def split(self) -> Split | None:
        """The split in the file's name, as in train.csv, or in its directory's, as in valid/_classes.csv."""
        return parse_split_name(get_stem(self.file)) or parse_split_name(get_parent(self.file).rpartition("/")[2])


def detect_format(request: ReadRequest) -> FormatMatch | None:
    """Match tables that name the images and have labels.

    Raises:
        DatasetError: If a table is malformed, or none has labels although the options or a flat directory need one.
    """
    listing = request.listing
    if request.ignores_tables or not listing.images:
        return None
    files = request.candidate_files if request.is_file_chosen else _find_table_files(request)
    with _suggest_class_directories(listing):
        tables = _load_label_tables(request, files)
        if request.labels_path and not tables:
            raise DatasetError(
                f"{request.labels_path} holds no annotations in a supported format. A label table needs a column "
                f"that names images in {listing.root}, and one of labels."
            )
    if tables:
        table_files = [label_table.file for label_table in tables]
        return FormatMatch(
            "a label table",
            table_files,
            ANNOTATION_KINDS,
            lambda _: _parse_tables(request, tables),
            holds_predictions=any(map(_has_predicted_labels, tables)),
        )
    if request.label_column or (files and not _has_several_directories(listing)):
        location = listing.root / files[0] if files else listing.root
        raise DatasetError(f"{location}: found no table with a column that names these images and one of labels.")
    return None


def _find_table_files(request: ReadRequest) -> list[str]:
    """JSON is a table only as Hugging Face's metadata.jsonl or Label Studio's JSON-MIN export."""
    metadata_files = filter(is_metadata_file, request.find_candidates(".jsonl"))
    label_studio_files = request.find_index_files(_LABEL_STUDIO_SIGNATURE, ".json")
    return [*request.find_candidates(*TABLE_SUFFIXES), *metadata_files, *label_studio_files]


def _has_several_directories(listing: Listing) -> bool:
    return len(set(map(get_parent, listing.images))) > 1


@contextmanager
def _suggest_class_directories(listing: Listing) -> Iterator[None]:
    """Add the option that ignores all tables to a `DatasetError`, if directories could give the classes."""
    try:
        yield
    except DatasetError as error:
        if not _has_several_directories(listing):
            raise
        advice = f"To take the classes from the directories, pass {format_argument('labels', 'folders')}."
        raise DatasetError(f"{error} {advice}") from None


def _load_label_tables(request: ReadRequest, files: list[str]) -> list[_LabelTable]:
    is_file_chosen = request.is_file_chosen
    if not is_file_chosen:
        files = [file for file in files if file.count("/") <= MAX_TABLE_DEPTH and "submission" not in file.lower()]
    named_tables = []
    for file in files:
        path = request.labels_path if is_file_chosen and request.labels_path else request.listing.root / file
        table = load_table(path, request.file_index)
        if table is None or (is_prediction_table(table.headers) and not is_file_chosen):
            continue
        named_tables.append((file, table))
    if request.label_column:
        header = normalize_header(request.label_column)
        named_tables = [(file, table) for file, table in named_tables if header in table.headers] or named_tables
    tables = []
    for file, table in named_tables:
        label_column = table.find_column(request.label_column) if request.label_column else None
        image_column = find_path_column(table, request.file_index, label_column)
        roles = assign_column_roles(table, image_column, label_column, request.group)
        is_attribution = not is_file_chosen and not roles.is_label_named and is_metadata_table(table.headers)
        if roles.labels and not (is_attribution and _has_several_directories(request.listing)):
            tables.append(_LabelTable(file, table, roles))
    return [label_table for label_table in tables if label_table.roles.is_label_named or label_table.split] or tables


def _parse_tables(request: ReadRequest, tables: list[_LabelTable]) -> ParseResult:
    listing = request.listing
    files = [label_table.file for label_table in tables]
    rows_by_image: dict[str, MergedRows] = {}
    missing_images = []
    with _suggest_class_directories(listing):
        has_one_per_split = len({label_table.split for label_table in tables} - {None}) == len(tables)
        has_one_per_directory = all(map(is_metadata_file, files)) and len(set(map(get_parent, files))) == len(files)
        if len(tables) > 1 and not (has_one_per_split or has_one_per_directory):
            raise DatasetError(
                f"{listing.root} has several label tables: {', '.join(files)}. "
                f"Choose one with {format_argument('labels', 'FILE')}."
            )
        for label_table in tables:
            row_labels = parse_label_cells(label_table.table, label_table.roles)
            if request.kind is None:
                validate_label_column(label_table.table, label_table.roles)
            missing_images += _merge_rows(request, label_table, row_labels, rows_by_image)
        samples = _build_samples(listing, rows_by_image)
        if request.kind is None:
            validate_label_repetition(tables[0].table, tables[0].roles, [sample.labels for sample in samples])
        if not request.labels_path:
            _reject_ambiguous_column(tables[0], samples)
    problems = make_problems("missing_file", missing_images, "table rows whose image was not found")
    notes = tuple(f"{entry.file}: {describe_column_roles(entry.table, entry.roles)}." for entry in tables)
    result = ParseResult(samples, files, problems, notes)
    if any(label_table.split or label_table.roles.split is not None for label_table in tables):
        return result
    return apply_split_lists(result, read_split_lists(listing, list(rows_by_image)))


def _merge_rows(
    request: ReadRequest, label_table: _LabelTable, row_labels: list[RowLabels], rows_by_image: dict[str, MergedRows]
) -> list[str]:
    """Add a table's rows to `rows_by_image`, and return the image cells that match no file."""
    table = label_table.table
    roles = label_table.roles
    table_split = label_table.split
    missing_images = []
    first_references: dict[str, str] = {}
    for row, labels in zip(table.rows, row_labels):
        reference = row[roles.image]
        split = parse_split_cell(table, roles, row) or table_split
        paths = request.file_index.find_paths(reference)
        # A table below the top level refers to its own directory first.
        image_beside = find_image_beside(request.listing, reference, label_table.file) if len(paths) > 1 else None
        if image_beside and get_parent(label_table.file) and roles.split is None:
            paths = [image_beside]
        paths = _narrow_paths(paths, label_table.file, split)
        if len(paths) > 1:
            raise DatasetError(
                f"{table.origin}: {reference!r} could be {paths[0]} or {paths[1]}. Add its directory or suffix."
            )
        if not paths:
            missing_images.append(reference)
            continue
        image = paths[0]
        first_reference = first_references.setdefault(image, reference)
        if first_reference != reference and _have_different_directories(first_reference, reference):
            raise DatasetError(
                f"{table.origin}: {first_reference!r} and {reference!r} both match {image}. Restore their directories."
            )
        if labels is not None:
            split = split or _get_top_directory_split(image) or "train"
            merged_rows = rows_by_image.setdefault(image, MergedRows(split, get_group_cell(roles, row), reference))
            merged_rows.add_row(labels, split, f"{table.origin}: {reference!r}")
    return missing_images


def _build_samples(listing: Listing, rows_by_image: dict[str, MergedRows]) -> list[Sample]:
    class_renames = _map_floats_to_integers({label for rows in rows_by_image.values() for label in rows.labels})
    group_renames = _map_floats_to_integers({rows.group for rows in rows_by_image.values() if rows.group})
    samples = []
    for image in listing.images:
        rows = rows_by_image.get(image)
        if rows:
            labels = tuple(dict.fromkeys(class_renames.get(label, label) for label in rows.labels))
            group = group_renames.get(rows.group, rows.group) if rows.group else None
            samples.append(Sample(image, listing.root / image, labels, rows.split, group, reference=rows.reference))
    return samples


def _map_floats_to_integers(names: set[str]) -> dict[str, str]:
    """Map `1.0` to `1` where both occur. pandas writes an integer column as floats if it has a missing value."""
    return {name: name[:-2] for name in names if re.fullmatch(r"-?\d+\.0", name) and name[:-2] in names}


def _narrow_paths(paths: Sequence[str], table_file: str, split: Split | None) -> Sequence[str]:
    """Among images of one name, prefer those in the row's split, then the only one beside the table."""
    if len(paths) < 2:
        return paths
    paths_in_split = [path for path in paths if split and split in map(parse_split_name, path.split("/")[:-1])]
    paths_beside_table = [path for path in paths if get_parent(path) == get_parent(table_file)]
    return paths_in_split or (paths_beside_table if len(paths_beside_table) == 1 else paths)


def _have_different_directories(reference: str, other_reference: str) -> bool:
    """Compare the directories of two paths from the innermost outward, as far as both have any."""
    directories, other_directories = (
        casefold_name(path).replace("\\", "/").split("/")[-2::-1] for path in (reference, other_reference)
    )
    return any(name != other_name for name, other_name in zip(directories, other_directories))


def _has_predicted_labels(label_table: _LabelTable) -> bool:
    headers = label_table.table.headers
    # The user may have added a column of true labels to the table that `predict` wrote.
    return is_prediction_table(headers) and is_predicted_column(headers[label_table.roles.labels[0]])


def _get_top_directory_split(path: str) -> Split | None:
    return parse_split_name(path.partition("/")[0]) if "/" in path else None


def _reject_ambiguous_column(label_table: _LabelTable, samples: Sequence[Sample]) -> None:
    """Stop if a column such as `camera`, chosen by elimination, contradicts what may be class directories."""
    roles = label_table.roles
    if roles.is_label_named or label_table.split or len(roles.labels) > 1:
        return
    pairs = {(get_parent(sample.name).rpartition("/")[2], sample.labels) for sample in samples}
    directories = {directory for directory, _ in pairs if not parse_split_name(directory)}
    is_one_to_one = len(directories) == len(pairs) == len({labels for _, labels in pairs})
    if len(directories) > 1 and not is_one_to_one:
        column_name = label_table.table.column_names[roles.labels[0]]
        raise DatasetError(
            f"{label_table.table.origin}: the classes could be its column {column_name!r} or the directories. "
            f"For the column, pass {format_argument('label_column', column_name)}."
        )
