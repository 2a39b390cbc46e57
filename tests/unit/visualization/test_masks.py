import numpy as np
from PIL import Image

from striate.visualization.masks import draw_class_map, make_palette_image


def test_palette_image_keeps_class_indices():
    image = make_palette_image(np.uint8([[0, 7, 255]]))
    assert image.mode == "P"
    assert np.asarray(image).tolist() == [[0, 7, 255]]


def test_class_map_is_resized_to_the_canvas():
    assert draw_class_map(Image.new("RGB", (20, 10)), np.uint8([[0, 1]])).getbbox() == (10, 0, 20, 10)
