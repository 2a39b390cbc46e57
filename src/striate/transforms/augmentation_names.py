"""The names of the augmentations. This module does not import torch."""

from collections.abc import Iterable

from striate.errors import InvalidParameterError, format_parameter

AUGMENTATION_NAMES = (
    "hflip",
    "vflip",
    "crop",
    "scale",
    "translate",
    "rotate",
    "shear",
    "elastic",
    "grey",
    "colour",
    "pca",
)
# Those that keep boxes axis-aligned, and so apply to detection and segmentation.
WINDOW_AUGMENTATION_NAMES = ("hflip", "vflip", "crop", "scale", "translate", "colour", "grey")

_ALIASES = {"color": "colour", "gray": "grey", "greyscale": "grey", "grayscale": "grey", "flip": "hflip"}


def parse_augmentations(value: str | Iterable[str] | None) -> tuple[str, ...] | None:
    """Parse the `augment` option: names in a sequence, or in a string that separates them by commas or spaces.

    Returns:
        Names from `AUGMENTATION_NAMES`. The tuple is empty for `none`. None or `auto` gives None, which leaves the
        choice to the task.

    Raises:
        InvalidParameterError: A name is unknown.
    """
    if value is None or (isinstance(value, str) and value == "auto"):
        return None
    words = value.replace(",", " ").split() if isinstance(value, str) else value
    names = tuple(_ALIASES.get(word, word) for word in words if word != "none")
    unknown_names = [name for name in names if name not in AUGMENTATION_NAMES]
    if unknown_names:
        raise InvalidParameterError(
            f"{format_parameter('augment')} must be auto, none, or names from {', '.join(AUGMENTATION_NAMES)}, "
            f"got {unknown_names[0]!r}."
        )
    return names
