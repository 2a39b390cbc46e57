import pytest

from striate.visualization.palette import BLACK, WHITE, choose_text_color, get_class_color


def test_class_colors_are_distinct():
    assert len({get_class_color(index) for index in range(255)}) == 255


@pytest.mark.parametrize(
    ("background", "expected"),
    [((255, 255, 0), BLACK), ((255, 0, 0), BLACK), ((0, 0, 255), WHITE), ((100, 100, 100), WHITE)],
)
def test_text_color_has_the_higher_wcag_contrast(background, expected):
    assert choose_text_color(background) == expected
