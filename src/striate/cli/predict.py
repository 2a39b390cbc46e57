"""`striate predict`."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import striate
from striate.cli.exit_status import ExitStatus
from striate.cli.options import CropsOption, DeviceOption, JsonOption, ModelArgument, expand_home
from striate.cli.output import StreamingTable, print_json
from striate.cli.streams import is_stdout_closed
from striate.environment import get_rank, get_world_size
from striate.errors import InvalidParameterError, OutputExistsError, format_argument, format_parameter
from striate.logging import format_count, log_info

PERCENTAGE_COLUMNS = ("confidence", "share")


def predict(
    model: ModelArgument,
    inputs: Annotated[list[str], Argument(help="Files, directories or globs; - reads paths from stdin.")],
    out: Annotated[Path | None, Option(callback=expand_home, help="Write a .csv, .tsv or .jsonl file.")] = None,
    save: Annotated[
        Path | None,
        Option(
            callback=expand_home,
            help="Write annotated images, masks and label files to this directory; a classifier copies by class.",
        ),
    ] = None,
    copy_to: Annotated[
        Path | None, Option(callback=expand_home, help="Copy each image into a directory for each predicted class.")
    ] = None,
    confidence: Annotated[
        float | None, Option(help="The score threshold for detections.  [default: chosen in training]")
    ] = None,
    tile: Annotated[bool, Option("--tile", help="Predict in tiles at the training images' scale.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file at --out.")] = False,
    crops: CropsOption = 1,
    device: DeviceOption = "cpu",
    as_json: JsonOption = False,
) -> None:
    """Predict on each image, in input order."""
    from striate.inference.inputs import STDIN_ARGUMENT, expand_arguments
    from striate.inference.predictor import PredictOptions
    from striate.inference.sorting import ImageSorter
    from striate.inference.tables import open_table_writer

    inputs = [expand_home(argument) for argument in inputs]
    if STDIN_ARGUMENT in inputs and get_world_size() > 1:
        raise InvalidParameterError("Several processes cannot share stdin. Give directories or globs instead of -.")
    table_path = _resolve_table_path(out, overwrite) if out else None
    _require_outside_inputs("save", save, inputs)
    _require_outside_inputs("copy_to", copy_to, inputs)

    loaded_model = striate.load(model, device)
    columns = loaded_model.create_predictor(PredictOptions(crops, confidence, tile)).columns
    terminal_table = None if as_json or table_path else StreamingTable(columns)
    has_file_output = bool(table_path or save or copy_to)
    sources = itertools.islice(expand_arguments(inputs), get_rank(), None, get_world_size())
    prediction_count = 0
    error_count = 0
    with ExitStack() as stack:
        write_prediction = stack.enter_context(open_table_writer(table_path, columns)) if table_path else None
        sorter = ImageSorter(copy_to, loaded_model.classes) if copy_to else None
        for prediction in loaded_model.stream(sources, crops, save=save, confidence=confidence, tile=tile):
            prediction_count += 1
            if prediction.error:
                error_count += 1
            if write_prediction:
                write_prediction(prediction)
            if sorter and prediction.path:
                sorter.copy_image(prediction, Path(prediction.path))
            if as_json:
                print_json(prediction.to_json())
            if terminal_table:
                _add_table_rows(terminal_table, columns, prediction)
            if is_stdout_closed() and not has_file_output:
                break
        # With more processes than images, some have none.
        if prediction_count == 0 and get_world_size() == 1:
            raise InvalidParameterError(f"There are no images in {', '.join(inputs)}.")

    if terminal_table:
        terminal_table.flush()
    if table_path:
        error_note = f" {format_count(error_count, 'file')} could not be read." if error_count else ""
        log_info(f"Wrote {format_count(prediction_count, 'prediction')} to {table_path}.{error_note}")
    if error_count:
        raise Exit(ExitStatus.PARTIAL_FAILURE)


def _resolve_table_path(out: Path, overwrite: bool) -> Path:
    """Return the file that this process writes. Under `torchrun`, each rank has its own."""
    world_size = get_world_size()
    path = out if world_size == 1 else out.with_stem(f"{out.stem}-{get_rank() + 1}-of-{world_size}")
    if path.exists() and not overwrite:
        raise OutputExistsError(
            f"{path} exists. Add {format_argument('overwrite', True)} to replace it, "
            f"or choose another {format_parameter('out')}."
        )
    return path


def _require_outside_inputs(parameter_name: str, output_directory: Path | None, inputs: Iterable[str]) -> None:
    if output_directory is None:
        return
    for input_path in map(Path, inputs):
        if input_path.is_dir() and output_directory.resolve().is_relative_to(input_path.resolve()):
            raise InvalidParameterError(
                f"{format_argument(parameter_name, output_directory)} lies inside the input directory {input_path}, "
                "so the images written there would be read as inputs. Choose a directory outside it."
            )


def _add_table_rows(table: StreamingTable, columns: Sequence[str], prediction: striate.Prediction) -> None:
    for row in prediction.to_rows():
        table.add_row(_format_cell(column, row.get(column)) for column in columns)


def _format_cell(column: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.1%}" if column in PERCENTAGE_COLUMNS else f"{value:.0f}"
    return "" if value is None else str(value)
