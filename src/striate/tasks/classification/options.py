"""What the training options mean for a classifier, and the input size that suits its images."""

from collections.abc import Sequence
from dataclasses import dataclass

from striate.data.classes import find_class_index
from striate.errors import InvalidParameterError, format_argument, format_parameter
from striate.models import catalog
from striate.models.weights_source import WeightsSource
from striate.training.config import TrainConfig
from striate.transforms.preprocessing import MAX_STRIDE

GRADIENT_OPTIONS = ("epochs", "lr", "batch", "optimizer", "loss", "scratch", "ensemble", "augment")
SUPPORTED_OPTIONS = (*GRADIENT_OPTIONS, "net", "size", "unfreeze", "recall", "ignore")

# Small images are enlarged, because pretrained filters expect coarser detail than a 64 px image has.
MIN_PRETRAINED_SIZE = 96
ENLARGEMENT_FACTOR = 1.5
PRETRAINED_SIZE_FRACTION = 6 / 7  # of the native size
MIN_COMPACT_SIZE = 8
MAX_COMPACT_SIZE = 64
# A network that was designed for images up to CIFAR's size also takes those from MIN_CIFAR_SIZE to MAX_COMPACT_SIZE.
CIFAR_SIZE = 32
MIN_CIFAR_SIZE = 24


@dataclass(frozen=True)
class RecallOption:
    """The parsed `recall` option."""

    class_index: int
    target_recall: float


def list_gradient_options(config: TrainConfig) -> list[str]:
    """Return the names of the explicit options that only gradient training can honor."""
    explicit_options = config.get_explicit_options()
    if not config.augmentations:
        explicit_options.pop("augment", None)
    return [name for name in GRADIENT_OPTIONS if name in explicit_options]


def validate_options(config: TrainConfig) -> None:
    """Raise `InvalidParameterError` for an option that a classifier would ignore."""
    config.require_supported(SUPPORTED_OPTIONS, "classification")
    gradient_options = list_gradient_options(config)
    if config.unfrozen_stage_count == 0 and gradient_options:
        raise InvalidParameterError(
            f"{format_parameter(gradient_options[0])} has no effect with {format_argument('unfreeze', config.unfreeze)}"
            ", which fits the head in closed form. Leave one of them out."
        )


def parse_recall_option(option: str | None, classes: Sequence[str], is_multilabel: bool) -> RecallOption | None:
    """Parse a value such as `defect=0.99`. Raises `InvalidParameterError` if it does not fit `classes`."""
    if option is None:
        return None
    if len(classes) != 2 or is_multilabel:
        actual = "multi-label data" if is_multilabel else len(classes)
        raise InvalidParameterError(
            f"{format_parameter('recall')} requires exactly two classes and one label per image, got {actual}."
        )
    class_name, _, fraction = str(option).rpartition("=")
    class_index = find_class_index(classes, class_name)
    if class_index is None or not fraction.replace(".", "", 1).isdecimal() or not 0 < float(fraction) < 1:
        raise InvalidParameterError(
            f"{format_parameter('recall')} must be a class ({' or '.join(classes)}) and a fraction below 1, "
            f"such as {classes[0]}=0.99, got {option!r}."
        )
    return RecallOption(class_index, float(fraction))


def round_to_stride(size: float) -> int:
    """Return the nearest positive multiple of `MAX_STRIDE`."""
    return MAX_STRIDE * max(1, round(size / MAX_STRIDE))


def select_input_size(source: WeightsSource | None, image_side: int) -> int:
    """Return the default input size, in pixels.

    Args:
        source: The network, or None for the compact one that `scratch` generates.
        image_side: The typical longer side of the training images.
    """
    compact_size = min(max(image_side, MIN_COMPACT_SIZE), MAX_COMPACT_SIZE)
    if source is None:
        return compact_size
    if source.fixed_size:
        return source.fixed_size
    if source.module is not None:
        return min(image_side, catalog.IMAGENET_SIZE)
    name = source.name.removeprefix(catalog.SPATIAL_TRANSFORMER_PREFIX)
    entry = catalog.find_catalog_entry(name)
    compound_scale = catalog.parse_compound_scale(name)
    if compound_scale:
        native_size = compound_scale.resolution
    elif entry:
        native_size = entry.size
    elif catalog.is_generated_name(name):
        return compact_size
    else:
        native_size = source.native_size
    if native_size <= CIFAR_SIZE:
        return image_side if MIN_CIFAR_SIZE <= image_side <= MAX_COMPACT_SIZE else native_size
    max_size = round_to_stride(native_size * PRETRAINED_SIZE_FRACTION) if source.is_pretrained else native_size
    return min(max_size, max(MIN_PRETRAINED_SIZE, round_to_stride(ENLARGEMENT_FACTOR * image_side)))
