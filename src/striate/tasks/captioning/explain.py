"""A captioner's explanations: the region that each word aligns with, and a phrase for each region."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from PIL import Image

from striate.artifacts.artifact import Artifact
from striate.explain.explanation import ExplainRequest, Explanation
from striate.explain.runner import ExplainContext, ExplainInput, Method, run_method
from striate.inference.runtime import Runtime
from striate.tasks.captioning.alignment import compute_pair_scores, embed_regions, embed_words
from striate.tasks.captioning.predict import CaptionPredictor
from striate.tasks.captioning.regions import RegionFeatureExtractor
from striate.tasks.captioning.search import select_known_words
from striate.tasks.captioning.vocabulary import MAX_SENTENCE_LENGTH, decode_sentence, tokenize_sentence
from striate.visualization.grid import make_grid

WORD_TILE_SIZE = 200
PHRASE_TILE_SIZE = 280
MAX_ROW_WIDTH = 1000
MAX_PHRASES = 6
# Outside its region, a tile's brightness is divided by this.
BACKGROUND_DIMMING = 4

# Maps features of shape (regions, features) to padded vocabulary indices of shape (regions, words).
PhraseDecoder = Callable[[np.ndarray], np.ndarray]


def explain_captioner(
    runtime: Runtime, request: ExplainRequest, load_phrase_decoder: Callable[[Artifact], PhraseDecoder]
) -> Explanation:
    """Run `align`, the default, or `regions`. Only `regions` calls `load_phrase_decoder`, which needs torch.

    For each image, `facts` holds a list of `text`, `box` (x0, y0, x1, y1 in pixels) and `fit` (a cosine similarity).
    """
    methods: dict[str, Method[CaptionPredictor]] = {
        "align": Method(_explain_alignment, ("text",)),
        "regions": Method(partial(_explain_regions, load_phrase_decoder=load_phrase_decoder)),
    }
    return run_method(methods, CaptionPredictor(runtime), runtime.manifest.preprocessing, request)


def _explain_alignment(predictor: CaptionPredictor, context: ExplainContext) -> None:
    """Each array holds the similarities of shape (words, regions)."""
    runtime = predictor.runtime
    extractor = RegionFeatureExtractor.from_runtime(runtime)
    text = context.request.text
    requested_words = select_known_words(text, predictor.vocabulary) if text else None
    for image in context.iterate_inputs():
        regions = extractor.extract(image.source)
        words = (requested_words or tokenize_sentence(predictor.decode_caption(regions.outputs)))[:MAX_SENTENCE_LENGTH]
        word_embeddings = embed_words(runtime, [words], predictor.vocabulary)[0]
        similarities = word_embeddings @ embed_regions(runtime, regions.features).T
        boxes = regions.boxes[similarities.argmax(axis=1)]
        _add_result(context.explanation, image, similarities, words, boxes, similarities.max(axis=1), WORD_TILE_SIZE)


def _explain_regions(
    predictor: CaptionPredictor, context: ExplainContext, load_phrase_decoder: Callable[[Artifact], PhraseDecoder]
) -> None:
    """Each array holds the similarity of every region, except the whole image, to its own phrase."""
    runtime = predictor.runtime
    extractor = RegionFeatureExtractor.from_runtime(runtime)
    decode_phrases = load_phrase_decoder(runtime.artifact)
    for image in context.iterate_inputs():
        regions = extractor.extract(image.source)
        phrases = [decode_sentence(row, predictor.vocabulary) for row in decode_phrases(regions.features[1:])]
        word_embeddings = embed_words(runtime, list(map(tokenize_sentence, phrases)), predictor.vocabulary)
        scores = compute_pair_scores(embed_regions(runtime, regions.features)[1:, None], word_embeddings).diagonal()
        # Later entries replace earlier ones, so each phrase keeps the region where it scores highest.
        best_index_by_phrase = {phrases[index]: index for index in scores.argsort().tolist()}
        indices = sorted(best_index_by_phrase.values(), key=lambda index: -scores[index])[:MAX_PHRASES]
        texts = [phrases[index] for index in indices]
        boxes = regions.boxes[1:][indices]
        _add_result(context.explanation, image, scores, texts, boxes, scores[indices], PHRASE_TILE_SIZE)


def _add_result(
    explanation: Explanation,
    image: ExplainInput,
    array: np.ndarray,
    texts: Sequence[str],
    boxes: np.ndarray,
    scores: np.ndarray,
    tile_size: int,
) -> None:
    """Add a picture with one tile per text, and its facts and notes. `texts`, `boxes` and `scores` are parallel."""
    pixels = np.asarray(Image.fromarray(image.pixels).resize((tile_size, tile_size)))
    tiles = []
    titles = []
    facts = []
    explanation.notes.append(f"{image.name}:")
    for text, box, score in zip(texts, boxes, scores.tolist()):
        pixel_box = (box * np.tile(image.image.size, 2)).round().astype(int).tolist()
        tiles.append(_highlight_box(pixels, box))
        titles.append(f"{text}  {score:.2f}")
        facts.append({"text": text, "box": pixel_box, "fit": round(score, 3)})
        explanation.notes.append(f"  {text}: {pixel_box}, similarity {score:.2f}")
    column_count = min(len(tiles), MAX_ROW_WIDTH // tile_size)
    explanation.add_picture(image.name, array, make_grid(tiles, column_count, tile_size, titles))
    explanation.facts[explanation.names[-1]] = facts


def _highlight_box(pixels: np.ndarray, box: np.ndarray) -> np.ndarray:
    left, top, right, bottom = (box * len(pixels)).round().astype(int)
    tile = pixels // BACKGROUND_DIMMING
    tile[top:bottom, left:right] = pixels[top:bottom, left:right]
    return tile
