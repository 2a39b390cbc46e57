"""Class colors."""

import colorsys

from striate.structures.masks import IGNORE_INDEX

Color = tuple[int, int, int]

BLACK: Color = (0, 0, 0)
WHITE: Color = (255, 255, 255)

_FIRST_HUE = 0.33
# Steps of the golden ratio keep all hues far apart, for any number of classes.
_HUE_STEP = 0.618
_SATURATIONS = (0.9, 0.6, 1)
_VALUES = (1, 1, 0.7, 0.9)
# Black and white have the same WCAG contrast ratio, 4.6, with a background of this relative luminance.
_EQUAL_CONTRAST_LUMINANCE = 0.179


def get_class_color(class_index: int) -> Color:
    """Return the RGB color of a class. Consecutive indices get distant hues."""
    hue = (_FIRST_HUE + class_index * _HUE_STEP) % 1
    saturation = _SATURATIONS[class_index % len(_SATURATIONS)]
    value = _VALUES[class_index % len(_VALUES)]
    red, green, blue = colorsys.hsv_to_rgb(hue, saturation, value)
    return round(255 * red), round(255 * green), round(255 * blue)


def choose_text_color(background: Color) -> Color:
    """Return black or white, whichever has the higher contrast with `background`."""
    red, green, blue = (_linearize_srgb(level / 255) for level in background)
    luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    return BLACK if luminance > _EQUAL_CONTRAST_LUMINANCE else WHITE


def _linearize_srgb(value: float) -> float:
    return value / 12.92 if value <= 0.04045 else ((value + 0.055) / 1.055) ** 2.4


# The flat palette of class maps: class 0 is black, and `IGNORE_INDEX` is white.
PALETTE = [*BLACK, *(level for index in range(1, IGNORE_INDEX) for level in get_class_color(index)), *WHITE]
