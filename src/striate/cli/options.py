"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def expand_home[Value: (str, Path, None)](value: Value) -> Value:
    """Expand a leading `~`, which a shell leaves alone in `--out=~/x`. This is the callback of every path option."""
    if value is None or not str(value).startswith("~"):
        return value
    try:
        path = Path(value).expanduser()
    except RuntimeError:
        # No such user exists, so the tilde is part of a file name. An absolute path is not expanded again.
        path = Path(value).absolute()
    return type(value)(str(path))


DataArgument = Annotated[
    Path,
    Argument(
        callback=expand_home,
        help="A directory of class directories, or of images with labels, boxes, masks or captions.",
    ),
]
ModelArgument = Annotated[
    str,
    Argument(
        metavar="MODEL",
        callback=expand_home,
        help="A model's directory, an exported .onnx file, or a pretrained network such as resnet50.",
    ),
]
ModelOutputOption = Annotated[
    Path | None, Option(callback=expand_home, help="The model's directory.  [default: runs/<data name>]")
]
ReportOption = Annotated[Path | None, Option(callback=expand_home, help="Also write a report to this .html file.")]
OverwriteReportOption = Annotated[bool, Option("--overwrite", help="Replace the file at --report.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON, and nothing else, on stdout.")]
TaskOption = Annotated[
    str | None,
    Option(help="classify, detect, segment, instances, caption or generate.  [default: from the annotations]"),
]
LabelsOption = Annotated[
    str | None,
    Option(
        callback=expand_home,
        help="The file or directory of labels; 'folders' for class directories; 'none' for an unconditional GAN.",
    ),
]
LabelColumnOption = Annotated[str | None, Option(help="The column of labels in a table.")]
GroupOption = Annotated[
    str | None,
    Option(help="Keep a patient's or a video's images in one split: a column, or a pattern such as '(p\\d+)_'."),
]
IgnoreOption = Annotated[
    str | None, Option(help="Mask values or classes that are neither learned nor scored, such as 11 or 0,255.")
]
CropsOption = Annotated[
    int, Option(help="Test-time augmentation: average 1 view, 2 (with the mirror image) or 10 (corners and center).")
]
DeviceOption = Annotated[str, Option(help="auto, cpu, cuda, cuda:N or mps.")]
