"""Predictions as tables: CSV, TSV and JSON Lines files written as the rows arrive, and DataFrames."""

import csv
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from striate.errors import InvalidParameterError, MissingDependencyError, format_parameter
from striate.inference.prediction import Prediction
from striate.io.files import replace_atomically

if TYPE_CHECKING:
    import pandas as pd

# An alias is evaluated lazily, so `help` and `inspect.signature` work without importing pandas.
type DataFrame = pd.DataFrame

CSV_DIALECTS = {".csv": "excel", ".tsv": "excel-tab"}
JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def open_table_writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Prediction], object]]:
    """Yield a function that writes one prediction. The file appears, complete, when the block ends without error."""
    suffix = path.suffix.lower()
    if suffix not in (*CSV_DIALECTS, *JSON_LINES_SUFFIXES):
        raise InvalidParameterError(f"{format_parameter('out')} must end in .csv, .tsv or .jsonl, got {str(path)!r}.")
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if suffix in JSON_LINES_SUFFIXES:
            yield lambda prediction: print(json.dumps(prediction.to_json()), file=file)
            return
        writer = csv.DictWriter(file, columns, dialect=CSV_DIALECTS[suffix])
        writer.writeheader()

        def write_rows(prediction: Prediction) -> None:
            for row in prediction.to_rows():
                writer.writerow({column: _escape_formula(cell) for column, cell in row.items()})

        yield write_rows


def _escape_formula(cell: object) -> object:
    """Prefix text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(FORMULA_PREFIXES) else cell


def to_dataframe(predictions: Prediction | Iterable[Prediction]) -> DataFrame:
    """Return predictions as a pandas DataFrame, with the rows and columns of `striate predict --out`.

    A classifier or a captioner gives one row per image, a detector one per object, and a segmenter one per class
    present. The index is the image's position in `predictions`, so it repeats for an image with several rows.

    Raises:
        MissingDependencyError: pandas is not installed.
    """
    try:
        import pandas as pd
    except ImportError as error:
        raise MissingDependencyError("to_dataframe requires pandas: pip install pandas") from error

    rows = []
    image_indices = []
    for image_index, prediction in enumerate([predictions] if isinstance(predictions, Prediction) else predictions):
        prediction_rows = prediction.to_rows()
        rows.extend(prediction_rows)
        image_indices.extend([image_index] * len(prediction_rows))
    task_columns = dict.fromkeys(column for row in rows for column in row if column not in ("path", "error"))
    return pd.DataFrame(rows, index=pd.Index(image_indices, name="image"), columns=["path", *task_columns, "error"])
