import numpy as np
import pytest
import timm
import torch
from PIL import Image

import striate
from striate.graphs.sample_photos import get_sample_photo_paths
from striate.tasks.classification.pretrained import find_pretrained_model

FLOWER_PATH = get_sample_photo_paths()[1]


@pytest.fixture(scope="module")
def resnet():
    return striate.load("resnet18")


def test_probabilities_equal_timm(resnet):
    network = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    with torch.no_grad(), Image.open(FLOWER_PATH) as image:
        expected = network(transform(image)[None]).softmax(1)[0].numpy()
    np.testing.assert_allclose(list(resnet.predict(FLOWER_PATH).probabilities.values()), expected, atol=2e-3)


def test_json_lists_the_top_five_classes(resnet):
    assert "daisy" in resnet.predict(FLOWER_PATH).to_json()["top5"]


def test_evaluate_accepts_wordnet_ids(resnet):
    assert resnet.evaluate([FLOWER_PATH], ["n11939491"]).top5 == 1


def test_torch_module_has_the_published_outputs(resnet):
    assert resnet.to_torch()(torch.zeros(1, 3, 224, 224)).shape == (1, 1000)


@pytest.mark.parametrize("name", ["runs/missing", "runs/resnet18.a1_in1k"])
def test_path_is_not_a_pretrained_name(name):
    assert find_pretrained_model(name) is None


def test_architecture_without_weights_is_refused():
    with pytest.raises(striate.InvalidParameterError, match="no pretrained weights"):
        find_pretrained_model("lenet5")
