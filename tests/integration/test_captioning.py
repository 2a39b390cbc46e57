"""Captioners trained on scenes of discs at known positions, with Chinese captions."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import ImageDraw

import striate
from striate.tasks.captioning.regions import RegionFeatureExtractor
from tests.support.cli_in_process import invoke_cli, invoke_cli_json
from tests.support.images import make_image, save_image, write_text
from tests.support.scenes import DISC_COLORS, write_scenes

COLOR_WORDS = {"red": "红", "blue": "蓝", "green": "绿"}
IMAGE_SIZE = 192
TEST_IMAGE_COUNT = 20


def make_corner_scene(seed):
    """Return an image with one or two discs, each in a corner, and their centers by color."""
    rng = np.random.default_rng(seed)
    image = make_image(seed, (IMAGE_SIZE, IMAGE_SIZE))
    disc_count = 2 if seed % 3 < 2 else 1
    centers = {}
    for color, corner in zip(rng.permutation(list(DISC_COLORS))[:disc_count], rng.permutation(4)):
        x = 32 + 128 * (corner % 2)
        y = 32 + 128 * (corner // 2)
        centers[color] = (x, y)
        ImageDraw.Draw(image).ellipse((x - 24, y - 24, x + 24, y + 24), DISC_COLORS[color])
    return image, centers


def format_caption(colors):
    return "有" + "和".join(COLOR_WORDS[color] for color in sorted(colors)) + "。"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "scenes"
    for seed in range(110):
        image, centers = make_corner_scene(seed)
        path = save_image(image, root / ("test" if seed < TEST_IMAGE_COUNT else "train") / f"{seed}.jpg")
        write_text(path.with_suffix(".txt"), format_caption(centers))
    return root


@pytest.fixture(scope="module")
def captioner(dataset, tiny_backbone, tmp_path_factory):
    return striate.train(dataset, net=tiny_backbone, size=IMAGE_SIZE, out=tmp_path_factory.mktemp("models") / "model")


@pytest.fixture(scope="module")
def exported_captioner(captioner, tmp_path_factory):
    return striate.load(captioner.export(tmp_path_factory.mktemp("exports") / "model.onnx").path)


def test_predict_command_captions_unseen_scenes(captioner, dataset):
    captions = [row["caption"] for row in invoke_cli_json("predict", captioner.path, dataset / "test")]
    assert captions.count(format_caption(make_corner_scene(0)[1]).removesuffix("。")) > 2


def test_metrics_are_high_on_unseen_scenes(captioner, dataset):
    metrics = captioner.evaluate(dataset, report="report.html")
    assert metrics.images == TEST_IMAGE_COUNT
    assert metrics.bleu4 > 0.8
    assert metrics.text_to_image_r10 > 0.9


def test_each_stage_reports_its_validation_metric(captioner):
    last_records = {record.stage: record for record in captioner.history}
    assert {stage: record.val_metric for stage, record in last_records.items()} == {
        "alignment": "in-batch recall at 1",
        "decoder": "next-word accuracy",
    }
    assert last_records["decoder"].val_score > 0.8


def test_evaluate_search_and_align_do_not_import_torch(captioner, dataset):
    program = (
        "import sys, striate; model = striate.load(sys.argv[1]); model.evaluate(sys.argv[2]);"
        "model.search(sys.argv[3], '红'); model.explain(sys.argv[3]); print('torch' in sys.modules)"
    )
    command = [sys.executable, "-X", "utf8", "-c", program, captioner.path, dataset, dataset / "test/0.jpg"]
    assert subprocess.check_output(command, text=True) == "False\n"


def test_save_writes_an_image_and_its_caption(captioner, dataset):
    prediction = captioner.predict(dataset / "test/0.jpg", save="saved")
    assert sorted(path.name for path in Path("saved").iterdir()) == [".striate-predictions", "0.jpg", "0.txt"]
    assert Path("saved/0.txt").read_text(encoding="utf-8") == f"{prediction.caption}\n"


def test_search_ranks_matching_images_first(captioner, dataset):
    seeds = [seed for seed in range(TEST_IMAGE_COUNT) if set(make_corner_scene(seed)[1]) == {"red", "green"}]
    expected_paths = {str(dataset / f"test/{seed}.jpg") for seed in seeds}
    rows = invoke_cli_json("search", captioner.path, dataset / "test", "--text", "有绿和红", "--top", len(seeds))
    assert len(expected_paths & {row["path"] for row in rows}) >= len(seeds) - 1


def test_search_refuses_a_text_without_known_words(captioner, dataset):
    assert "knows none" in invoke_cli("search", captioner.path, dataset, "--text", "zebra", expected_status=2).stderr


def test_search_lists_unreadable_images_last(captioner, dataset):
    results = captioner.search(["missing.jpg", dataset / "test/0.jpg", dataset / "test/1.jpg"], "红", top=1)
    assert [list(result) for result in results] == [["path", "index", "score"], ["path", "index", "error"]]


def test_color_words_align_with_their_discs(captioner):
    is_correct = []
    for seed in range(200, 215):
        image, centers = make_corner_scene(seed)
        (facts,) = captioner.explain(image, "align", text=format_caption(centers)).facts.values()
        box_by_word = {fact["text"]: fact["box"] for fact in facts}
        for color in centers:
            x0, y0, x1, y1 = box_by_word[COLOR_WORDS[color]]
            enclosed_colors = [other for other, (x, y) in centers.items() if x0 < x < x1 and y0 < y < y1]
            is_correct.append(enclosed_colors == [color])
    assert np.mean(is_correct) >= 0.8


def test_region_phrases_use_the_vocabulary(captioner):
    (facts,) = captioner.explain(make_corner_scene(300)[0], "regions").facts.values()
    assert facts
    assert {character for fact in facts for character in fact["text"]} <= set("有和红蓝绿")


def test_export_captions_as_the_directory_does(captioner, exported_captioner):
    image, _ = make_corner_scene(300)
    assert exported_captioner.predict(image).caption == captioner.predict(image).caption


def test_export_evaluates_as_the_directory_does(captioner, exported_captioner, dataset):
    assert exported_captioner.evaluate(dataset) == captioner.evaluate(dataset)


@pytest.mark.parametrize("is_decoder_faulty", [True, False])
def test_export_with_one_faulty_half_is_not_written(captioner, is_decoder_faulty, monkeypatch):
    def shuffle_weights(graph):
        model = onnx.load_from_string(graph)
        rng = np.random.default_rng(0)
        for tensor in model.graph.initializer:
            weights = onnx.numpy_helper.to_array(tensor)
            if tensor.name.startswith("head/") == is_decoder_faulty and weights.ndim > 1 and weights.size > 64:
                shuffled = rng.permutation(weights.ravel()).reshape(weights.shape)
                tensor.CopyFrom(onnx.numpy_helper.from_array(shuffled, tensor.name))
        return model.SerializeToString()

    monkeypatch.setattr("striate.export.exporter.dequantize_matmuls", shuffle_weights)
    with pytest.raises(striate.ExportError, match="agreement"):
        captioner.export("model.onnx")


def test_format2_export_says_that_search_needs_the_directory(format2_directory):
    with pytest.raises(striate.UnsupportedOperationError, match="model's directory"):
        striate.load(format2_directory / "exports/caption-grid.onnx").search(make_image(0), "disc")


def test_export_of_a_format2_model_searches_as_its_directory_does(dataset, format2_directory):
    image_path = dataset / "test/0.jpg"
    for name in ("caption-grid", "caption-detector"):
        model = striate.load(format2_directory / "models" / name)
        exported_model = striate.load(model.export(f"{name}.onnx").path)
        assert exported_model.search(image_path, "red disc") == model.search(image_path, "red disc")


def test_detector_gives_the_regions_and_is_saved_in_the_model(dataset, tiny_backbone, tmp_path):
    scene_options = {"size": (IMAGE_SIZE, IMAGE_SIZE), "diameters": (44, 54), "class_names": tuple(DISC_COLORS)}
    detection_dataset = write_scenes(tmp_path / "boxes", 24, "voc", **scene_options)
    detector = striate.train(detection_dataset, net=tiny_backbone, size=128, epochs=16, out=tmp_path / "detector")
    model = striate.train(dataset, net=tiny_backbone, size=IMAGE_SIZE, epochs=1, detector=detector.path)
    shutil.rmtree(detector.path)

    image, centers = make_corner_scene(300)
    boxes = IMAGE_SIZE * RegionFeatureExtractor.from_runtime(striate.load(model.path).runtime).extract(image).boxes[1:3]
    rounded_centers = 32 * ((boxes[:, :2] + boxes[:, 2:]) / 2 / 32).round()
    assert sorted(map(tuple, rounded_centers.tolist())) == sorted(centers.values())
    assert str(tmp_path) not in (model.path / "model.json").read_text()


def test_captions_without_words_are_refused(tiny_backbone):
    images = [make_image(seed) for seed in range(4)]
    with pytest.raises(striate.DatasetError, match="captions contain words"):
        striate.train(images, ["...", "!", "?", "a dog"], task="caption", net=tiny_backbone)


def test_infeasible_time_budget_is_refused(dataset, tiny_backbone):
    with pytest.raises(striate.InvalidParameterError, match="cannot be met"):
        striate.train(dataset, net=tiny_backbone, time=0.1)


def test_ample_time_budget_keeps_the_default_size_and_the_epochs(tiny_backbone, tmp_path):
    model = striate.train(write_scenes(tmp_path, 8, "captions"), net=tiny_backbone, time="1h", epochs=1)
    assert model.manifest.preprocessing.size == 224
    assert [record.epoch for record in model.history] == [1, 1]
