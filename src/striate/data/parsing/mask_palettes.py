"""Whether the indices of palette masks identify the classes, or their colors do."""

from collections import Counter
from collections.abc import Sequence

from striate.data.parsing.mask_statistics import MaskSummary
from striate.errors import DatasetError
from striate.structures.mask_encoding import COLOR_FLAG, MaskEncoding

# With fewer files, a color that occurs in only one of them may be a rare class.
MIN_FILES_FOR_RANDOM_COLORS = 4
MIN_UNREPEATED_COLOR_FRACTION = 0.75


def should_apply_palettes(summaries: Sequence[MaskSummary], training_encoding: MaskEncoding | None = None) -> bool:
    """Return whether to read palette masks by color, as when an image optimizer gave each file its own palette.

    Raises:
        DatasetError: The palettes differ, but the model of `training_encoding` knows its classes by index only.
    """
    if training_encoding and training_encoding.applies_palette:
        return True
    palette_masks = [summary for summary in summaries if summary.colors]
    if not palette_masks:
        return False
    if training_encoding and any(value & COLOR_FLAG for value in training_encoding.names):
        return True
    other_values = {value for summary in summaries if not summary.colors for value in summary.values}
    is_by_color = _are_palettes_inconsistent(palette_masks) or _do_colors_fit_better(palette_masks, other_values)
    if is_by_color and training_encoding and training_encoding.threshold is None:
        colors = {color for summary in palette_masks for color in summary.colors}
        if not colors <= {*training_encoding.names, *training_encoding.ignored}:
            raise DatasetError(
                f"The palettes of masks such as {palette_masks[0].path} differ between files, but the model was "
                "trained on class indices. Save the masks with the palette of the training masks, or train again."
            )
    return is_by_color


def _are_palettes_inconsistent(palette_masks: Sequence[MaskSummary]) -> bool:
    entries = {entry for summary in palette_masks for entry in zip(summary.values, summary.colors)}
    file_counts = Counter(color for summary in palette_masks for color in set(summary.colors))
    # Some tools keep the indices, and draw new colors for each file.
    unrepeated_count = sum(count == 1 for count in file_counts.values())
    if unrepeated_count >= max(MIN_FILES_FOR_RANDOM_COLORS, MIN_UNREPEATED_COLOR_FRACTION * len(file_counts)):
        return False
    return len(entries) > len({index for index, _ in entries})


def _do_colors_fit_better(palette_masks: Sequence[MaskSummary], other_values: set[int]) -> bool:
    """Compare both readings with the masks that have no palette."""
    indices = {index for summary in palette_masks for index in summary.values}
    colors = {color for summary in palette_masks for color in summary.colors}
    return len(colors & other_values) > len(indices & other_values)
