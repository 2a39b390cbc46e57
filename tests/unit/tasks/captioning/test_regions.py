import numpy as np
import pytest

from striate.errors import ImageError, InvalidParameterError
from striate.tasks.captioning.regions import (
    GRID_BOXES,
    RegionDetector,
    RegionFeatureExtractor,
    pool_region_features,
    select_region_boxes,
)
from striate.transforms.preprocessing import Preprocessing
from tests.support.images import make_image, save_image


class CountingBackend:
    batch_size = 1
    call_count = 0

    def __call__(self, pixels):
        self.call_count += 1
        return {f"map{stride}": pixels[:, ::stride, ::stride].astype(np.float32) for stride in (16, 32)}


def test_pooling_weights_cells_by_their_overlap():
    outputs = {"map16": np.array([[0.0, 6], [12, 18]]).reshape(1, 2, 2, 1), "map32": np.full((1, 1, 1, 1), 1e6)}
    boxes = np.array([[0, 0, 1, 1], [0, 0, 0.75, 0.5], [0.5, 0.5, 0.5, 0.5]])
    assert pool_region_features(outputs, boxes).tolist() == [[9, 60_000], [2, 60_000], [9, 60_000]]


def test_grid_fills_the_regions_that_detections_leave():
    boxes = select_region_boxes(np.array([[0.25, 0.25, 0.5, 0.5]]))
    assert boxes[:2].tolist() == [[0, 0, 1, 1], [0.25, 0.25, 0.5, 0.5]]
    np.testing.assert_array_equal(boxes[2:], GRID_BOXES[1:19])


@pytest.mark.parametrize("detection_count", [0, 30])
def test_region_count_is_constant(detection_count):
    assert select_region_boxes(np.zeros((detection_count, 4))).shape == (20, 4)


def test_features_are_cached_by_content_and_backend(tmp_path):
    sources = [save_image(make_image(0), tmp_path / "a.png"), make_image(1), np.asarray(make_image(2))]
    extractor = RegionFeatureExtractor(CountingBackend(), Preprocessing(64))
    computed = [features for _, features in extractor.iterate_features(sources, tmp_path)]
    extractor.backend.call_count = 0
    np.testing.assert_array_equal([features for _, features in extractor.iterate_features(sources, tmp_path)], computed)
    assert extractor.backend.call_count == 0
    assert extractor.count_cached(sources, tmp_path) == 3
    assert extractor.count_cached(sources, "another backend") == 0
    assert extractor.with_size(32).count_cached(sources, tmp_path) == 0


def test_unreadable_image_yields_its_error(tmp_path):
    extractor = RegionFeatureExtractor(CountingBackend(), Preprocessing(64))
    ((_, error),) = extractor.iterate_features([tmp_path / "missing.png"], tmp_path)
    assert isinstance(error, ImageError)


@pytest.mark.parametrize("name", ["models/segment", "exports/detect-dense.onnx"])
def test_detector_must_be_a_detectors_directory(name, format2_directory):
    with pytest.raises(InvalidParameterError, match="directory of a trained detector"):
        RegionDetector.open(format2_directory / name)
