"""The feature maps that a layer outputs for an image."""

from striate.explain.activations import select_units, to_image_batch
from striate.explain.runner import ExplainContext
from striate.explain.torch_classifier import TorchClassifier
from striate.visualization.grid import make_grid
from striate.visualization.heatmap import normalize_min_max

MIN_MAP_SIZE = 20
COLUMN_COUNT = 8
# With the input image, these fill an 8 x 8 grid.
MAX_DRAWN_MAPS = 63
TILE_SIZE = 112
SINGLE_UNIT_TILE_SIZE = 320


def explain_feature_maps(classifier: TorchClassifier, context: ExplainContext) -> None:
    """Add each image's feature maps, of shape (units, height, width). The picture shows the selected units only."""
    request = context.request
    layer = classifier.select_layer(request.layer, min_map_size=MIN_MAP_SIZE)
    tile_size = TILE_SIZE if request.unit is None else SINGLE_UNIT_TILE_SIZE
    context.explanation.notes.append(f"Layer {layer.name}; the most selective units come first.")
    for explain_input in context.iterate_inputs():
        activations = classifier.compute_activations(layer, to_image_batch(explain_input.pixels))
        units = select_units(activations, request.unit, MAX_DRAWN_MAPS)
        feature_maps = activations[0].numpy()
        tiles = [explain_input.pixels, *(normalize_min_max(feature_maps[unit]) for unit in units)]
        picture = make_grid(tiles, min(COLUMN_COUNT, len(tiles)), tile_size, ["input", *map(str, units)])
        context.explanation.add_picture(explain_input.name, feature_maps, picture)
