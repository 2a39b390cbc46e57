import numpy as np
import pytest
from PIL import Image

from striate.io.decode import decode_image
from striate.structures.masks import CroppedMask
from striate.visualization.boxes import BoxOverlay, choose_label_box, draw_boxes
from striate.visualization.canvas import make_canvas

RED = (255, 0, 0)


def draw_on_black(size, overlay):
    return draw_boxes(make_canvas(decode_image(Image.new("RGB", size))), size, [overlay])


@pytest.mark.parametrize("side", [32, 640, 6000])
def test_line_and_label_scale_with_the_image(side):
    size = (side, side // 4)
    canvas = draw_on_black(size, BoxOverlay((side / 4, side / 8, side / 2, side / 4), RED, "cat 0.90"))
    assert canvas.width == max(side, 320)
    label_height = canvas.height / 2 - canvas.getbbox()[1]
    assert label_height >= max(15, canvas.width / 50)
    right_half_of_row = np.asarray(canvas.getchannel("R"))[canvas.height * 3 // 4, canvas.width * 3 // 8 :]
    assert np.count_nonzero(right_half_of_row) >= max(2, canvas.width / 450)


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        pytest.param((10, 50, 60, 90), (10, 40, 50, 50), id="above"),
        pytest.param((10, 3, 60, 90), (10, 3, 50, 13), id="inside at the top edge"),
        pytest.param((10, 3, 60, 8), (10, 8, 50, 18), id="below a flat box"),
        pytest.param((90, 50, 100, 90), (60, 40, 100, 50), id="moved left at the right edge"),
    ],
)
def test_label_position(box, expected):
    assert choose_label_box(box, (40, 10), (100, 100)) == expected


def test_label_avoids_another_label():
    assert choose_label_box((10, 50, 60, 90), (40, 10), (100, 100), [(0, 40, 40, 50)]) == (10, 50, 50, 60)


def test_mask_is_tinted_at_canvas_scale():
    mask = CroppedMask.from_array(np.ones((8, 8), bool), 8, 16)
    canvas = draw_on_black((32, 32), BoxOverlay(mask.box, RED, mask=mask))
    assert canvas.getbbox() == (80, 160, 160, 240)
    assert canvas.getpixel((120, 200)) == (110, 0, 0)


@pytest.mark.parametrize("size", [(1, 1), (2000, 3), (3, 2000)])
def test_empty_box_with_long_label_is_drawn_on_any_shape(size):
    assert draw_on_black(size, BoxOverlay((*size, *size), RED, "猫 é\n" * 50)).getbbox() is not None


def test_drawing_leaves_the_source_unchanged():
    image = Image.new("RGB", (400, 400))
    draw_boxes(make_canvas(decode_image(image)), image.size, [BoxOverlay((9, 9, 99, 99), RED)])
    assert image.getbbox() is None


def test_no_overlays_draw_nothing():
    assert draw_boxes(Image.new("RGB", (9, 9)), (9, 9), []).getbbox() is None
