"""Detection and instance segmentation, on generated scenes of discs."""

import csv
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fastapi.testclient import TestClient
from PIL import Image
from pycocotools.coco import COCO

import striate
from striate.data.loading import load_dataset
from striate.inference.backend import OnnxBackend
from striate.server.app import create_app
from tests.support.cli import run_cli
from tests.support.cli_in_process import invoke_cli_json
from tests.support.dense import compute_best_iou, draw_class_map
from tests.support.images import encode_image, make_image, save_image, write_text
from tests.support.scenes import format_voc, make_scene, write_scenes

OPTIONS = {"size": 110, "epochs": 16, "quiet": True}


@pytest.fixture(scope="module")
def disc_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "discs"
    write_scenes(root / "train", 40, "voc")
    write_scenes(root / "test", 12, "voc", seed=1)
    for index in range(6):
        save_image(make_image([9, index], (128, 96)), root / f"train/images/empty{index}.png")
        write_text(root / f"train/Annotations/empty{index}.xml", format_voc((128, 96), []))
    return root


@pytest.fixture(scope="module")
def detector(disc_dataset, tiny_backbone, tmp_path_factory):
    return striate.train(disc_dataset, net=tiny_backbone, out=tmp_path_factory.mktemp("models") / "discs", **OPTIONS)


@pytest.fixture(scope="module")
def instance_dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "instances"
    write_scenes(root / "train", 30, "instances")
    write_scenes(root / "test", 8, "instances", seed=1)
    return root


@pytest.fixture(scope="module")
def instance_model(instance_dataset, tiny_backbone, tmp_path_factory):
    out = tmp_path_factory.mktemp("models") / "instances"
    return striate.train(instance_dataset, task="instances", net=tiny_backbone, out=out, **OPTIONS)


def test_detector_is_accurate_on_the_test_split(detector, disc_dataset):
    metrics = detector.evaluate(disc_dataset)
    assert (metrics.scored_on, metrics.images) == ("test", 12)
    assert metrics.map50 > 0.95
    assert metrics.map > 0.6


def test_boxes_are_in_the_original_pixels(detector):
    image, objects = make_scene(77)
    prediction = detector.predict(image.resize((512, 384)))
    assert len(prediction.objects) == 3
    assert compute_best_iou(prediction, [(name, np.multiply(box, 4)) for name, box in objects]).min() > 0.7


@pytest.mark.parametrize("model_name", ["detector", "instance_model"])
def test_background_has_no_objects(model_name, request):
    assert request.getfixturevalue(model_name).predict(make_image(5, (128, 96))).objects == []


def test_report_draws_the_annotations(detector):
    assert "as they were read" in detector.report.read_text()


def test_each_epoch_reports_map50(detector):
    assert [(record.epoch, record.val_metric) for record in detector.history] == [
        (epoch, "mAP50") for epoch in (4, 8, 12, 16)
    ]
    assert detector.history[-1].val_score > 0.9


def test_evaluation_excludes_training_images(detector, disc_dataset):
    metrics = detector.evaluate(disc_dataset / "train")
    assert (metrics.images, metrics.scored_on) == (detector.scores.images, "val")
    assert metrics.map == pytest.approx(detector.scores.map)
    assert metrics.left_out == detector.manifest.training.image_count


def test_saved_labels_read_back_as_the_predictions(detector, tmp_path):
    paths = [save_image(make_scene(seed)[0], tmp_path / f"in{seed}" / "same.png") for seed in range(2)]
    results = invoke_cli_json("predict", detector.path, *paths, "--save", "out", "--out", "table.csv")
    expected = sorted((detected["label"], *detected["box"]) for result in results for detected in result["objects"])

    for data, labels in ((tmp_path, Path("out/coco.json").absolute()), ("out", "labels")):
        samples = load_dataset(data, labels=labels).samples
        instances = [instance for sample in samples for instance in sample.annotation.instances]
        assert len(samples) == 2
        assert sorted((instance.label, *instance.box) for instance in instances) == expected
    rows = csv.DictReader(Path("table.csv").read_text().splitlines())
    assert sorted((row["label"], *(float(row[key]) for key in ("x0", "y0", "x1", "y1"))) for row in rows) == expected


def test_evaluation_does_not_import_torch(detector, disc_dataset):
    program = (
        f"import striate, sys; striate.load({str(detector.path)!r}).evaluate({str(disc_dataset)!r}, report='r.html');"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_export_includes_nms(detector, tmp_path):
    image, _ = make_scene(78)
    prediction = detector.predict(image)
    result = detector.export(tmp_path / "detector.onnx")
    outputs = OnnxBackend(Path(result.path).read_bytes())(np.asarray(image)[None])
    assert result.agreement == 1
    assert outputs["boxes"][outputs["scores"] >= detector.scores.threshold] == pytest.approx(prediction.boxes, abs=0.06)
    assert striate.load(result.path).predict(image) == prediction


def test_server_matches_predict(detector):
    image, _ = make_scene(78)
    upload = {"file": ("a.png", encode_image(image))}
    with TestClient(create_app(detector), base_url="http://localhost") as client:
        assert client.post("/predict", files=upload).json()["objects"] == detector.predict(image).objects
        assert client.post("/picture", files=upload).headers["content-type"] == "image/jpeg"


def test_objects_are_counted_once_across_tiles(detector):
    image, objects = make_scene(80, (1900, 1100), object_count=600)
    prediction = detector.predict(image, tile=True)
    assert len(objects) == 600
    assert abs(len(prediction.objects) - 600) <= 12
    assert (compute_best_iou(prediction, objects) > 0.5).mean() > 0.97


@pytest.mark.parametrize(("kind", "epochs"), [("rcnn", None), ("fast-rcnn", 14), ("faster-rcnn", 14)])
def test_each_rcnn_trains_saves_and_predicts(kind, epochs, disc_dataset, tiny_backbone):
    trained = striate.train(disc_dataset, net=tiny_backbone, detector=kind, **OPTIONS | {"epochs": epochs})
    model = striate.load(trained.path)
    image, objects = make_scene(81, (160, 96))
    assert model.evaluate(disc_dataset).map50 > 0.7
    assert (compute_best_iou(model.predict(image), objects) > 0.5).sum() >= 2


def test_instance_masks_are_accurate(instance_model, instance_dataset):
    assert instance_model.evaluate(instance_dataset).mask_map50 > 0.9


def test_saved_instance_map_covers_the_objects(instance_model):
    image, objects = make_scene(82)
    instance_model.predict(image, save="out")
    expected = draw_class_map(image, objects) > 0
    with Image.open("out/masks/image.png") as instance_map:
        actual = np.asarray(instance_map) > 0
    assert (actual & expected).sum() / (actual | expected).sum() > 0.85


@pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")  # from pycocotools
def test_saved_coco_masks_equal_the_predicted_masks(instance_model):
    prediction = instance_model.predict(make_scene(82)[0], save="out")
    coco = COCO("out/coco.json")
    assert len(coco.dataset["annotations"]) == 3
    for index, annotation in enumerate(coco.dataset["annotations"]):
        assert np.array_equal(coco.annToMask(annotation), prediction.mask(index))
        assert prediction.objects[index].area == prediction.mask(index).sum()


def test_unfreezing_changes_only_the_last_stages(disc_dataset, tiny_backbone, detector):
    model = striate.train(disc_dataset, net=tiny_backbone, unfreeze=2, **OPTIONS | {"epochs": 8})
    frozen_weights = detector.runtime.artifact.read_weights()
    tuned_weights = model.runtime.artifact.read_weights()
    backbone_keys = [key for key in frozen_weights if key.startswith("members")]
    changed_keys = [key for key in backbone_keys if not np.array_equal(frozen_weights[key], tuned_weights[key])]

    assert "fine-tuned in its last 2 stages" in model.manifest.training.method
    assert model.evaluate(disc_dataset).map50 > 0.9
    assert {key.split(".")[3] for key in changed_keys} == {"layer3", "layer4"}
    assert not [key for key in changed_keys if "running" in key]


@pytest.mark.parametrize(
    "options",
    [{"ensemble": 2}, {"scratch": True}, {"augment": "elastic"}, {"detector": "yolo"}, {"lr": 1, "detector": "rcnn"}],
)
def test_inapplicable_option_is_refused(disc_dataset, tiny_backbone, options):
    with pytest.raises(striate.InvalidParameterError, match=next(iter(options))):
        striate.train(disc_dataset, net=tiny_backbone, **options)


@pytest.mark.parametrize("image_count", [1, 2])
def test_smallest_data_sets_claim_no_more_than_they_can(tiny_backbone, tmp_path, image_count):
    data = write_scenes(tmp_path, image_count, "voc", class_names=("red",))
    model = striate.train(data, net=tiny_backbone, size=64, epochs=2, quiet=True)
    assert model.scores.images == image_count - 1
    assert (model.scores.map is None) == (image_count == 1)
    assert model.predict(Image.new("RGB", (1, 1))).size == (1, 1)


def test_full_disk_leaves_no_truncated_file(detector, disc_dataset):
    resource = pytest.importorskip("resource")

    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    arguments = ["predict", detector.path, disc_dataset / "test", "--save", "out", "--out", "table.csv"]
    result = run_cli(*arguments, expected_status=2, preexec_fn=limit_file_size)
    assert "too large" in result.stderr
    assert not [path for path in Path().rglob("*") if path.is_file()]
