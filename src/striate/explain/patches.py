"""The image patches that activate a unit most strongly."""

import heapq
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image
from torch import Tensor

from striate.explain.activations import select_units, to_image_batch
from striate.explain.runner import ExplainContext
from striate.explain.torch_classifier import TorchClassifier
from striate.logging import track_progress
from striate.models.receptive_field import ReceptiveField, ReceptiveFields
from striate.models.structure import ModuleCall
from striate.models.summary import summarize_layers
from striate.visualization.grid import make_grid

BATCH_SIZE = 8
DEFAULT_UNIT_COUNT = 6
PATCHES_PER_UNIT = 9
TILE_SIZE = 96
# The default layer is the deepest whose receptive field is at most this fraction of the image's height.
MAX_RECEPTIVE_FIELD_FRACTION = 0.55


@dataclass(frozen=True, order=True)
class Patch:
    """The receptive field of a unit's peak in one image. Patches are ordered by activation.

    Attributes:
        image_index: The image's index among the readable inputs.
        box: (x0, y0, x1, y1) in the network's input.
        pixels: A copy of the pixels in `box`.
    """

    activation: float
    image_index: int
    box: tuple[int, int, int, int] = field(compare=False)
    pixels: np.ndarray = field(compare=False)


class TopPatches:
    """The `PATCHES_PER_UNIT` strongest patches of each of `units`, at most one per image, in constant memory."""

    def __init__(self, units: Sequence[int], receptive_fields: ReceptiveFields) -> None:
        self._receptive_fields = receptive_fields
        self._heaps: dict[int, list[Patch]] = {unit: [] for unit in units}
        self._image_count = 0

    def add_image(self, pixels: np.ndarray, feature_maps: Tensor) -> None:
        """Consider the next image, given its (H, W, 3) pixels and the layer's (units, height, width) output."""
        for unit, heap in self._heaps.items():
            peak, flat_index = feature_maps[unit].flatten().max(0)
            activation = float(peak)
            if len(heap) == PATCHES_PER_UNIT and activation <= heap[0].activation:
                continue
            row, column = divmod(int(flat_index), feature_maps.shape[2])
            vertical_field, horizontal_field = self._receptive_fields
            y0, y1 = _compute_span(vertical_field, row, pixels.shape[0])
            x0, x1 = _compute_span(horizontal_field, column, pixels.shape[1])
            heapq.heappush(heap, Patch(activation, self._image_count, (x0, y0, x1, y1), pixels[y0:y1, x0:x1].copy()))
            if len(heap) > PATCHES_PER_UNIT:
                heapq.heappop(heap)
        self._image_count += 1

    def get_patches(self) -> dict[int, list[Patch]]:
        """Return each unit's patches, the strongest first."""
        return {unit: sorted(heap, reverse=True) for unit, heap in self._heaps.items()}


def explain_patches(classifier: TorchClassifier, context: ExplainContext) -> None:
    """Add one table of shape (units, patches, 6), whose columns are activation, image index, x0, y0, x1 and y1.

    By default, the units are the most selective ones for the first image.
    """
    request = context.request
    backbone = classifier.backbone
    summaries = summarize_layers(backbone.network, backbone.make_example_input(), leaves_only=False)
    # Reversed, so that the first call of a layer takes precedence, as it does in `compute_activations`.
    receptive_fields = {summary.name: summary.receptive_fields for summary in reversed(summaries)}
    layer = classifier.get_layer(request.layer) if request.layer else _select_local_layer(classifier, receptive_fields)

    inputs = context.iterate_inputs()
    first_input = next(inputs)
    first_activations = classifier.compute_activations(layer, to_image_batch(first_input.pixels))
    units = select_units(first_activations, request.unit, DEFAULT_UNIT_COUNT)

    top_patches = TopPatches(units, receptive_fields[layer.name])
    image_names: list[str] = []
    with track_progress("Searching for patches", len(request.images)) as update_progress:
        for batch in itertools.batched(itertools.chain([first_input], inputs), BATCH_SIZE):
            images = to_image_batch(np.stack([explain_input.pixels for explain_input in batch]))
            for explain_input, feature_maps in zip(batch, classifier.compute_activations(layer, images)):
                top_patches.add_image(explain_input.pixels, feature_maps)
                image_names.append(explain_input.name)
            update_progress(len(image_names))

    patches = top_patches.get_patches()
    table = np.array([[[patch.activation, patch.image_index, *patch.box] for patch in row] for row in patches.values()])
    context.explanation.add_picture("", table, _draw_patches(patches))
    context.explanation.facts.update(layer=layer.name, units=units, images=image_names)
    context.explanation.notes.append(f"Layer {layer.name}: one row per unit, in descending order of activation.")


def _select_local_layer(classifier: TorchClassifier, receptive_fields: Mapping[str, ReceptiveFields]) -> ModuleCall:
    max_field_size = MAX_RECEPTIVE_FIELD_FRACTION * classifier.backbone.config.input_size
    feature_layers = classifier.list_feature_layers()
    local_layers = [call for call in feature_layers if receptive_fields[call.name][0].size <= max_field_size]
    return local_layers[-1] if local_layers else feature_layers[0]


def _compute_span(receptive_field: ReceptiveField, position: int, image_size: int) -> tuple[int, int]:
    """Return the start and stop, clipped to the image, of the pixels that a position depends on along one axis."""
    offset = position * receptive_field.stride
    start = max(0, receptive_field.first + offset)
    stop = min(image_size, receptive_field.last + offset + 1)
    return int(start), int(stop)


def _draw_patches(patches: Mapping[int, Sequence[Patch]]) -> Image.Image:
    tiles = [patch.pixels for row in patches.values() for patch in row]
    captions = [f"unit {unit}" if index == 0 else "" for unit, row in patches.items() for index in range(len(row))]
    return make_grid(tiles, len(tiles) // len(patches), TILE_SIZE, captions)
