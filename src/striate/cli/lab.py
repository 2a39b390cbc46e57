"""`striate lab`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from striate.cli.options import JsonOption, expand_home
from striate.cli.output import print_json, print_lines, print_table
from striate.errors import InvalidParameterError


def lab(
    name: Annotated[str | None, Argument(help="The experiment. Leave it out to list them.")] = None,
    data: Annotated[
        Path | None, Option(callback=expand_home, help="Your own data, instead of downloading the default data set.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Run the longer version.")] = False,
    out: Annotated[
        Path | None, Option(callback=expand_home, help="The HTML page to write.  [default: runs/lab-NAME.html]")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a classic experiment, or list them."""
    from striate.lab import run

    if name is None:
        if data or full or out:
            raise InvalidParameterError("Name the experiment to run. `striate lab` lists them.")
        _print_experiments(as_json)
        return
    result = run(name, data, full=full, out=out)
    if as_json:
        print_json({"experiment": name} | result.to_json())
        return
    print_lines(result.headline, "")
    print_table(result.table.header, result.table.rows)
    print_lines("", *result.verdict, "", f"Page: {result.page}")


def _print_experiments(as_json: bool) -> None:
    from striate.lab import EXPERIMENTS

    rows = [
        {
            "name": name,
            "question": experiment.question,
            "data": experiment.default_dataset.name if experiment.default_dataset else "a sample photo",
        }
        for name, experiment in EXPERIMENTS.items()
    ]
    if as_json:
        print_json(rows)
        return
    print_table(["Name", "Question", "Default data"], [row.values() for row in rows])
    print_lines("", "Run one with: striate lab NAME")
