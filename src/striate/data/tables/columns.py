"""Which columns of a table hold the image, the labels, the split and the group."""

from dataclasses import dataclass

from striate.data.file_index import FileIndex
from striate.data.listing import get_suffix
from striate.data.names import normalize_header, parse_split_name
from striate.data.tables.headers import GROUP_HEADER, IMAGE_HEADER, LABEL_HEADER, METADATA_HEADER, SPLIT_HEADER
from striate.data.tables.loading import SAMPLED_COLUMN_COUNT, SAMPLED_ROW_COUNT
from striate.data.tables.table import Table, make_default_column_name
from striate.errors import DatasetError, format_argument
from striate.io.sources import IMAGE_SUFFIXES


@dataclass(frozen=True)
class ColumnRoles:
    """Column indices by role.

    Attributes:
        image: The column of images.
        labels: One column of class names, or one 0/1 column per class. Empty if the table has no labels.
        split: The column of split names or split flags.
        group: The column of group ids.
        is_label_named: Whether the header or the user identifies the label column, as opposed to elimination.
    """

    image: int
    labels: list[int]
    split: int | None
    group: int | None
    is_label_named: bool


def find_path_column(table: Table, file_index: FileIndex, label_column: int | None) -> int:
    """Return the column that names the images: by file suffixes, then by its header, then by the number found.

    Raises:
        DatasetError: If columns that rank equally name different images.
    """
    rows = table.rows[:SAMPLED_ROW_COUNT]

    def score_column(column: int) -> tuple[bool, bool, int]:
        cells = {row[column] for row in rows if column != label_column and file_index.find_paths(row[column])}
        has_suffix = any(get_suffix(cell) in IMAGE_SUFFIXES for cell in cells)
        return has_suffix, bool(cells and IMAGE_HEADER.fullmatch(table.headers[column])), len(cells)

    scores = [score_column(column) for column in range(min(len(table.headers), SAMPLED_COLUMN_COUNT))]
    best_columns = [column for column, score in enumerate(scores) if score == max(scores)]
    readings = {tuple(tuple(file_index.find_paths(row[column])[:2]) for row in rows) for column in best_columns}
    if len(readings) > 1:
        raise DatasetError(
            f"{table.origin}: {table.format_columns(best_columns)} all name images. Rename the right one to 'filename'."
        )
    return best_columns[0]


def assign_column_roles(table: Table, image_column: int, label_column: int | None, group: str | None) -> ColumnRoles:
    """Find the split, group and label columns.

    Args:
        table: The table.
        image_column: The column of images.
        label_column: The label column, if the user chose one.
        group: The name of the group column, if the user gave one. It may match none, since it can also be a pattern.

    Raises:
        DatasetError: If several columns could be the group.
    """
    headers = table.headers
    other_columns = [column for column in range(len(headers)) if column not in (image_column, label_column)]
    columns = [column for column in other_columns if any(row[column] for row in table.rows)]
    split_column = next((column for column in columns if _holds_splits(table, column)), None)
    if group:
        group_columns = [column for column in columns if headers[column] == normalize_header(group)]
    else:
        group_columns = [column for column in columns if GROUP_HEADER.fullmatch(headers[column])]
    if len(group_columns) > 1:
        raise DatasetError(
            f"{table.origin}: choose the group among {table.format_columns(group_columns)} "
            f"with {format_argument('group', 'NAME')}."
        )
    group_column = group_columns[0] if group_columns else None
    if label_column is not None:
        return ColumnRoles(image_column, [label_column], split_column, group_column, is_label_named=True)
    if any(LABEL_HEADER.fullmatch(headers[column]) for column in other_columns if column not in columns):
        # The label column is empty: the table lists images that are still to be labeled.
        return ColumnRoles(image_column, [], split_column, group_column, is_label_named=False)

    candidates = [
        column
        for column in columns
        if column not in (split_column, group_column)
        and not METADATA_HEADER.fullmatch(headers[column])
        and not _holds_row_ids(table, column)
    ]
    named_columns = [column for column in candidates if LABEL_HEADER.fullmatch(headers[column])]
    return ColumnRoles(image_column, named_columns or candidates, split_column, group_column, len(named_columns) == 1)


def describe_column_roles(table: Table, roles: ColumnRoles) -> str:
    """Return a phrase such as `images from 'file', labels from 'class'`."""
    phrases = [f"images from {table.column_names[roles.image]!r}"]
    if len(roles.labels) == 1:
        phrases.append(f"labels from {table.format_columns(roles.labels)}")
    elif roles.labels:
        phrases.append("labels from one column per class")
    for role, column in (("splits", roles.split), ("groups", roles.group)):
        if column is not None:
            phrases.append(f"{role} from {table.column_names[column]!r}")
    return ", ".join(phrases)


def _holds_splits(table: Table, column: int) -> bool:
    header = table.headers[column]
    if LABEL_HEADER.fullmatch(header):
        return False
    is_split_name = [bool(parse_split_name(value)) for value in set(table.get_cells(column)) - {""}]
    if header == "split" or all(is_split_name):
        return True
    return bool(SPLIT_HEADER.fullmatch(header)) and (any(is_split_name) or header.startswith("is_"))


def _holds_row_ids(table: Table, column: int) -> bool:
    """Recognize a row number or a second id, which cannot be a label."""
    is_unnamed_index = column == 0 and table.column_names[0] == make_default_column_name(0)
    if not is_unnamed_index and not IMAGE_HEADER.fullmatch(table.headers[column]):
        return False
    return len(set(table.get_cells(column))) == len(table.rows)
