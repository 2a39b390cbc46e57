import numpy as np
import pytest
from onnx import parser

from striate.errors import ExportError
from striate.estimators.kernel_ridge import fit_kernel_ridge
from striate.estimators.ood import fit_ood_scorer
from striate.inference.backend import OnnxBackend
from striate.tasks.classification import head_graph
from striate.tasks.classification.head import FittedHead

# A backbone whose 12 features are the pixels of a 2 x 2 image.
BACKBONE_GRAPH = parser.parse_model("""
    <ir_version: 9, opset_import: ["" : 20]>
    backbone (uint8[images, 2, 2, 3] pixels) => (float[images, 12] features) {
        values = Cast <to = 1> (pixels)
        features = Flatten(values)
    }
""").SerializeToString()
PIXELS = np.random.default_rng(0).integers(0, 256, (70, 2, 2, 3), np.uint8)
FEATURES = PIXELS.reshape(70, 12).astype(np.float32)


@pytest.fixture(scope="module")
def head():
    features = FEATURES[:60]
    targets = np.eye(3, dtype=np.float32)[features[:, :3].argmax(1)]
    return FittedHead(
        ood_scorer=fit_ood_scorer(features, np.arange(60), 3, np.linspace(0.4, 1, 12))[0],
        logit_bias=np.array([0.5, 0, -1], np.float32),
        ridge=fit_kernel_ridge(features, targets, np.ones(60), np.arange(60)),
        ridge_logit_scale=np.full(3, 8, np.float32),
    )


def build_graph(head):
    return head_graph.build_classifier_graph(
        [BACKBONE_GRAPH], [], head, input_size=2, is_multilabel=False, sample_features=FEATURES[:8]
    )


def test_graph_equals_the_estimators_on_new_images(head):
    outputs = OnnxBackend(build_graph(head))(PIXELS[60:])
    np.testing.assert_allclose(outputs["logits"], 8 * head.ridge.predict(FEATURES[60:]) + head.logit_bias, atol=1e-3)
    np.testing.assert_allclose(outputs["unfamiliarity"], head.ood_scorer.score_samples(FEATURES[60:]), atol=1e-5)


@pytest.mark.parametrize(
    ("constant_name", "output_name"),
    [("RBF_GAMMA", "probabilities"), ("EMBEDDING_CLIP", "unfamiliarity"), ("MAX_TYPICAL_ENERGY", "unfamiliarity")],
)
def test_graph_that_differs_from_the_estimators_is_refused(head, monkeypatch, constant_name, output_name):
    monkeypatch.setattr(head_graph, constant_name, 2 * getattr(head_graph, constant_name))
    with pytest.raises(ExportError, match=output_name):
        build_graph(head)
