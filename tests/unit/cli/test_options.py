import typing
from pathlib import Path

import pytest

from striate.cli.main import COMMANDS
from striate.cli.options import expand_home


@pytest.mark.parametrize("value_type", [str, Path])
def test_tilde_is_expanded(value_type):
    assert expand_home(value_type("~/x")) == value_type(Path.home() / "x")


@pytest.mark.parametrize("value", [None, "./a~", "resnet18"])
def test_other_values_are_unchanged(value):
    assert expand_home(value) == value


def test_tilde_that_names_no_user_is_part_of_a_file_name():
    assert expand_home(Path("~draft.csv")).expanduser() == Path.cwd() / "~draft.csv"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_path_parameter_expands_the_tilde(command):
    for name, annotation in typing.get_type_hints(command, include_extras=True).items():
        if name != "return" and annotation.__origin__ in (Path, Path | None):
            assert annotation.__metadata__[0].callback is expand_home, name
