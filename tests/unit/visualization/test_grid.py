import numpy as np
from PIL import Image

from striate.visualization.grid import concatenate_horizontally, make_grid


def test_grid_fills_rows_first():
    tiles = [np.full((2, 2), level, np.uint8) for level in (10, 20, 30)]
    levels = np.asarray(make_grid(tiles, column_count=2, tile_size=10).convert("L"))
    assert levels[9::14, 9::14].tolist() == [[10, 20], [30, 255]]


def test_long_caption_stays_above_its_tile():
    grid = make_grid([np.full((2, 2), 255, np.uint8)] * 2, 2, 60, ["a long caption " * 9])
    rows, columns = np.nonzero(np.asarray(grid.convert("L")) < 128)
    assert rows.max() < 22
    assert columns.max() < 64


def test_concatenation_fits_images_of_different_sizes():
    assert concatenate_horizontally([Image.new("RGB", (10, 5)), Image.new("RGB", (20, 8))]).size == (34, 8)
