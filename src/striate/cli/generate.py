"""`striate generate`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import striate
from striate.cli.options import JsonOption, ModelArgument, expand_home
from striate.cli.output import print_json, print_lines
from striate.logging import format_count


def generate(
    model: ModelArgument,
    count: Annotated[int, Option(help="The number of images.")] = 16,
    out: Annotated[Path, Option(callback=expand_home, help="The output directory.")] = Path("samples"),
    seed: Annotated[int, Option(help="Seeds the latent vectors.")] = 0,
    label: Annotated[str | None, Option(help="The class to sample.  [default: each in turn]")] = None,
    grid: Annotated[bool, Option("--grid", help="Write one grid of all the images.")] = False,
    interpolate: Annotated[bool, Option("--interpolate", help="Write one grid of latent interpolations.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Sample new images from a GAN."""
    paths = striate.load(model).generate(count, seed, label=label, out=out, grid=grid, interpolate=interpolate)
    if as_json:
        print_json({"files": [str(path) for path in paths]})
    elif len(paths) == 1:
        print_lines(paths[0])
    else:
        print_lines(f"Wrote {format_count(len(paths), 'image')} to {out}.")
