"""`striate export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import striate
from striate.cli.options import JsonOption, ModelArgument, expand_home
from striate.cli.output import print_json, print_lines


def export(
    model: ModelArgument,
    out: Annotated[Path, Option(callback=expand_home, help="The .onnx file to write.")],
    int8: Annotated[bool, Option("--int8", help="Quantize, if that costs at most a point of accuracy.")] = False,
    data: Annotated[
        Path | None, Option(callback=expand_home, help="Images to verify on.  [default: the training data]")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file at --out.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Write one ONNX file, verified against the model on real images."""
    result = striate.load(model).export(out, int8=int8, data=data, overwrite=overwrite)
    if as_json:
        print_json(result)
    else:
        print_lines(*result.describe())
