"""`striate explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import striate
from striate.cli.exit_status import ExitStatus
from striate.cli.options import ModelArgument, expand_home
from striate.cli.output import print_lines
from striate.logging import log_info


def explain(
    model: ModelArgument,
    images: Annotated[list[str] | None, Argument(help="Files, directories or globs; - reads paths from stdin.")] = None,
    method: Annotated[
        str | None,
        Option(
            help="gradcam (the default), occlusion, guided, deconvnet, filters, features, patches, maximise or "
            "adversarial; for captions, align or regions."
        ),
    ] = None,
    out: Annotated[Path, Option(callback=expand_home, help="The output directory.")] = Path("explanations"),
    layer: Annotated[str | None, Option(help="A layer's name, from `striate nets NAME`.")] = None,
    unit: Annotated[int | None, Option(help="A channel or dense unit of that layer.")] = None,
    label: Annotated[str | None, Option(help="The class to explain.  [default: the predicted class]")] = None,
    text: Annotated[str | None, Option(help="The sentence to align.  [default: the model's caption]")] = None,
) -> None:
    """Show what a prediction is based on: saliency maps, filters, feature maps and more."""
    from striate.inference.inputs import expand_arguments

    sources = list(expand_arguments(images)) if images else None
    explanation = striate.load(model).explain(sources, method, out=out, layer=layer, unit=unit, label=label, text=text)
    print_lines(*explanation.notes, *explanation.files)
    for error in explanation.errors:
        log_info(f"Skipped {error}")
    if explanation.errors:
        raise Exit(ExitStatus.PARTIAL_FAILURE)
