"""Text whose size follows the image's."""

import functools
from collections.abc import Callable
from contextlib import suppress

from PIL import Image, ImageDraw, ImageFont

from striate.io.image import Size
from striate.visualization.palette import BLACK, WHITE

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

MIN_FONT_SIZE = 12
# Text stays legible when the whole image is shown at about 800 pixels.
FONT_SIZE_PER_IMAGE_SIDE = 1 / 55
LINE_HEIGHT_PER_FONT_SIZE = 1.3
CAPTION_FONT_SCALE = 1.25
# A narrower image is padded, so that a line of its caption holds several words.
MIN_CAPTION_WIDTH_IN_FONT_SIZES = 14
ELLIPSIS = "..."

# Pillow's built-in font covers little more than ASCII. These system fonts of Linux, macOS and Windows cover more.
_FALLBACK_FONT_FILES = ("DejaVuSans.ttf", "NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "arial.ttf", "msyh.ttc")
# No font has a glyph for this code point, so it renders as the font's placeholder.
_NONCHARACTER = "\uffff"


def choose_font_size(image_size: Size) -> int:
    """Return the font size, in pixels, for labels on an image of `image_size`."""
    return max(MIN_FONT_SIZE, round(max(image_size) * FONT_SIZE_PER_IMAGE_SIDE))


def load_font(font_size: int, text: str = "") -> Font:
    """Return Pillow's built-in font, or an installed font if only that has all the characters of `text`."""
    default_font = _load_default_font(font_size)
    if text.isascii() or _has_glyphs(default_font, text):
        return default_font
    for file_name in _FALLBACK_FONT_FILES:
        font = _load_system_font(file_name, font_size)
        if font is not None and _has_glyphs(font, text):
            return font
    return default_font


def truncate_text(text: str, font: Font, max_width: float) -> str:
    """Shorten a line to `max_width` pixels by removing its middle, so that a score at its end remains."""
    head = text[: len(text) // 2]
    tail = text[len(text) // 2 :]
    while font.getlength(text) > max_width and (head or tail):
        if len(head) > len(tail):
            head = head[:-1]
        else:
            tail = tail[1:]
        text = f"{head}{ELLIPSIS}{tail}"
    return text


def wrap_text(text: str, measure_width: Callable[[str], float], max_width: float) -> list[str]:
    """Break text into lines of at most `max_width`: at newlines, between words, and within a word that is too long."""
    lines = []
    for paragraph in text.splitlines():
        line = ""
        for word in paragraph.split():
            if line and measure_width(f"{line} {word}") <= max_width:
                line = f"{line} {word}"
                continue
            if line:
                lines.append(line)
            line = ""
            for character in word:
                if line and measure_width(line + character) > max_width:
                    lines.append(line)
                    line = ""
                line += character
        lines.append(line)
    return lines


def add_caption(image: Image.Image, text: str) -> Image.Image:
    """Return a new RGB image that has `text` in a white strip below `image`, wrapped to its width."""
    font_size = round(CAPTION_FONT_SCALE * choose_font_size(image.size))
    font = load_font(font_size, "".join(text.split()))
    padding = font_size // 2
    line_height = round(LINE_HEIGHT_PER_FONT_SIZE * font_size)
    width = max(image.width, MIN_CAPTION_WIDTH_IN_FONT_SIZES * font_size)
    lines = wrap_text(text, font.getlength, width - 2 * padding)

    output = Image.new("RGB", (width, image.height + len(lines) * line_height + 2 * padding), WHITE)
    output.paste(image, ((width - image.width) // 2, 0))
    draw = ImageDraw.Draw(output)
    for line_index, line in enumerate(lines):
        draw.text((padding, image.height + padding + line_index * line_height), line, BLACK, font)
    return output


def _has_glyphs(font: Font, text: str) -> bool:
    placeholder = bytes(font.getmask(_NONCHARACTER))
    return all(character.isascii() or bytes(font.getmask(character)) != placeholder for character in set(text))


_load_default_font = functools.lru_cache(maxsize=16)(ImageFont.load_default)


@functools.lru_cache(maxsize=32)
def _load_system_font(file_name: str, font_size: int) -> Font | None:
    with suppress(OSError):
        return ImageFont.truetype(file_name, font_size)
    return None
