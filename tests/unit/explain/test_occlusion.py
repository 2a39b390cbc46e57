import numpy as np
import pytest

from striate.explain.occlusion import compute_occlusion


def test_heatmap_matches_manual_computation():
    pixels = np.full((3, 3, 3), 132, np.uint8)
    # Of the four 2 x 2 windows, only the first covers the scored pixel, whose value drops by 132 - 128.
    heatmap = compute_occlusion(lambda batch: batch[:, 0, 0, 0].astype(float), pixels, cell_count=3, window_cells=2)
    # A corner is in 1 window, an edge in 2 and the center in 4, so the divisors are sqrt(4), sqrt(8) and sqrt(16).
    expected = [[2, 2**0.5, 0], [2**0.5, 1, 0], [0, 0, 0]]
    np.testing.assert_allclose(heatmap, expected, rtol=1e-6)


@pytest.mark.parametrize("size", [8, 13, 50])
def test_every_pixel_is_covered(size):
    heatmap = compute_occlusion(lambda batch: batch.mean((1, 2, 3)), np.full((size, size, 3), 255, np.uint8))
    assert heatmap.shape == (size, size)
    assert heatmap.min() > 0
