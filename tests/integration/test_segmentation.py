"""Semantic segmentation, on generated scenes of discs."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from sklearn.metrics import jaccard_score

import striate
from striate.inference.runtime import Runtime
from tests.support.cli_in_process import invoke_cli_json
from tests.support.dense import draw_class_map
from tests.support.images import make_image, save_image
from tests.support.scenes import make_scene, write_scenes

OPTIONS = {"size": 110, "epochs": 20, "quiet": True}


@pytest.fixture(scope="module")
def disc_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "discs"
    write_scenes(root / "train", 24, "classes")
    write_scenes(root / "test", 8, "classes", seed=1)
    return root


@pytest.fixture(scope="module")
def segmenter(disc_dataset, tiny_backbone, tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "discs"
    return striate.train(disc_dataset, task="segment", net=tiny_backbone, out=out, **OPTIONS)


def read_image(path):
    with Image.open(path) as image:
        return image.copy()


def test_miou_is_that_of_the_saved_masks(segmenter, disc_dataset):
    metrics = segmenter.evaluate(disc_dataset)
    results = invoke_cli_json("predict", segmenter.path, disc_dataset / "test/images", "--save", "out")
    masks = [read_image(f"out/masks/{index}.png") for index in range(8)]
    targets = [read_image(disc_dataset / f"test/masks/{index}.png") for index in range(8)]

    assert {(mask.mode, mask.size) for mask in masks} == {("P", (128, 96))}
    assert metrics.miou == pytest.approx(jaccard_score(np.ravel(targets), np.ravel(masks), average="macro"))
    assert metrics.miou > 0.85
    assert [list(result["areas"].values()) for result in results] == [mask.histogram()[:3] for mask in masks]


def test_report_shows_the_worst_images(segmenter, disc_dataset):
    segmenter.evaluate(disc_dataset, report="report.html")
    assert "Images with the lowest mIoU" in Path("report.html").read_text()


def test_last_epoch_estimates_the_final_miou(segmenter):
    assert {record.val_metric for record in segmenter.history} == {"mIoU"}
    assert segmenter.history[-1].val_score == pytest.approx(segmenter.scores.miou, abs=0.06)


def test_inputs_with_one_name_keep_their_own_outputs(segmenter, tmp_path):
    names = ["a/x.png", "b/x.png", "b/x.bmp"]
    paths = [save_image(make_scene(seed)[0], tmp_path / name) for seed, name in enumerate(names)]
    for prediction, stem in zip(segmenter.predict(paths, save="out"), ["x", "x-2", "x-3"], strict=True):
        assert np.array_equal(read_image(f"out/masks/{stem}.png"), prediction.mask)
        assert Path(f"out/{stem}.jpg").exists()


def test_large_image_is_tiled(segmenter):
    image, objects = make_scene(5, (1700, 1000), object_count=300)
    mask = segmenter.predict(image, tile=True).mask
    assert jaccard_score(draw_class_map(image, objects).ravel(), mask.ravel(), average="macro") > 0.8


def test_export_gives_the_same_prediction(segmenter, tmp_path):
    image, _ = make_scene(6, (200, 90))
    assert striate.load(segmenter.export(tmp_path / "segmenter.onnx").path).predict(image) == segmenter.predict(image)


def test_torch_backend_gives_the_same_mask(segmenter):
    image, _ = make_scene(6, (200, 90))
    artifact = segmenter.runtime.artifact
    torch_model = striate.Model(Runtime(artifact, lambda: segmenter.task.create_torch_backend(artifact, "cpu")))
    assert (torch_model.predict(image).mask == segmenter.predict(image).mask).mean() > 0.999


def test_thin_lines_on_one_percent_of_the_pixels_are_learned(tiny_backbone, tmp_path):
    for index in range(24):
        image = make_image(index, (160, 160))
        mask = Image.new("L", (160, 160))
        x, y = np.random.default_rng(index).integers(0, 80, 2).tolist()
        for canvas, color in ((image, (0, 0, 0)), (mask, 255)):
            ImageDraw.Draw(canvas).line((x, y, x + 70, y + 2 * index), color, 3)
        save_image(image, tmp_path / f"{index}.jpg")
        save_image(mask, tmp_path / f"{index}.png")
    line_metrics = striate.train(tmp_path, net=tiny_backbone, **OPTIONS | {"size": 160}).scores.per_class["1"]
    assert line_metrics.share < 0.012
    assert line_metrics.dice > 0.7


def test_mask_colors_keep_their_classes_where_some_are_absent(tiny_backbone, tmp_path):
    colors = np.array([[0, 0, 0], [0, 0, 200], [200, 0, 0]], np.uint8)
    for directory_name, class_names in (("all", ("red", "blue")), ("blue", ("blue",))):
        for index in range(12):
            image, objects = make_scene([len(class_names), index], class_names=class_names)
            save_image(image, tmp_path / directory_name / f"{index}.jpg")
            mask = Image.fromarray(colors[draw_class_map(image, objects)])
            save_image(mask, tmp_path / directory_name / f"{index}.png")
    metrics = striate.train(tmp_path / "all", net=tiny_backbone, **OPTIONS).evaluate(tmp_path / "blue")
    assert metrics.per_class["2"].iou > 0.7


def test_missing_validation_mask_is_skipped_and_named(tiny_backbone, tmp_path):
    write_scenes(tmp_path / "train", 6, "classes")
    write_scenes(tmp_path / "val", 3, "classes", seed=1)
    mask_path = tmp_path / "val/masks/0.png"
    options = {"task": "segment", "size": 64, "epochs": 1, "unfreeze": "none"}
    model = striate.train(tmp_path, net=tiny_backbone, on_epoch_end=lambda _: mask_path.unlink(True), **options)
    assert (model.scores.images, model.scores.unreadable) == (2, ["val/images/0.png"])
