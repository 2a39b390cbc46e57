"""Reading training images again after the first scan, when an unreadable file means that it has changed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from striate.concurrency import map_in_threads
from striate.data.fingerprint import hash_content
from striate.errors import ImageError, TrainingError
from striate.features.buffer import FeatureBuffer, RowSpec, get_buffer_capacity
from striate.io.decode import read_image_file
from striate.io.image import ImageSource
from striate.logging import track_progress
from striate.transforms.preprocessing import Preprocessing

# Arrays of fewer values are resized faster on one thread than on a pool.
MIN_THREADED_ARRAY_SIZE = 2**14
IMAGES_PER_PROGRESS_UPDATE = 64


def create_changed_image_error(source: ImageSource, reason: object) -> TrainingError:
    """Return the error for an image that was readable when training started. It names the file."""
    subject = source if isinstance(source, Path) else "An in-memory image"
    return TrainingError(f"{subject} changed or disappeared during training ({reason}). Restore it, or train again.")


@contextmanager
def require_unchanged_image(source: ImageSource) -> Iterator[None]:
    """Convert an `ImageError` from reading `source` to a `TrainingError` that names the file."""
    try:
        yield
    except ImageError as error:
        raise create_changed_image_error(source, error) from error


class DecodedImageCache:
    """Square, preprocessed training images. Those that do not fit in a `FeatureBuffer` are decoded on every access.

    Raises:
        TrainingError: On construction or access, if a file cannot be read or differs from its previous read.
    """

    def __init__(self, sources: Sequence[ImageSource], preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        self._sources = sources
        self._content_hashes: dict[int, bytes] = {}
        row_specs = [RowSpec((preprocessing.size, preprocessing.size, 3), np.uint8)]
        self._buffer = FeatureBuffer(min(len(sources), get_buffer_capacity(row_specs)), row_specs)
        self._fill_buffer()

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, indices: np.ndarray) -> np.ndarray:
        """Return uint8 pixels of shape (len(indices), size, size, 3), for non-negative `indices`."""
        if (indices < len(self._buffer)).all():
            return self._buffer.read(indices)[0]
        return np.stack(list(map_in_threads(self._get_pixels, indices.tolist())))

    def _fill_buffer(self) -> None:
        slots = range(len(self._buffer))
        has_only_small_arrays = all(
            isinstance(source, np.ndarray) and source.size < MIN_THREADED_ARRAY_SIZE for source in self._sources
        )
        images = map(self._decode, slots) if has_only_small_arrays else map_in_threads(self._decode, slots)
        with track_progress("Loading images", len(slots)) as update_progress:
            for slot, pixels in enumerate(images):
                self._buffer.write(slot, [pixels])
                if slot % IMAGES_PER_PROGRESS_UPDATE == 0:
                    update_progress(slot)
            update_progress(len(slots))

    def _get_pixels(self, index: int) -> np.ndarray:
        return self._buffer.arrays[0][index] if index < len(self._buffer) else self._decode(index)

    def _decode(self, index: int) -> np.ndarray:
        source = self._sources[index]
        with require_unchanged_image(source):
            if isinstance(source, Path) and index >= len(self._buffer):
                source = read_image_file(source)
                content_hash = hash_content(source)
                if self._content_hashes.setdefault(index, content_hash) != content_hash:
                    raise ImageError("its content differs from the previous read")
            return self.preprocessing.apply(self.preprocessing.decode(source))
