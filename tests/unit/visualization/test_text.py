from PIL import Image, ImageOps

from striate.visualization.text import add_caption, load_font, truncate_text, wrap_text


def test_wrap_breaks_at_newlines_between_words_and_within_long_words():
    assert wrap_text("a red disc\nb abcdefgh", len, 5) == ["a red", "disc", "b", "abcde", "fgh"]


def test_truncation_keeps_the_score():
    font = load_font(12)
    text = truncate_text("a very long class name " * 5 + "0.93", font, 100)
    assert text.endswith("0.93")
    assert font.getlength(text) <= 100


def test_long_caption_wraps_within_the_image_width():
    image = Image.new("RGB", (320, 100), "white")
    captioned = add_caption(image, "a dog runs across the grass " * 8)
    _, top, right, bottom = ImageOps.invert(captioned).getbbox()
    assert captioned.width == 320
    assert right < 320
    assert image.height < top < bottom < captioned.height
    assert captioned.height > add_caption(image, "a dog").height + 40
