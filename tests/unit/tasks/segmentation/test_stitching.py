import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from striate.inference.tiling import ResizedImage
from striate.tasks.segmentation.stitching import predict_class_map
from tests.support.images import make_image


def run_pointwise_graph(pixels):
    brightness = pixels[:, None, ::2, ::2, 0].astype(np.float32) - 128.3
    return {"logits": np.concatenate([brightness, -brightness], axis=1)}


@given(st.integers(1, 60), st.integers(1, 60), st.floats(0.3, 2.2))
def test_tiled_class_map_equals_the_untiled_one(row_count, column_count, scale):
    pixels = np.asarray(make_image(row_count, (32 * column_count, 32 * row_count)))
    original_size = (round(32 * column_count * scale), round(32 * row_count * scale))
    untiled_logits = Image.fromarray(run_pointwise_graph(pixels[None])["logits"][0, 1])
    expected_logits = np.asarray(untiled_logits.resize(original_size, Image.Resampling.BILINEAR))
    is_decisive = np.abs(expected_logits) > 1e-2

    class_map = predict_class_map(run_pointwise_graph, ResizedImage(pixels, original_size), class_count=2)

    assert np.array_equal(class_map[is_decisive], (expected_logits > 0)[is_decisive])
