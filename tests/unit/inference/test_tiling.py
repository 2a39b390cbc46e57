from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from striate.errors import ImageTooLargeError
from striate.inference.tiling import ResizedImage, compute_tile_spans
from striate.io.decode import decode_image
from striate.transforms.preprocessing import Preprocessing


@given(st.integers(25, 300), st.integers(64, 384))
def test_tiles_cover_the_image_with_equal_aligned_spans(cell_count, overlap):
    spans, _ = compute_tile_spans((768, 32 * cell_count), overlap)
    assert (spans[0].start, spans[-1].stop) == (0, 32 * cell_count)
    assert len({span.stop - span.start for span in spans}) == 1
    assert spans[0].stop <= 768
    assert all(span.start % 32 == 0 for span in spans)
    assert all(span.stop - next_span.start >= overlap for span, next_span in pairwise(spans))


def test_panorama_with_few_pixels_is_one_tile():
    assert compute_tile_spans((3200, 160)) == ([slice(0, 160)], [slice(0, 3200)])


def test_enlargement_past_the_pixel_limit_is_refused():
    image = decode_image(np.zeros((100, 100, 3), np.uint8))
    with pytest.raises(ImageTooLargeError, match="at this model's scale"):
        ResizedImage.from_decoded(image, Preprocessing(64, "scale", scale=256))
