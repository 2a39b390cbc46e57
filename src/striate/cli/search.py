"""`striate search`."""

from typing import Annotated

from typer import Argument, Exit, Option

import striate
from striate.cli.exit_status import ExitStatus
from striate.cli.options import JsonOption, ModelArgument
from striate.cli.output import print_json, print_table
from striate.errors import InvalidParameterError
from striate.logging import log_info


def search(
    model: ModelArgument,
    inputs: Annotated[list[str], Argument(help="Files, directories or globs; - reads paths from stdin.")],
    text: Annotated[str, Option(help="The query, in the vocabulary of the training captions.")],
    top: Annotated[int, Option(min=0, help="How many images to list; 0 lists all.")] = 20,
    as_json: JsonOption = False,
) -> None:
    """Rank images by how well a sentence describes them."""
    from striate.inference.inputs import expand_arguments

    results = striate.load(model).search(expand_arguments(inputs), text, top)
    if not results:
        raise InvalidParameterError(f"There are no images in {', '.join(inputs)}.")
    failures = [result for result in results if result.error]
    if as_json:
        for result in results:
            print_json(result)
    else:
        print_table(["score", "path"], [[f"{result.score:.3f}", result.path] for result in results if not result.error])
        for failure in failures:
            log_info(f"Skipped {failure.path}: {failure.error}")
    if failures:
        raise Exit(ExitStatus.PARTIAL_FAILURE)
