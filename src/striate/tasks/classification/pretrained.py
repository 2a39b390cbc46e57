"""Published ImageNet classifiers by name, kept in the cache as saved models."""

from contextlib import suppress
from pathlib import Path

from striate.artifacts.directory import open_model_directory, write_model_directory
from striate.errors import InvalidParameterError, StriateError, format_argument
from striate.features.cache_layout import get_backbone_directory
from striate.logging import log_info
from striate.models.catalog import find_catalog_entry
from striate.models.weights_source import resolve_weights


def find_pretrained_model(name: str) -> Path | None:
    """Return the model directory of a published network, or None if `name` does not name one.

    The first call for a network downloads and converts it, which imports torch.

    Args:
        name: A catalog name, or a timm name with its ImageNet-1k tag, such as `resnet18.tv_in1k`.

    Raises:
        InvalidParameterError: The architecture has no pretrained ImageNet-1k weights.
    """
    reference = _find_reference(name)
    if reference is None:
        return None
    directory = get_backbone_directory("published", reference)
    with suppress(StriateError):
        open_model_directory(directory).read_graph()
        return directory
    log_info(f"Converting {reference} (once only).")
    from striate.tasks.classification.imagenet import build_imagenet_artifact

    write_model_directory(directory, build_imagenet_artifact(resolve_weights(reference), directory))
    return directory


def _find_reference(name: str) -> str | None:
    entry = find_catalog_entry(name)
    if entry is None:
        is_tagged_timm_name = name.endswith("in1k") and "." in name and Path(name).name == name
        return name if is_tagged_timm_name else None
    if not entry.is_pretrained:
        raise InvalidParameterError(
            f"{name} has no pretrained weights. Train it on your data with {format_argument('net', name)}."
        )
    return entry.reference
