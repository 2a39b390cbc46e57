import numpy as np
import pytest
from PIL import Image

from striate.errors import InvalidParameterError, UnsupportedOperationError
from striate.inference.runtime import Runtime
from striate.structures.boxes import compute_box_iou
from striate.tasks.detection import DetectionTask
from striate.tasks.detection.config import SelectiveSearchConfig
from striate.tasks.detection.predict import DetectedObject, DetectionPrediction
from striate.tasks.detection.selective_search import import_opencv, propose_boxes
from tests.support.images import make_image
from tests.support.scenes import make_scene

IMAGE = make_image(0, (200, 100))


@pytest.fixture
def prediction():
    objects = [
        DetectedObject(label="dog", confidence=0.9, box=[20.0, 10.0, 100.0, 50.0]),
        DetectedObject(label="cat", confidence=0.5, box=[150.4, 60.6, 200.0, 99.2]),
    ]
    return DetectionPrediction(classes=["cat", "dog"], size=IMAGE.size, objects=objects, source=IMAGE)


def test_arrays_follow_the_objects(prediction):
    assert prediction.boxes.dtype == np.float32
    assert prediction.boxes[0].tolist() == [20, 10, 100, 50]
    assert prediction.normalized_boxes[0] == pytest.approx([0.1, 0.1, 0.5, 0.5])
    assert prediction.scores == pytest.approx([0.9, 0.5])
    assert prediction.labels == ["dog", "cat"]


def test_empty_prediction_has_empty_arrays():
    prediction = DetectionPrediction(error="unreadable")
    assert (prediction.boxes.shape, prediction.normalized_boxes.shape, prediction.scores.shape) == (
        (0, 4),
        (0, 4),
        (0,),
    )


def test_crops_are_rounded_outward(prediction):
    assert np.array_equal(prediction.crop_objects()[1], np.asarray(IMAGE)[60:100, 150:200])


def test_crops_refuse_an_image_of_another_size(prediction):
    with pytest.raises(InvalidParameterError, match=r"\(200, 100\)"):
        prediction.crop_objects(Image.new("RGB", (10, 10)))


def test_mask_requires_an_instance_model(prediction):
    with pytest.raises(UnsupportedOperationError, match="instances"):
        prediction.mask(0)


def test_plot_enlarges_a_small_image(prediction):
    assert prediction.plot().size == (320, 160)


def test_proposed_regions_are_fractions_of_the_image(format2_directory):
    image, objects = make_scene(3)
    regions = DetectionTask().propose_regions(Runtime.open(format2_directory / "models" / "detect-dense"), image)
    expected_regions = np.array([box for _, box in objects]) / [128, 96, 128, 96]
    assert compute_box_iou(regions[:1], expected_regions).max() > 0.5


def test_selective_search_is_reproducible_and_restores_the_thread_count():
    thread_count = import_opencv().getNumThreads()
    pixels = np.asarray(make_scene(3)[0])
    config = SelectiveSearchConfig((10, 60), 20)
    assert np.array_equal(propose_boxes(pixels, config), propose_boxes(pixels, config))
    assert import_opencv().getNumThreads() == thread_count
