"""`Model.predict` on every form of input."""

import io
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import striate
from tests.support.images import CLASS_COLORS, encode_image, make_image, save_image

IMAGE = make_image(7, color=CLASS_COLORS["blue"])
PIXELS = np.asarray(IMAGE)
SINGLE_IMAGE_FORMS = {
    "path": lambda: save_image(IMAGE, Path("a.png")),
    "string": lambda: str(save_image(IMAGE, Path("a.png"))),
    "bytes": lambda: encode_image(IMAGE),
    "file object": lambda: io.BytesIO(encode_image(IMAGE)),
    "HWC array": lambda: PIXELS,
    "CHW array": lambda: PIXELS.transpose(2, 0, 1),
    "HWC tensor": lambda: torch.tensor(PIXELS),
    "CHW tensor": lambda: torch.tensor(PIXELS).permute(2, 0, 1),
    "CHW float tensor": lambda: torch.tensor(PIXELS).permute(2, 0, 1) / 255,
}


@pytest.mark.parametrize("form", SINGLE_IMAGE_FORMS)
def test_every_form_of_one_image_gives_the_same_prediction(classifier, form):
    prediction = classifier.predict(SINGLE_IMAGE_FORMS[form]())
    assert prediction.label == "blue"
    assert prediction.probabilities == classifier.predict(IMAGE).probabilities


def test_dataframe_is_read_by_its_image_column(classifier, color_dataset):
    paths = [str(color_dataset / "test" / name / "1-0.jpg") for name in CLASS_COLORS]
    frame = pd.DataFrame({"id": [1, 2, 3], "file": paths})
    assert [prediction.label for prediction in classifier.predict(frame)] == list(CLASS_COLORS)


def test_unreadable_single_image_raises(classifier):
    with pytest.raises(striate.StriateError, match=r"gone\.png"):
        classifier.predict("gone.png")


def test_stream_reads_a_bounded_distance_ahead(classifier):
    requested_seeds = []
    next(classifier.stream(requested_seeds.append(seed) or make_image(seed) for seed in range(10**6)))
    assert len(requested_seeds) <= 16 * (4 * os.cpu_count() + 1)


def test_stream_does_not_keep_images_in_memory(classifier):
    prediction = next(classifier.stream([IMAGE]))
    with pytest.raises(ValueError, match="image="):
        prediction.plot()
    assert prediction.plot(IMAGE) == classifier.predict(IMAGE).plot()


def test_threads_get_their_own_predictions(classifier):
    images = [make_image(seed) for seed in range(40)]
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(classifier.predict, images)) == classifier.predict(images)


def test_save_files_an_array_under_its_class(classifier):
    classifier.predict(PIXELS, save="sorted")
    assert [path.parent.name for path in Path("sorted").glob("*/*.png")] == ["blue"]


def test_float_scale_other_than_the_training_sets_is_refused(tiny_backbone):
    images = [
        np.asarray(make_image([0, *color, seed], color=color), float)
        for color in CLASS_COLORS.values()
        for seed in range(5)
    ]
    model = striate.train(images, np.repeat(list(CLASS_COLORS), 5), net=tiny_backbone)
    assert model.predict(PIXELS.astype(float)).label == "blue"
    with pytest.raises(striate.StriateError, match="0 to 255"):
        model.predict(PIXELS / 255)


def test_option_of_another_task_is_refused(classifier):
    with pytest.raises(ValueError, match=r"^confidence does not apply"):
        classifier.predict(IMAGE, confidence=0.5)


def test_notebook_shows_a_picture(classifier):
    assert classifier.predict(IMAGE)._repr_jpeg_().startswith(b"\xff\xd8")
