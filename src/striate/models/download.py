"""Downloading pretrained weights, with no telemetry and no output other than Striate's own."""

import contextvars
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlparse

import torch

from striate.artifacts.artifact import WEIGHTS_FILE
from striate.concurrency import share_between_threads
from striate.errors import InvalidParameterError, NetworkAccessError, format_argument, format_parameter
from striate.logging import log_info, track_progress
from striate.models.builder import make_unknown_name_error


@dataclass(frozen=True)
class HubFile:
    """A file in the Hugging Face cache, and the commit of its repository."""

    path: Path
    revision: str


def fetch_timm_weights(name: str) -> HubFile:
    """Return the pretrained weights of a timm network, from the Hugging Face cache or else from the hub.

    Raises:
        InvalidParameterError: If `name` is unknown or has no pretrained weights.
        NetworkAccessError: If the download fails.
    """
    import huggingface_hub

    repository = _get_hub_repository(name)
    # The cache comes first, so that a machine with no network does not wait for a timeout.
    path = huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE)
    if not isinstance(path, str):
        log_info(f"Downloading {repository} from huggingface.co.")
        try:
            with _silence_hub_client(), track_progress("Downloading", 1) as report_progress:
                progress_class = _create_progress_class(report_progress)
                path = huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE, tqdm_class=progress_class)
        except Exception as error:  # the hub client raises its HTTP library's errors as well as its own
            raise _make_download_error(name, error) from error
    # The cache's layout is snapshots/<commit>/<file>.
    return HubFile(Path(path), revision=Path(path).parent.name)


def fetch_torchvision_weights(name: str, url: str) -> dict[str, torch.Tensor]:
    """Return the state dict at `url`, from torch's checkpoint cache or else from the network.

    Raises:
        NetworkAccessError: If the download fails, or the file does not match the hash in its name.
    """
    path = Path(torch.hub.get_dir()) / "checkpoints" / Path(urlparse(url).path).name
    try:
        if not path.exists():
            log_info(f"Downloading {name} from {urlparse(url).hostname}.")
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), hash_prefix=path.stem.rpartition("-")[2], progress=False)
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError) as error:
        raise _make_download_error(name, error) from error


def _get_hub_repository(name: str) -> str:
    import timm

    try:
        pretrained_config = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise make_unknown_name_error(name) from error
    if not pretrained_config or not pretrained_config.hf_hub_id:
        raise InvalidParameterError(
            f"{name} has no pretrained weights. Add {format_argument('scratch', True)} to train it from random ones."
        )
    return pretrained_config.hf_hub_id


@share_between_threads
@contextmanager
def _silence_hub_client() -> Iterator[None]:
    """Turn off the hub client's telemetry, log messages and warnings. It reads its environment only on import."""
    from huggingface_hub import constants

    logger = logging.getLogger("huggingface_hub")
    previous_level = logger.level
    was_telemetry_disabled = constants.HF_HUB_DISABLE_TELEMETRY
    logger.setLevel(logging.CRITICAL)
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="huggingface_hub")
            yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_telemetry_disabled
        logger.setLevel(previous_level)


def _create_progress_class(report_progress: Callable[[float], None]) -> Any:
    """Return a replacement for tqdm that passes the completed fraction to `report_progress`."""
    # The Xet client reports from its own thread, which must see whether the caller silenced logging.
    context = contextvars.copy_context()

    class DownloadProgress:
        def __init__(self, *, total: int | None = None, initial: int = 0, **display_options: object) -> None:
            self.total = total
            self.completed_bytes = initial

        def update(self, byte_count: int = 1) -> None:
            self.completed_bytes += byte_count
            if self.total:
                context.copy().run(report_progress, self.completed_bytes / self.total)

        def ignore_call(self, *args: object, **kwargs: object) -> None:
            pass

        def __enter__(self) -> Self:
            return self

        # With `update_transfer` defined, the Xet client uses one bar instead of two.
        __exit__ = close = set_postfix_str = update_transfer = set_transfer_postfix_str = ignore_call

    return DownloadProgress


def _make_download_error(name: str, error: Exception) -> NetworkAccessError:
    return NetworkAccessError(
        f"The pretrained weights of {name} could not be downloaded ({type(error).__name__}). Check the network, set "
        f"{format_parameter('net')} to a weights directory, or add {format_argument('scratch', True)} to train from "
        "random weights."
    )
