"""What every task in the registry must do, as far as its capabilities go."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch
from PIL import Image

import striate
from striate.data.listing import walk_directory
from striate.data.loading import load_dataset
from striate.io.prediction_record import read_prediction_record
from striate.tasks.base import ExplainMixin, GenerateMixin, PredictMixin, SearchMixin
from striate.tasks.registry import TASK_CLASSES, get_task
from tests.support.tasks import TASK_CASES


@dataclass(frozen=True)
class TrainedTask:
    name: str
    data: Path
    options: dict
    model: striate.Model
    epoch_records: list

    @property
    def test_images(self):
        paths = (self.data / "test").rglob("*")
        return sorted(path for path in paths if path.suffix in (".png", ".jpg") and path.parent.name != "masks")


class StopTraining(Exception):
    pass


@pytest.fixture(scope="module")
def train_task(tmp_path_factory, tiny_backbone):
    trained_tasks = {}

    def train_once(name):
        if name not in trained_tasks:
            root = tmp_path_factory.mktemp(name)
            data = TASK_CASES[name].write_dataset(root / "data")
            options = TASK_CASES[name].get_options(name, tiny_backbone)
            records = []
            model = striate.train(data, out=root / "model", on_epoch_end=records.append, **options)
            trained_tasks[name] = TrainedTask(name, data, options, model, records)
        return trained_tasks[name]

    return train_once


@pytest.fixture
def trained(request, train_task):
    return train_task(request.param)


@pytest.fixture(scope="module")
def export_task(tmp_path_factory):
    results = {}

    def export_once(trained):
        if trained.name not in results:
            results[trained.name] = trained.model.export(tmp_path_factory.mktemp("export") / "m.onnx")
        return results[trained.name]

    return export_once


def for_tasks(capability=object, has_capability=True):
    names = [name for name in TASK_CLASSES if isinstance(get_task(name), capability) == has_capability]
    return pytest.mark.parametrize("trained", names, indirect=True)


def test_every_task_has_a_case():
    assert TASK_CASES.keys() == TASK_CLASSES.keys()


@for_tasks()
def test_loaded_model_equals_trained_model(trained):
    loaded = striate.load(trained.model.path)
    assert loaded.manifest == trained.model.manifest
    assert loaded.task.name == trained.name


@for_tasks()
def test_training_metrics_state_their_source(trained):
    metrics = trained.model.scores
    assert type(metrics) is get_task(trained.name).metrics_type
    assert (metrics.task, metrics.scored_on) == (trained.name, "val")
    assert metrics.images > 0
    assert json.loads(json.dumps(metrics))[metrics.leads] == metrics.primary_value
    assert metrics.primary_value is not None


@for_tasks()
def test_primary_metric_lies_in_its_printed_interval(trained):
    for metrics in (trained.model.scores, trained.model.evaluate(trained.data)):
        low, high = metrics["interval"]
        assert low <= metrics.primary_value <= high
        assert low < high
        assert f"95% interval {metrics.format_value(low)} to" in " ".join(metrics.summarize().lines)


@for_tasks(PredictMixin)
def test_primary_metric_has_a_baseline(trained):
    assert trained.model.evaluate(trained.data).baseline is not None


@for_tasks(PredictMixin)
@pytest.mark.parametrize("output_directory", ["data/found", "data/test/found", "data/test"])
def test_saved_predictions_are_not_read_as_annotations(trained, output_directory):
    shutil.copytree(trained.data, "data")
    expected = load_dataset("data", task=trained.name).samples
    trained.model.predict(trained.test_images, save=output_directory)
    assert load_dataset("data", task=trained.name).samples == expected


@for_tasks(PredictMixin)
def test_every_saved_file_is_recorded(trained):
    trained.model.predict(trained.test_images, save="found")
    assert set(read_prediction_record(Path("found"))) == set(walk_directory(Path("found"), []))


@for_tasks()
def test_callback_receives_the_saved_history(trained):
    assert trained.epoch_records
    assert [record.loss for record in trained.epoch_records] == [record.loss for record in trained.model.history]
    assert all(record.stage for record in trained.epoch_records)


@for_tasks(PredictMixin)
def test_every_epoch_is_validated(trained):
    assert all(record.val_score is not None for record in trained.epoch_records)
    assert all(record.val_metric for record in trained.epoch_records)


@for_tasks()
def test_manifest_records_options_seed_and_versions(trained):
    training = json.loads((trained.model.path / "model.json").read_text())["training"]
    assert training["options"]["epochs"] == trained.options["epochs"]
    assert training["seed"] == 0
    assert training["libraries"]["torch"] == torch.__version__


@for_tasks()
def test_model_holds_no_path_of_this_machine(trained, tiny_backbone):
    for path in trained.model.path.iterdir():
        content = path.read_bytes()
        assert [text for text in (str(trained.data), tiny_backbone, "site-packages") if text.encode() in content] == []


@for_tasks()
def test_training_report_leads_with_the_metric(trained):
    assert trained.model.scores.summarize().headline in trained.model.report.read_text()


@for_tasks()
def test_evaluate_scores_the_test_split_and_writes_a_report(trained):
    metrics = trained.model.evaluate(trained.data, report="report.html")
    assert (metrics.scored_on, metrics.images, metrics.left_out) == ("test", 3, 0)
    assert metrics.summarize().headline in Path("report.html").read_text()


@for_tasks()
def test_evaluate_leaves_out_training_images(trained):
    data = Path(shutil.copytree(trained.data / "test", "data"))
    for path in (trained.data / "train").rglob("*.*"):
        target = data / path.relative_to(trained.data / "train")
        shutil.copy(path, target.with_stem(f"train-{target.stem}"))
    metrics = trained.model.evaluate(data)
    assert metrics.left_out >= trained.model.manifest.training.image_count
    assert metrics.left_out + metrics.images == 18


@for_tasks()
def test_resumed_run_equals_uninterrupted_run(trained):
    def interrupt(record):
        raise StopTraining

    with pytest.raises(StopTraining):
        striate.train(trained.data, out="model", on_epoch_end=interrupt, **trained.options)
    records = []
    striate.train(trained.data, out="model", resume=True, on_epoch_end=records.append, task=trained.name)
    assert len(records) == len(trained.epoch_records) - 1
    np.testing.assert_equal(
        safetensors.numpy.load_file("model/model.safetensors"),
        safetensors.numpy.load_file(trained.model.path / "model.safetensors"),
    )
    assert [path.name for path in Path().iterdir()] == ["model"]


@for_tasks()
def test_export_agrees_with_the_model(trained, export_task):
    result = export_task(trained)
    assert result.agreement == pytest.approx(1, abs=0.01)
    assert striate.load(result.path).task.name == trained.name


@for_tasks()
def test_export_holds_no_image_or_file_name(trained, export_task):
    content = Path(export_task(trained).path).read_bytes()
    assert [marker for marker in (b".png", b".jpg", b"data:image") if marker in content] == []


@for_tasks()
def test_export_with_faulty_graph_is_not_written(trained, monkeypatch):
    import onnx

    def shuffle_weights(graph):
        model = onnx.load_from_string(graph)
        rng = np.random.default_rng(0)
        for tensor in model.graph.initializer:
            weights = onnx.numpy_helper.to_array(tensor)
            if weights.dtype == np.float32 and weights.size > 64:
                shuffled = rng.permutation(weights.ravel()).reshape(weights.shape)
                tensor.CopyFrom(onnx.numpy_helper.from_array(shuffled, tensor.name))
        return model.SerializeToString()

    monkeypatch.setattr("striate.export.exporter.dequantize_matmuls", shuffle_weights)
    # Without the record of its data directory, the model is verified on stock photos.
    monkeypatch.setattr("striate.artifacts.provenance.find_data_directory", lambda artifact: None)
    with pytest.raises(striate.ExportError):
        trained.model.export("m.onnx")
    assert not Path("m.onnx").exists()


@for_tasks(PredictMixin)
def test_export_predicts_as_the_model_does(trained, export_task):
    exported = striate.load(export_task(trained).path)
    expected = [prediction.to_json() for prediction in trained.model.predict(trained.test_images)]
    assert [prediction.to_json() for prediction in exported.predict(trained.test_images)] == expected


@for_tasks(PredictMixin)
def test_predict_is_batch_invariant(trained):
    together = trained.model.predict(trained.test_images)
    assert [prediction.to_json() for prediction in together] == [
        trained.model.predict(path).to_json() for path in trained.test_images
    ]


@for_tasks(PredictMixin)
def test_unreadable_image_gets_an_error_row(trained):
    failure, success = trained.model.predict(["missing.png", trained.test_images[0]])
    assert failure.to_json().keys() == {"path", "error"}
    assert success.error is None


@for_tasks(PredictMixin)
def test_dataframe_has_the_table_columns(trained):
    frame = striate.to_dataframe(trained.model.predict(trained.test_images))
    assert set(frame.columns) <= set(trained.model.create_predictor().columns)
    assert frame["path"].unique().tolist() == list(map(str, trained.test_images))


@for_tasks(PredictMixin)
def test_plot_respects_max_size(trained):
    picture = trained.model.predict(trained.test_images[0]).plot(max_size=500)
    assert picture.mode == "RGB"
    assert 200 < picture.width <= 500


@for_tasks(PredictMixin)
def test_save_writes_an_image_for_an_array(trained):
    with Image.open(trained.test_images[0]) as image:
        trained.model.predict(np.asarray(image), save="saved")
    assert [path for path in Path("saved").rglob("*") if path.suffix in (".png", ".jpg")]


@for_tasks(PredictMixin)
def test_torch_backend_matches_onnx(trained):
    runtime = trained.model.runtime
    predictor = trained.model.create_predictor()
    pixels = predictor.get_pixels(predictor.load_input(trained.test_images[0]))[None]
    outputs = trained.model.task.create_torch_backend(runtime.artifact, "cpu")(pixels)
    expected_outputs = runtime.backend(pixels)
    assert outputs.keys() == expected_outputs.keys()
    for name, expected in expected_outputs.items():
        np.testing.assert_allclose(outputs[name][:3], expected[:3], atol=5e-3, rtol=1e-3, err_msg=name)


@for_tasks(PredictMixin)
def test_to_torch_takes_unit_floats_and_gives_graph_outputs(trained):
    predictor = trained.model.create_predictor()
    pixels = predictor.get_pixels(predictor.load_input(trained.test_images[0]))[None]
    module = trained.model.to_torch()
    with torch.no_grad():
        outputs = module(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)
    first_output = (outputs[0] if isinstance(outputs, tuple) else outputs).numpy()[:3]
    graph_outputs = [output[:3] for output in trained.model.runtime.backend(pixels).values()]
    assert not module.training
    assert any(
        output.shape == first_output.shape and np.allclose(output, first_output, atol=5e-3, rtol=1e-3)
        for output in graph_outputs
    )


@for_tasks(PredictMixin)
def test_predict_and_evaluate_do_not_import_torch(trained):
    program = (
        "import sys, striate; model = striate.load(sys.argv[1]); model.predict(sys.argv[2]).plot();"
        "model.evaluate(sys.argv[3], report='report.html'); print('torch' in sys.modules)"
    )
    arguments = [trained.model.path, trained.test_images[0], trained.data]
    assert subprocess.check_output([sys.executable, "-c", program, *arguments], text=True) == "False\n"


@for_tasks(ExplainMixin)
def test_explain_writes_a_picture_per_image(trained):
    explanation = trained.model.explain(trained.test_images[:2], out="explanations")
    assert sorted(explanation.files) == sorted(Path("explanations").iterdir())
    assert len(explanation.files) == 2


@for_tasks(SearchMixin)
def test_export_searches_as_the_model_does(trained, export_task):
    expected = trained.model.search(trained.test_images, "a red disc")
    assert len(expected) == 3
    assert striate.load(export_task(trained).path).search(trained.test_images, "a red disc") == expected


@for_tasks(GenerateMixin)
def test_export_generates_as_the_model_does(trained, export_task):
    np.testing.assert_array_equal(striate.load(export_task(trained).path).generate(4, 1), trained.model.generate(4, 1))


@for_tasks(PredictMixin, has_capability=False)
def test_predict_without_the_capability_is_refused(trained):
    with pytest.raises(striate.UnsupportedOperationError, match="classify"):
        trained.model.predict(trained.test_images[0])


@for_tasks(GenerateMixin, has_capability=False)
def test_generate_without_the_capability_is_refused(trained):
    with pytest.raises(striate.UnsupportedOperationError, match="generate"):
        trained.model.generate()
