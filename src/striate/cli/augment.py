"""`striate augment`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from striate.cli.options import DataArgument, LabelsOption, expand_home
from striate.cli.output import print_lines
from striate.transforms.augmentation_names import AUGMENTATION_NAMES, parse_augmentations


def augment(
    data: DataArgument,
    out: Annotated[Path, Option(callback=expand_home, help="The image file to write.")] = Path("augmentations.png"),
    names: Annotated[str | None, Option("--augment", help=f"Any of: {', '.join(AUGMENTATION_NAMES)}.")] = None,
    labels: LabelsOption = None,
) -> None:
    """Write a contact sheet that shows each augmentation on your images."""
    selected_names = parse_augmentations(names)
    if selected_names is None:
        selected_names = AUGMENTATION_NAMES

    from striate.data.loading import load_dataset
    from striate.explain.contact_sheet import write_contact_sheet

    print_lines(write_contact_sheet(load_dataset(data, labels=labels), selected_names, out))
