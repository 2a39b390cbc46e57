import inspect
from pathlib import Path

import pytest

from striate import errors
from striate.errors import StriateError, format_argument, format_parameter, use_flag_syntax

ERROR_TYPES = [
    error_type
    for _, error_type in inspect.getmembers(errors, inspect.isclass)
    if issubclass(error_type, StriateError) and error_type is not StriateError
]


@pytest.mark.parametrize("error_type", ERROR_TYPES)
def test_error_derives_from_a_specific_builtin(error_type):
    assert issubclass(error_type, (ValueError, TypeError, OSError, RuntimeError, ImportError))


@pytest.mark.parametrize("error_type", ERROR_TYPES)
def test_error_prints_its_message_alone(error_type):
    assert str(error_type("The cause.")) == "The cause."


def test_parameters_are_keywords_in_python():
    assert format_parameter("label_column") == "label_column"
    assert format_argument("out", Path("runs")) == "out='runs'"
    assert format_argument("overwrite", True) == "overwrite=True"


def test_parameters_are_flags_on_the_command_line():
    with use_flag_syntax():
        assert format_parameter("label_column") == "--label-column"
        assert format_argument("out", "my runs") == "--out 'my runs'"
        assert format_argument("overwrite", True) == "--overwrite"
    assert format_parameter("out") == "out"
