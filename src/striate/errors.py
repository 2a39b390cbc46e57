"""The errors that Striate raises, and how their messages name parameters.

Every error derives from `StriateError` and from the built-in exception that fits it, so callers may catch either.
A message names the subject, the cause and the fix. It refers to a parameter through `format_parameter` or
`format_argument`, which produce a keyword in Python and a flag on the command line.
"""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

_flag_syntax = False


class StriateError(Exception):
    """Base class. The command line prints the message alone and exits with status 2."""


class InvalidParameterError(StriateError, ValueError):
    """A parameter's value is out of range, or conflicts with another parameter or with the data."""


class InvalidTypeError(StriateError, TypeError):
    """An argument has a type that the function does not accept."""


class UnsupportedOperationError(StriateError, TypeError):
    """The model does not have the requested capability, such as `predict` on a GAN."""


class PathNotFoundError(StriateError, FileNotFoundError):
    """An input path does not exist."""


class OutputExistsError(StriateError, FileExistsError):
    """Writing would replace a file, a model or an interrupted run."""


class DatasetError(StriateError, ValueError):
    """A data set is malformed, ambiguous, past a limit or too small for the request."""


class ImageError(StriateError, ValueError):
    """One image cannot be used. Bulk operations record it and continue with the others."""


class ImageTooLargeError(ImageError):
    """An image is past a stated limit."""


class ModelFormatError(StriateError, ValueError):
    """A saved model, weights file or checkpoint is damaged or has an unsupported format."""


class TrainingError(StriateError, RuntimeError):
    """Training cannot continue. Its checkpoints are kept."""


class DivergenceError(TrainingError):
    """The loss or the weights are no longer finite."""


class ExportError(StriateError, RuntimeError):
    """A network cannot be converted to ONNX, or the converted graph does not match it."""


class DeviceError(StriateError, RuntimeError):
    """The requested device is unavailable."""


class NetworkAccessError(StriateError, ConnectionError):
    """A download failed, or the server cannot listen on its address."""


class MissingDependencyError(StriateError, ImportError):
    """An optional package is not installed."""


@contextmanager
def use_flag_syntax() -> Iterator[None]:
    """Render parameters as command-line flags in every thread of this process. Only the command line enters this."""
    global _flag_syntax
    previous = _flag_syntax
    _flag_syntax = True
    try:
        yield
    finally:
        _flag_syntax = previous


def format_parameter(name: str) -> str:
    """Return `label_column` in Python and `--label-column` on the command line."""
    return f"--{name.replace('_', '-')}" if _flag_syntax else name


def format_argument(name: str, value: object) -> str:
    """Return an argument as the user would type it.

    Args:
        name: The Python keyword, such as `task` or `overwrite`.
        value: Its value. True stands for a flag that takes no value.

    Returns:
        `task='detect'` or `overwrite=True` in Python; `--task detect` or `--overwrite` on the command line.
    """
    if not _flag_syntax:
        literal = value if isinstance(value, bool | int | float) else str(value)
        return f"{name}={literal!r}"
    if value is True:
        return format_parameter(name)
    return f"{format_parameter(name)} {shlex.quote(str(value))}"
