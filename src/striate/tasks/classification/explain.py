"""A classifier's explanation methods.

Occlusion and a frozen backbone's Grad-CAM run on the saved graph. The function-level imports here keep torch out of
both, and `onnx` out of occlusion.
"""

import functools
from collections.abc import Mapping

from PIL import Image

from striate.explain.classifier import ExplainedClassifier
from striate.explain.explanation import ExplainRequest, Explanation
from striate.explain.occlusion import compute_occlusion, explain_occlusion
from striate.explain.runner import ExplainContext, Method, run_method
from striate.inference.runtime import Runtime
from striate.io.image import DecodedImage
from striate.tasks.classification.config import LOGITS_OUTPUT, OOD_SCORE_OUTPUT
from striate.tasks.classification.predict import ClassificationPredictor
from striate.visualization.heatmap import draw_heatmap

# 36 windows, so that a preview is fast enough for the server and for reports.
COARSE_CELL_COUNT = 7
COARSE_WINDOW_CELLS = 2


def _run_gradcam(classifier: ExplainedClassifier, context: ExplainContext) -> None:
    backbones = classifier.artifact.manifest.backbones
    is_frozen_and_globally_pooled = all(backbone.return_layers and backbone.pooling != "grid" for backbone in backbones)
    if context.request.layer is None and is_frozen_and_globally_pooled:
        from striate.explain.graph_gradcam import explain_graph_gradcam

        explain_graph_gradcam(classifier, context)
    else:
        _run_in_torch(classifier, context)


def _run_in_torch(classifier: ExplainedClassifier, context: ExplainContext) -> None:
    from striate.explain.torch_classifier import TorchClassifier
    from striate.explain.torch_methods import run_torch_method
    from striate.tasks.classification.model import load_classifier

    def load_torch_classifier() -> TorchClassifier:
        network = load_classifier(classifier.artifact, context.request.user_module)
        return TorchClassifier(classifier, network, network.primary_backbone)

    run_torch_method(load_torch_classifier, context)


METHODS: Mapping[str, Method[ExplainedClassifier]] = {
    "gradcam": Method(_run_gradcam, ("layer", "label")),
    "occlusion": Method(explain_occlusion, ("label",)),
    "guided": Method(_run_in_torch, ("layer", "unit", "label")),
    "deconvnet": Method(_run_in_torch, ("layer", "unit")),
    "filters": Method(_run_in_torch, ("layer",)),
    "features": Method(_run_in_torch, ("layer", "unit")),
    "patches": Method(_run_in_torch, ("layer", "unit")),
    "maximise": Method(_run_in_torch, ("layer", "unit", "label")),
    "adversarial": Method(_run_in_torch),
}


def explain_classifier(runtime: Runtime, request: ExplainRequest) -> Explanation:
    """Run one of `METHODS` on a saved classifier. The default is Grad-CAM."""
    predictor = ClassificationPredictor(runtime)
    return run_method(METHODS, _wrap_predictor(predictor), predictor.preprocessing, request)


def render_heatmap(predictor: ClassificationPredictor, image: DecodedImage, max_size: int) -> Image.Image:
    """Draw a coarse occlusion heatmap for the predicted class, with a longer side of `max_size` pixels."""
    classifier = _wrap_predictor(predictor)
    pixels = predictor.preprocess(image)
    compute_scores = functools.partial(classifier.compute_scores, class_index=classifier.select_class(pixels))
    heatmap = compute_occlusion(compute_scores, pixels, COARSE_CELL_COUNT, COARSE_WINDOW_CELLS)
    return draw_heatmap(image, predictor.preprocessing, heatmap, max_size)


def _wrap_predictor(predictor: ClassificationPredictor) -> ExplainedClassifier:
    # The probability of a single class is constant, so its out-of-distribution score is explained instead.
    score_output = LOGITS_OUTPUT if len(predictor.manifest.classes) > 1 else OOD_SCORE_OUTPUT
    return ExplainedClassifier(
        artifact=predictor.runtime.artifact,
        is_multilabel=predictor.postprocessing.is_multilabel,
        score_output=score_output,
        compute_outputs=predictor.compute_outputs,
        predict_batch=predictor.predict_batch,
    )
