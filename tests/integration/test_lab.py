"""Every experiment, run once at a tiny size. The tests of one experiment share that run."""

import functools
import html
import logging
import math
import struct

import numpy as np
import optuna
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

import striate
from striate import lab
from striate.lab.experiments.search import Architecture
from tests.support.images import load_digits, make_image, save_image
from tests.support.scenes import write_scenes

COLUMN_KEYS = {
    "convolution": "operation kernel stride padding output formula",
    "mlp-vs-cnn": "net parameters seconds test_error published",
    "activations": "activation lr steps train_error first_gradient published",
    "learning-rate": "rate lr loss test_error expected",
    "blocks": "block parameters multiply_adds test_error seconds expected",
    "depth": "net parameters train_error test_error seconds published",
    "transfer": "images from_scratch frozen fine_tuned seconds expected",
    "tricks": "remedy train_error test_error change expected",
    "transformer": "net parameters seed_0 seed_1 seed_2 test_error seconds expected",
    "imagenet": "net year top1_error top5_error milliseconds published",
    "detectors": "detector map50 map seconds milliseconds published",
    "search": "trial depth width kernel multiply_adds val_error test_error",
}


def write_idx_digits(directory):
    """Write scikit-learn's digits in MNIST's format, which loads much faster than one file per image."""
    directory.mkdir()
    images, labels = load_digits(1797)
    is_test = np.arange(len(labels)) % 5 == 0
    for prefix, mask in (("train", ~is_test), ("t10k", is_test)):
        for name, array in (("images-idx3", images[mask]), ("labels-idx1", labels[mask])):
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            (directory / f"{prefix}-{name}-ubyte").write_bytes(header + array.astype(np.uint8).tobytes())
    return directory


def write_imagenet_sample(directory):
    """Write one photo of a flower twice: with the WordNet id of a daisy, and with that of a tench."""
    for name in ("n11939491_daisy.jpg", "n01440764_mislabeled.jpg"):
        save_image(Image.fromarray(load_sample_image("flower.jpg")), directory / name)
    return directory


@pytest.fixture(scope="module")
def get_result(tmp_path_factory, color_dataset, tiny_backbone):
    """Return a function from an experiment's name to its cached result."""
    root = tmp_path_factory.mktemp("lab")
    photo = save_image(make_image(0), root / "photo.jpg")
    digits = write_idx_digits(root / "digits")
    scenes = write_scenes(root / "discs", 14, "voc", size=(64, 64), object_count=1)
    arguments = {
        "convolution": (photo, {"side": 33, "matrix_side": 8}),
        "mlp-vs-cnn": (digits, {"side": 12, "steps": 60, "members": 2, "checks": 2}),
        "activations": (digits, {"side": 8, "steps": 100, "rates": (0.03,), "checks": 5}),
        "learning-rate": (digits, {"side": 16, "steps": 80, "checks": 2}),
        "blocks": (color_dataset, {"side": 16, "steps": 1}),
        "depth": (color_dataset, {"side": 8, "steps": 1, "batch": 8, "checks": 1}),
        "transfer": (color_dataset, {"net": tiny_backbone, "side": 32, "amounts": (30,), "shown": 30}),
        "tricks": (color_dataset, {"side": 16, "steps": 10, "members": 2, "checks": 2}),
        "transformer": (color_dataset, {"steps": 1, "checks": 1}),
        "imagenet": (write_imagenet_sample(root / "imagenet"), {"nets": ("resnet18", "zfnet")}),
        "detectors": (scenes, {"time": None, "net": tiny_backbone, "timed_images": 1, "epochs": 1}),
        "search": (color_dataset, {"side": 16, "trials": 4, "steps": 3, "multiply_adds": 500_000}),
    }

    @functools.cache
    def run_experiment(name):
        data, settings = arguments[name]
        return lab.run(name, data, out=root / f"{name}.html", quiet=True, **settings)

    return run_experiment


def index_rows(result):
    """Return the rows by the value of their first column."""
    return {row[result.columns[0].key]: row for row in result.rows}


@pytest.mark.parametrize("name", lab.EXPERIMENTS)
class TestEveryExperiment:
    def test_rows_have_stable_keys(self, get_result, name):
        assert list(get_result(name).rows[0]) == COLUMN_KEYS[name].split()

    def test_result_has_a_verdict(self, get_result, name):
        assert get_result(name).verdict

    def test_page_has_an_inline_plot_and_no_url(self, get_result, name):
        page = get_result(name).page.read_text(encoding="utf-8")
        assert "<svg" in page
        assert "://" not in page

    def test_page_contains_the_table(self, get_result, name):
        result = get_result(name)
        page = html.unescape(result.page.read_text(encoding="utf-8"))
        assert all(cell in page for row in result.table.rows for cell in row)

    def test_values_are_finite(self, get_result, name):
        values = [value for row in get_result(name).rows for value in row.values()]
        assert all(math.isfinite(value) for value in values if isinstance(value, float))

    def test_error_rates_are_fractions(self, get_result, name):
        error_rates = [value for row in get_result(name).rows for key, value in row.items() if key.endswith("error")]
        assert all(0 <= value <= 1 for value in error_rates if value is not None)


def test_convolution_output_sizes_match_the_formula(get_result):
    rows = get_result("convolution").rows
    expected_sizes = [31, 31, 33, 47, 17, 9, 16, 8]
    assert [row["output"] for row in rows] == expected_sizes
    assert [row["formula"] for row in rows] == expected_sizes


def test_convolution_confirms_every_claim_on_the_sample_photo():
    verdict = lab.run("convolution", side=16, matrix_side=8).verdict
    assert [sentence.partition(":")[0] for sentence in verdict] == ["Seen"] * 3


def test_mlp_vs_cnn_adds_an_ensemble_row(get_result):
    rows = index_rows(get_result("mlp-vs-cnn"))
    assert list(rows) == ["MLP", "simple CNN", "LeNet-5", "deeper CNN", "ensemble of 2"]
    assert rows["ensemble of 2"]["parameters"] == 2 * rows["deeper CNN"]["parameters"]


def test_mlp_vs_cnn_learns_the_digits(get_result):
    rows = index_rows(get_result("mlp-vs-cnn"))
    assert rows["ensemble of 2"]["test_error"] < 0.2
    assert rows["MLP"]["test_error"] < 0.4


def test_relu_reaches_the_target_error_but_sigmoid_does_not(get_result):
    rows = index_rows(get_result("activations"))
    assert rows["relu"]["steps"] <= 100
    assert rows["sigmoid"]["steps"] is None


def test_sigmoid_gradient_vanishes(get_result):
    rows = index_rows(get_result("activations"))
    assert rows["relu"]["first_gradient"] > 10 * rows["sigmoid"]["first_gradient"]


def test_only_the_suitable_learning_rate_converges(get_result):
    rows = index_rows(get_result("learning-rate"))
    assert rows["right"]["test_error"] < 0.3
    assert rows["too low"]["test_error"] > 0.3
    assert rows["too high"]["test_error"] > 0.3


def test_stacked_kernels_have_the_analytic_multiply_adds(get_result):
    multiply_adds = [row["multiply_adds"] for row in get_result("blocks").rows[:4]]
    assert multiply_adds == [weight_count * 16 * 16 * 8 * 8 for weight_count in (25, 18, 49, 27)]


def test_bottlenecks_halve_the_multiply_adds(get_result):
    rows = index_rows(get_result("blocks"))
    assert rows["1x1 bottlenecks"]["multiply_adds"] < rows["naive Inception"]["multiply_adds"] / 2


def test_average_head_has_no_parameters(get_result):
    assert index_rows(get_result("blocks"))["average head"]["parameters"] == 0


def test_shortcuts_add_no_parameters(get_result):
    rows = index_rows(get_result("depth"))
    assert list(rows) == ["plain20", "plain56", "resnet20", "resnet56"]
    assert rows["plain56"]["parameters"] == rows["resnet56"]["parameters"]
    assert rows["plain56"]["parameters"] > 3 * rows["plain20"]["parameters"]


def test_transfer_measures_every_strategy(get_result):
    (row,) = get_result("transfer").rows
    assert row["images"] == 30
    assert row["frozen"] < 0.2
    assert 0 <= row["from_scratch"] <= 1
    assert 0 <= row["fine_tuned"] <= 1


def test_tricks_ends_with_a_low_test_error(get_result):
    rows = get_result("tricks").rows
    assert len(rows) == 5
    assert rows[-1]["test_error"] < 0.2


def test_tricks_changes_sum_to_the_total(get_result):
    rows = get_result("tricks").rows
    total_change = 100 * (rows[-1]["test_error"] - rows[0]["test_error"])
    assert sum(row["change"] for row in rows[1:]) == pytest.approx(total_change)


def test_transformer_error_is_the_mean_over_seeds(get_result):
    row = index_rows(get_result("transformer"))["transformer"]
    assert row["test_error"] == pytest.approx((row["seed_0"] + row["seed_1"] + row["seed_2"]) / 3)


@pytest.mark.parametrize("baseline", ["wider", "deeper"])
def test_transformer_baseline_has_a_matching_parameter_count(get_result, baseline):
    rows = index_rows(get_result("transformer"))
    assert 1 <= rows[baseline]["parameters"] / rows["transformer"]["parameters"] < 1.1


def test_imagenet_reads_labels_from_wordnet_ids(get_result):
    row = index_rows(get_result("imagenet"))["resnet18"]
    assert row["top5_error"] == 0.5
    assert row["milliseconds"] > 0


def test_imagenet_skips_a_network_without_weights(get_result):
    result = get_result("imagenet")
    assert "zfnet" not in index_rows(result)
    assert result.verdict[-1].startswith("zfnet was skipped.")


def test_imagenet_lists_unmeasured_challenge_entries(get_result):
    assert index_rows(get_result("imagenet"))["SENet"]["published"] == "SENet 2.25%"


def test_detectors_measures_every_detector(get_result):
    result = get_result("detectors")
    assert list(index_rows(result)) == ["rcnn", "fast-rcnn", "faster-rcnn", "dense"], result.verdict
    assert all(0 <= row["map"] <= row["map50"] <= 1 for row in result.rows)
    assert all(row["milliseconds"] > 0 for row in result.rows)


def test_search_tries_distinct_architectures_within_the_budget(get_result):
    rows = get_result("search").rows
    assert len({(row["depth"], row["width"], row["kernel"]) for row in rows}) == 4
    assert all(row["multiply_adds"] <= 500_000 for row in rows)


def test_search_evaluates_the_best_trial_on_the_test_split(get_result):
    assert min(get_result("search").rows, key=lambda row: row["val_error"])["test_error"] is not None


def test_search_result_is_a_trainable_layer_spec(get_result, color_dataset):
    best_row = min(get_result("search").rows, key=lambda row: row["val_error"])
    spec = Architecture(best_row["depth"], best_row["width"], best_row["kernel"]).to_layer_spec()
    assert striate.train(color_dataset, net=spec, size=16, epochs=6).evaluate(color_dataset).accuracy > 0.8


def test_search_rejects_an_infeasible_budget(color_dataset):
    with pytest.raises(striate.InvalidParameterError, match="No network fits in multiply_adds=1"):
        lab.run("search", color_dataset, side=16, trials=1, steps=1, multiply_adds=1)


@pytest.mark.parametrize("level", [logging.NOTSET, logging.DEBUG])
def test_search_preserves_the_optuna_logging_level(color_dataset, caplog, level):
    caplog.set_level(level, optuna.__name__)
    lab.run("search", color_dataset, side=16, trials=1, steps=1)
    assert logging.getLogger(optuna.__name__).level == level


def test_run_preserves_the_global_random_state(color_dataset):
    torch_state = torch.get_rng_state()
    lab.run("blocks", color_dataset, side=8, steps=1)
    assert torch.equal(torch.get_rng_state(), torch_state)
