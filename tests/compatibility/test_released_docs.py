"""What the manual of version 0.2.0 showed still works. Do not change these examples to follow a later interface."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import striate
from striate import lab
from tests.support.cli_in_process import invoke_cli, invoke_cli_json
from tests.support.docs import parse_command, split_command, substitute_training, write_example_files

PYTHON_EXAMPLES = {
    "README": """
model = striate.train("flowers/")
model.predict("rose.jpg").label
""",
    "python": """
model = striate.train("flowers/")
answer = model.predict("rose.jpg")
print(answer.label, answer.confidence, answer.unfamiliar)

model = striate.load("runs/flowers")
print(model.evaluate("flowers/").accuracy)
model.explain("rose.jpg", "gradcam", out="explanations/")
model.export("flowers.onnx")
""",
    "detection": """
model = striate.train("cells/")
for found in model.predict("slide.jpg").objects:
    print(found.label, found.confidence, found.box)
""",
    "segmentation": """
model = striate.train("streets/")
answer = model.predict("street.jpg")
print(answer.areas, answer.mask.shape)
""",
    "captions": """
model = striate.train("flickr8k/")
print(model.predict("photo.jpg").caption)
print(model.search("photos/", "a dog in snow", top=3))
""",
    "gans": """
model = striate.train("faces/", task="generate")
images = model.generate(64, seed=1)
""",
}
SHELL_EXAMPLES = {
    "README": """
striate train flowers/
striate predict runs/flowers new/
striate evaluate runs/flowers more/
striate check flowers/
striate explain runs/flowers rose.jpg
striate export runs/flowers --out m.onnx
striate nets
striate lab
striate train flowers/ --time 10m
""",
    "deployment": """
striate train flowers/
striate predict runs/flowers photos/ 'more/**/*.jpg' --out answers.csv
striate predict runs/flowers inbox/ --copy-to sorted/
striate export runs/flowers --out model.onnx
striate predict model.onnx rose.jpg --crops 2
striate explain runs/flowers rose.jpg --method gradcam --out explanations/
striate evaluate runs/flowers more/ --report report.html
striate augment flowers/
striate cache
""",
    "detection": """
striate train cells/
striate evaluate runs/cells cells/
striate predict runs/cells slide.jpg --save found/ --confidence 0.2 --tile
""",
    "segmentation": """
striate train streets/ --ignore 11
striate train people/ --task instances
striate predict runs/streets street.jpg --save masks/
""",
    "captions": """
striate train flickr8k/
striate predict runs/flickr8k photo.jpg
striate search runs/flickr8k photos/ --text "a dog in snow"
striate explain runs/flickr8k photo.jpg --method align
""",
    "gans": """
striate train faces/ --task generate --time 5m
striate generate runs/faces --count 64 --seed 1 --out samples/
striate generate runs/faces --grid --label red
striate generate runs/faces --interpolate
striate train labelled/ --net runs/faces
""",
}
# These would download, block, read stdin, clear the shared cache or train for long, so they are only parsed.
PARSED_COMMANDS = r"""
striate demo
striate serve runs/flowers --port 8000 --host 127.0.0.1
find /archive -name '*.tif' | striate predict runs/flowers - --json
striate predict resnet50 photo.jpg --device cuda --overwrite
striate evaluate resnet50 folders/
striate nets resnet18
striate lab depth --data photos/ --full --out depth.html --json
striate cache --clear
striate export runs/flowers --out model.onnx --int8 --data flowers/
striate search runs/flickr8k photos/ --text dog --top 5
striate explain runs/flowers rose.jpg --method guided --layer layer1 --unit 3 --label roses
striate explain runs/flickr8k photo.jpg --text "a dog"
torchrun --nproc-per-node 2 -m striate train photos/ --unfreeze all
striate train photos/ --labels labels.csv --label-column kind --group '(patient\d+)_' --recall defect=0.99
striate train photos/ --scratch --epochs 3 --augment hflip,colour --ensemble 2 --size 64 --seed 1 --resume
striate train photos/ --optimizer sgd --lr 0.1 --batch 8 --loss mse --device cpu --out model --overwrite
striate train cells/ --detector faster-rcnn
""".strip().splitlines()
# For a model in `format2_directory`, the documented attributes of a prediction.
PREDICTION_ATTRIBUTES = {
    "classify-ridge-int8": "path error label confidence probabilities unfamiliar unfamiliarity top5",
    "classify-multilabel": "labels",
    "detect-dense": "size counts objects",
    "instances": "areas mask",
    "segment": "areas mask",
    "caption-grid": "caption confidence",
}
# For a model in `format2_directory`, its data there and the documented keys of its metrics.
METRIC_KEYS = {
    "classify-ridge-int8": (
        "colors",
        "accuracy scored_on chose left_out with_left_out groups_all_seen unscored_classes",
    ),
    "detect-dense": ("voc", "map50 map per_class"),
    "instances": ("instances", "mask_map50 mask_map"),
    "segment": ("classes", "miou pixel_accuracy per_class"),
    "caption-grid": (
        "captions",
        "bleu1 bleu2 bleu3 bleu4 distinct image_to_text_r1 text_to_image_r5 text_to_image_r10",
    ),
    "generate-conditional": ("colors", "frechet"),
}
MANIFEST_KEYS = (
    "made_by format_version task classes preprocessing network precision graphs decision training scores "
    "weights_licence checksums own_checksum"
).split()


@pytest.fixture
def example_directory(color_dataset, tiny_backbone, format2_directory, monkeypatch):
    write_example_files(color_dataset, format2_directory)
    substitute_training(monkeypatch, tiny_backbone, format2_directory)


@pytest.fixture
def image_path(color_dataset):
    return color_dataset / "test" / "red" / "1-0.jpg"


@pytest.fixture
def load_fixture_model(format2_directory):
    return lambda name: striate.load(format2_directory / "models" / name, device="cpu")


def list_missing_attributes(value, names):
    return [name for name in names.split() if not hasattr(value, name)]


@pytest.mark.usefixtures("example_directory")
@pytest.mark.parametrize("page_name", PYTHON_EXAMPLES)
def test_python_example_runs(page_name):
    exec(PYTHON_EXAMPLES[page_name], {"striate": striate})


@pytest.mark.usefixtures("example_directory")
@pytest.mark.parametrize("page_name", SHELL_EXAMPLES)
def test_shell_example_runs(page_name):
    for line in SHELL_EXAMPLES[page_name].strip().splitlines():
        invoke_cli(*split_command(line))


@pytest.mark.parametrize("line", PARSED_COMMANDS)
def test_command_parses(line):
    parse_command(line)


def test_lab_example_runs(color_dataset):
    shutil.copytree(color_dataset, "photos")
    run_small = partial(lab.run, side=8, batch=8, checks=1)
    result = run_small("depth", "photos/", steps=1, full=False, out="depth.html", quiet=True)
    assert list_missing_attributes(result, "rows verdict page") == []


def test_train_takes_the_documented_keywords(color_dataset):
    paths = sorted(color_dataset.glob("test/*/*"))
    model = striate.train(
        paths,
        labels=[path.parent.name for path in paths],
        group=[path.name for path in paths],
        out="model",
        task="classify",
        net="conv4,gap",
        size=8,
        time="10m",
        unfreeze="all",
        scratch=True,
        epochs=1,
        augment="hflip,colour,grey",
        ensemble=1,
        optimizer="sgd",
        lr=0.01,
        batch=8,
        loss="mse",
        device="cpu",
        seed=1,
        resume=False,
        overwrite=True,
        quiet=True,
    )
    assert model.path == Path("model")


def test_model_has_the_documented_attributes(classifier):
    assert list_missing_attributes(classifier, "classes scores path report likely_wrong_labels") == []


def test_manifest_has_the_documented_keys(classifier):
    assert set(json.loads((classifier.path / "model.json").read_bytes())) >= set(MANIFEST_KEYS)


def test_check_has_the_documented_attributes(color_dataset):
    assert list_missing_attributes(striate.check(color_dataset, labels=None), "records problems to_json") == []


@pytest.mark.parametrize("model_name", PREDICTION_ATTRIBUTES)
def test_prediction_has_the_documented_attributes(model_name, load_fixture_model, image_path):
    prediction = load_fixture_model(model_name).predict(image_path)
    assert list_missing_attributes(prediction, PREDICTION_ATTRIBUTES[model_name]) == []


def test_detected_object_has_the_documented_attributes(load_fixture_model, format2_directory):
    scene_path = min(format2_directory.glob("data/instances/test/images/*"))
    prediction = load_fixture_model("instances").predict(scene_path, save="found", confidence=0.01, tile=True)
    assert list_missing_attributes(prediction.objects[0], "label confidence box area") == []


@pytest.mark.parametrize("convert", [str, Path.read_bytes, Image.open, lambda path: np.asarray(Image.open(path))])
def test_predict_takes_one_image_in_each_documented_form(convert, classifier, image_path):
    assert classifier.predict(convert(image_path), crops=1).label == "red"


def test_predict_takes_many_images_in_each_documented_form(classifier, image_path):
    inputs = [[image_path], image_path.parent, f"{image_path.parent}/*.jpg", np.zeros((2, 16, 16, 3), np.uint8)]
    assert [len(classifier.predict(images)) for images in inputs] == [1, 10, 10, 2]


def test_stream_takes_an_iterable(classifier, image_path):
    assert next(classifier.stream(iter([image_path]))).label == "red"


def test_unreadable_image_raises_striate_error(classifier):
    with pytest.raises(striate.StriateError):
        classifier.predict(b"not an image")


@pytest.mark.parametrize("model_name", METRIC_KEYS)
def test_metrics_are_keys_and_attributes(model_name, load_fixture_model, format2_directory):
    data_name, keys = METRIC_KEYS[model_name]
    metrics = load_fixture_model(model_name).evaluate(
        format2_directory / "data" / data_name, labels=None, crops=1, report=None
    )
    for key in keys.split():
        assert metrics[key] == getattr(metrics, key)


def test_gan_scores_have_the_keys_that_only_training_gives(load_fixture_model):
    assert set(load_fixture_model("generate-conditional").scores) >= {"frechet_of_real", "copies"}


def test_explain_takes_the_documented_keywords(classifier, image_path):
    explanation = classifier.explain(image_path, method="gradcam", out="heatmaps", layer=None, unit=None, label="red")
    assert list_missing_attributes(explanation, "arrays pictures notes files") == []


def test_search_result_has_the_documented_keys(load_fixture_model, image_path):
    (result,) = load_fixture_model("caption-grid").search(images=[image_path], text="a red disc", top=None)
    assert set(result) == {"path", "index", "score"}


def test_generate_takes_the_documented_keywords(load_fixture_model):
    model = load_fixture_model("generate-conditional")
    paths = model.generate(count=2, seed=1, label="red", out="samples", grid=False, interpolate=False)
    assert [path.is_file() for path in paths] == [True, True]


def test_export_returns_what_the_command_prints(classifier, color_dataset):
    result = classifier.export(out="model.onnx", int8=False, data=color_dataset)
    (printed,) = invoke_cli_json("export", classifier.path, "--out", "other.onnx")
    assert result.keys() == printed.keys()
