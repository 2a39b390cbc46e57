import pytest

from striate.errors import InvalidParameterError
from striate.transforms.augmentation_names import parse_augmentations


@pytest.mark.parametrize(
    ("value", "expected"),
    [(None, None), ("auto", None), ("none", ()), ("flip, color", ("hflip", "colour")), (["gray"], ("grey",))],
)
def test_parse_augmentations(value, expected):
    assert parse_augmentations(value) == expected


def test_unknown_name_is_refused():
    with pytest.raises(InvalidParameterError, match=r"augment must be .* got 'blur'"):
        parse_augmentations("hflip,blur")
