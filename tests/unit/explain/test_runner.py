from pathlib import Path

import numpy as np
import pytest

from striate.errors import ImageError, InvalidParameterError, use_flag_syntax
from striate.explain.explanation import ExplainRequest
from striate.explain.runner import Method, run_method
from striate.transforms.preprocessing import Preprocessing
from tests.support.images import make_image, save_image


def add_inputs(model, context):
    for explain_input in context.iterate_inputs():
        context.explanation.add_picture(explain_input.name, explain_input.pixels, explain_input.image.to_rgb())


METHODS = {"gradcam": Method(add_inputs, ("layer",)), "maximise": Method(add_inputs)}
PREPROCESSING = Preprocessing(16)


def run_request(preprocessing=PREPROCESSING, **arguments):
    return run_method(METHODS, None, preprocessing, ExplainRequest(**arguments))


@pytest.mark.parametrize(
    ("method", "expected"),
    [(None, "gradcam"), ("Grad-CAM", "gradcam"), ("maximize", "maximise"), ("MAXIMISE", "maximise")],
)
def test_method_name_is_resolved(method, expected):
    assert run_request(images=[make_image(0)], method=method).method == expected


def test_unknown_method_lists_valid_names():
    with pytest.raises(InvalidParameterError, match="method must be one of gradcam, maximise, got 'lime'"):
        run_request(method="lime")


@pytest.mark.parametrize(("option", "value"), [("unit", 0), ("label", "cat"), ("text", "")])
def test_unsupported_option_is_refused(option, value):
    with pytest.raises(InvalidParameterError, match=f"^{option} does not apply to method='gradcam'"):
        run_request(images=[make_image(0)], **{option: value})


def test_error_names_flags_on_command_line():
    with use_flag_syntax(), pytest.raises(InvalidParameterError, match="--layer does not apply to --method maximise"):
        run_request(method="maximise", layer="conv1")


def test_missing_images_are_refused():
    with pytest.raises(InvalidParameterError, match="requires at least 1 image"):
        run_request()


def test_pictures_are_named_by_file_stem_or_index(tmp_path):
    save_image(make_image(0), tmp_path / "rose.png")
    assert run_request(images=[tmp_path / "rose.png", make_image(1)]).names == ["rose-gradcam", "image1-gradcam"]


def test_unreadable_image_is_skipped_and_reported():
    explanation = run_request(images=[b"not an image", make_image(0)])
    assert explanation.names == ["image1-gradcam"]
    assert [error.partition(":")[0] for error in explanation.errors] == ["image0"]


def test_image_that_preprocessing_refuses_is_skipped():
    unit_floats = np.random.default_rng(0).random((16, 16, 3), np.float32)
    explanation = run_request(Preprocessing(16, value_range=(0, 255)), images=[unit_floats, 255 * unit_floats])
    assert explanation.names == ["image1-gradcam"]


def test_request_without_readable_image_raises():
    with pytest.raises(ImageError, match=r"missing\.jpg"):
        run_request(images=[Path("missing.jpg")])
