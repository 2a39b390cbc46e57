"""Explanation methods on trained classifiers, checked against known regions, Captum and autograd."""

import threading

import numpy as np
import pytest
import torch
from captum import attr
from PIL import Image
from torch import nn
from torch.nn import functional

import striate
from striate.errors import InvalidParameterError
from striate.explain.activations import compute_activations, to_image_batch
from striate.explain.gradcam import compute_gradcam
from striate.explain.occlusion import FILL_VALUE, compute_occlusion
from striate.models.random_state import seed_torch
from tests.support.explain import IMAGE_SIZE, PATCH_SIZE, load_network, make_striped_images
from tests.support.images import make_image

TEST_IMAGES, _, TEST_CENTERS = make_striped_images(range(1000, 1030))
VERTICAL_IMAGE = TEST_IMAGES[1]
VERTICAL_INDEX = 1


@pytest.fixture(scope="module")
def frozen_model(tmp_path_factory):
    images, labels, _ = make_striped_images(range(120))
    return striate.train(images, labels, size=IMAGE_SIZE, out=tmp_path_factory.mktemp("models") / "frozen")


@pytest.fixture(scope="module")
def scratch_model(tmp_path_factory):
    images, labels, _ = make_striped_images(range(160))
    return striate.train(
        images,
        labels,
        net="bn,conv16k5s2,maxpool,conv16,maxpool,conv32,gap",
        size=IMAGE_SIZE,
        epochs=12,
        augment="none",
        out=tmp_path_factory.mktemp("models") / "scratch",
    )


@pytest.fixture(params=["frozen_model", "scratch_model"])
def model(request):
    return request.getfixturevalue(request.param)


def get_last_layer_name(model):
    """Return the last layer that a frozen model's head reads, or another model's default layer for Grad-CAM."""
    return_layers = model.runtime.manifest.backbones[0].return_layers
    return return_layers[-1] if return_layers else model.explain(VERTICAL_IMAGE).facts["layer"]


def compute_correlation(first, second):
    return np.corrcoef(first.ravel(), second.ravel())[0, 1]


def normalize_heatmap(heatmap):
    return heatmap / (heatmap.max() + 1e-9)


@pytest.mark.parametrize("method", ["gradcam", "occlusion"])
def test_heatmap_peaks_on_discriminative_patch(model, method):
    hit_count = 0
    for heatmap, center in zip(model.explain(TEST_IMAGES[:10], method).arrays, TEST_CENTERS):
        resized = np.asarray(Image.fromarray(heatmap).resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BICUBIC))
        peak = np.unravel_index(resized.argmax(), resized.shape)
        hit_count += np.abs(np.subtract(peak, center)).max() <= PATCH_SIZE / 2 + 2
    assert hit_count >= 9


@pytest.mark.parametrize("method", ["gradcam", "occlusion"])
def test_heatmap_changes_when_weights_are_randomized(scratch_model, method):
    network = load_network(scratch_model)
    with seed_torch(0):
        for module in network.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                module.reset_parameters()
    layer = network.primary_backbone.network.get_submodule(get_last_layer_name(scratch_model))
    lock = threading.Lock()

    def compute_scores(pixels):
        with lock:
            return network(to_image_batch(pixels))[:, 0].numpy()

    images = TEST_IMAGES[:8]
    differences = []
    for image, heatmap in zip(images, scratch_model.explain(images, method, label="horizontal").arrays):
        if method == "gradcam":
            randomized_heatmap = compute_gradcam(network, layer, image, 0)
        else:
            randomized_heatmap = compute_occlusion(compute_scores, image)
        differences.append(np.abs(normalize_heatmap(heatmap) - normalize_heatmap(randomized_heatmap)).max())
    assert np.mean(differences) > 0.5


def test_gradcam_matches_captum(model):
    network = load_network(model)
    layer_name = get_last_layer_name(model)
    reference = attr.LayerGradCam(network, network.primary_backbone.network.get_submodule(layer_name))
    images = to_image_batch(VERTICAL_IMAGE).requires_grad_()
    expected = reference.attribute(images, VERTICAL_INDEX, relu_attributions=True)[0, 0].detach()
    (actual,) = model.explain(VERTICAL_IMAGE, label="vertical", layer=layer_name).arrays
    np.testing.assert_allclose(actual, expected.numpy(), rtol=1e-5, atol=1e-5)


# The frozen model's graph is in int8, and Captum runs its float32 module.
@pytest.mark.parametrize(
    ("model", "min_interior_correlation"), [("frozen_model", 0.98), ("scratch_model", 0.9999)], indirect=["model"]
)
def test_occlusion_matches_captum(model, min_interior_correlation):
    attributions = attr.Occlusion(load_network(model)).attribute(
        to_image_batch(VERTICAL_IMAGE),
        sliding_window_shapes=(3, 24, 24),
        strides=(3, 8, 8),
        baselines=FILL_VALUE,
        target=VERTICAL_INDEX,
        perturbations_per_eval=16,
    )
    expected = attributions[0, 0].numpy()
    (actual,) = model.explain(VERTICAL_IMAGE, "occlusion", label="vertical").arrays
    interior = np.s_[16:-16, 16:-16]
    assert compute_correlation(actual, expected) > 0.9
    assert compute_correlation(actual[interior], expected[interior]) > min_interior_correlation


def test_graph_gradcam_matches_autograd(classifier):
    network = load_network(classifier)
    backbone = network.primary_backbone
    pixels = np.asarray(make_image(3, (backbone.config.input_size,) * 2))
    feature_maps = []
    for name in backbone.config.return_layers:
        backbone.network.get_submodule(name).register_forward_hook(lambda _, __, output: feature_maps.append(output))
    features = []
    backbone.register_forward_hook(lambda _, __, output: features.append(output[0]))
    (gradient,) = torch.autograd.grad(network(to_image_batch(pixels).requires_grad_())[0, 1], features[0])

    total = 0
    for weights, maps in zip(gradient[0].split([maps.shape[1] for maps in feature_maps]), feature_maps):
        heatmap = (weights[:, None, None] * maps).sum(1, keepdim=True)
        total += functional.interpolate(heatmap - heatmap.quantile(0.5), feature_maps[0].shape[2:], mode="bilinear")
    expected = total[0, 0].relu().detach().numpy()

    (actual,) = classifier.explain(pixels, label=classifier.classes[1]).arrays
    assert np.abs(actual - expected).max() < 0.05 * expected.max()


def test_guided_backpropagation_matches_captum(scratch_model):
    images = to_image_batch(VERTICAL_IMAGE).requires_grad_()
    with pytest.warns(UserWarning, match="hooks"):
        expected = attr.GuidedBackprop(load_network(scratch_model)).attribute(images, VERTICAL_INDEX)
    (actual,) = scratch_model.explain(VERTICAL_IMAGE, "guided", label="vertical").arrays
    np.testing.assert_allclose(actual, expected[0].permute(1, 2, 0).numpy(), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("method", ["deconvnet", "guided"])
def test_backprojection_on_convnext_suggests_gradcam(frozen_model, method):
    with pytest.raises(InvalidParameterError, match=r"ReLU.*method='gradcam'"):
        frozen_model.explain(make_image(0), method)


def test_maximized_unit_exceeds_every_training_image(scratch_model):
    layer_name = get_last_layer_name(scratch_model)
    backbone = load_network(scratch_model).primary_backbone
    images, _, _ = make_striped_images(range(160))
    layer = backbone.network.get_submodule(layer_name)
    training_activations = compute_activations(backbone, layer, to_image_batch(np.stack(images)))[:, 3].mean((1, 2))
    explanation = scratch_model.explain(None, "maximise", layer=layer_name, unit=3)
    assert min(explanation.facts.values()) > training_activations.max()


def test_maximized_class_is_predicted(scratch_model):
    images = scratch_model.explain(None, "maximise", label="horizontal").arrays
    assert [scratch_model.predict(image).label for image in images] == ["horizontal", "horizontal"]


def test_patches_contain_discriminative_patch(scratch_model):
    (table,) = scratch_model.explain(TEST_IMAGES, "patches").arrays
    for _, image_index, x0, y0, x1, y1 in table[0]:
        center_y, center_x = TEST_CENTERS[int(image_index)]
        assert x0 <= center_x <= x1
        assert y0 <= center_y <= y1
        assert x1 - x0 <= 0.55 * IMAGE_SIZE


def test_pgd_changes_predictions_that_noise_does_not(frozen_model):
    (table,) = frozen_model.explain(TEST_IMAGES[:4], "adversarial").arrays
    epsilon, noise_accuracy, fgsm_accuracy, pgd_accuracy = table[-1]
    assert epsilon == 8
    assert pgd_accuracy < 0.1
    assert pgd_accuracy <= fgsm_accuracy
    assert noise_accuracy >= 0.7
