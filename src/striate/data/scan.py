"""One streamed pass over images, which decodes each once for its fingerprint, thumbnail and encoder output."""

import itertools
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from PIL import Image

from striate.concurrency import get_cpu_count, limit_blas_threads, map_in_threads
from striate.data.fingerprint import FINGERPRINT_DTYPE, compute_dct_coefficients, get_identity_fields, hash_content
from striate.data.keypoints import KEYPOINT_COUNT, KEYPOINT_DTYPE, detect_keypoints
from striate.data.thumbnail import MIN_IMAGE_SIDE, THUMBNAIL_SIZE, make_thumbnail
from striate.errors import ImageError
from striate.io.bit_depth import SampleRange
from striate.io.decode import decode_image, read_image_file
from striate.io.image import DecodedImage, ImageSource
from striate.logging import track_progress
from striate.transforms.preprocessing import Preprocessing

FILES_PER_CHUNK = 8
SMALL_ARRAYS_PER_CHUNK = 256
MAX_SMALL_ARRAY_SIZE = 64
NOTE_DTYPE = np.dtype("S48")
APPEARANCE_DTYPE = np.dtype(
    [("thumbnail", np.uint8, (THUMBNAIL_SIZE, THUMBNAIL_SIZE)), ("keypoints", KEYPOINT_DTYPE, KEYPOINT_COUNT)]
)

type ValueRangeFitter = Callable[[Preprocessing, list[SampleRange]], Preprocessing]
type ProgressCallback = Callable[[int, int], object]


class EntryCache(Protocol):
    """Stores the entries of a scan by key. Both methods are called from several threads."""

    def get(self, key: bytes) -> bytes | None:
        """Return the value stored under the 16-byte `key`, or None."""

    def put(self, key: bytes, value: bytes, /) -> None:
        """Store `value` under the 16-byte `key`."""


@dataclass(frozen=True)
class Encoder:
    """Computes one output per image, such as backbone features or a model's predictions.

    Attributes:
        encode: Maps uint8 pixels of shape (images, size, size, 3) to outputs. Called from several threads.
        output_dtype: The dtype of one image's output, such as `np.dtype((np.float32, 512))`.
        batch_size: The maximum number of images per call.
        is_cheap: Whether `encode` does so little work that threads would only contend for the GIL.
    """

    encode: Callable[[np.ndarray], np.ndarray]
    output_dtype: np.dtype
    batch_size: int = FILES_PER_CHUNK
    is_cheap: bool = False


NULL_ENCODER = Encoder(lambda pixels: np.empty((len(pixels), 0), np.uint8), np.dtype((np.uint8, 0)), is_cheap=True)


@dataclass(frozen=True)
class ScanResult:
    """The result of `scan_images`.

    Attributes:
        entries: A structured array parallel to the sources, with the fields `fingerprint`, `note` (how the file was
            decoded, where there was a choice) and `output` (from the encoder). Unreadable images have zeros.
        appearances: Rows of `APPEARANCE_DTYPE`, parallel to the sources. Those of images without `has_thumbnail` are
            never written, so they take no memory.
        has_keypoints: Whether the `keypoints` of `appearances` were computed.
        errors: Why each unreadable image could not be read, by index.
        preprocessing: What was applied, including the value range if the scan fitted one.
        cache_hit_count: How many entries came from the cache.
    """

    entries: np.ndarray
    appearances: np.ndarray
    has_keypoints: bool
    errors: dict[int, str]
    preprocessing: Preprocessing
    cache_hit_count: int = 0

    @property
    def readable_entries(self) -> np.ndarray:
        """The entries of the readable images."""
        return np.delete(self.entries, list(self.errors)) if self.errors else self.entries

    def select_readable[Item](self, items: Sequence[Item]) -> list[Item]:
        """Return the items, from a sequence parallel to the sources, whose images are readable."""
        return [item for index, item in enumerate(items) if index not in self.errors]


def scan_images(
    sources: Sequence[ImageSource],
    preprocessing: Preprocessing,
    encoder: Encoder = NULL_ENCODER,
    *,
    cache: EntryCache | None = None,
    title: str = "Reading images",
    fit_value_range: ValueRangeFitter | None = None,
    on_progress: ProgressCallback | None = None,
    with_keypoints: bool = False,
) -> ScanResult:
    """Decode, fingerprint and encode images on all cores. Unreadable images are recorded, not raised.

    Args:
        sources: The images.
        preprocessing: Must produce squares, as `Preprocessing.for_audit` does.
        encoder: By default, only fingerprints are computed.
        cache: Keyed by image content and value range only, so it must be specific to `encoder` and to the other fields
            of `preprocessing`.
        title: The label of the progress bar.
        fit_value_range: `Preprocessing.fit_value_range`, or a wrapper of it. High-bit-depth images are then deferred to
            a second pass, which uses its result. It is called exactly once, with their sample ranges (possibly none).
        on_progress: Called in the caller's thread after each chunk, with the number of images finished and
            `len(sources)`. Its exception aborts the scan and propagates; finished entries remain in `cache`.
        with_keypoints: Also compute the keypoints, by which an audit finds related images. All scans that share a
            `cache` must pass the same value.
    """
    scanner = _Scanner(sources, encoder, cache, title, on_progress, with_keypoints)
    scanner.run_pass(range(len(sources)), preprocessing, defer_high_bit_depth=fit_value_range is not None)
    if fit_value_range is not None:
        deferred_indices = sorted(scanner.deferred_ranges)
        sample_ranges = [scanner.deferred_ranges[index] for index in deferred_indices]
        preprocessing = fit_value_range(preprocessing, sample_ranges)
        if deferred_indices:
            scanner.run_pass(deferred_indices, preprocessing, defer_high_bit_depth=False)
    return ScanResult(
        scanner.entries, scanner.appearances, with_keypoints, scanner.errors, preprocessing, len(scanner.cached_indices)
    )


@dataclass(frozen=True, slots=True)
class _LoadedImage:
    index: int
    cache_key: bytes
    identity_fields: tuple[object, ...]
    note: str
    pixels: np.ndarray
    thumbnail: np.ndarray | None


class _Scanner:
    """The state of one scan. Worker threads write to disjoint indices, so they need no lock."""

    def __init__(
        self,
        sources: Sequence[ImageSource],
        encoder: Encoder,
        cache: EntryCache | None,
        title: str,
        on_progress: ProgressCallback | None,
        with_keypoints: bool,
    ) -> None:
        self.sources = sources
        self.encoder = encoder
        self.cache = cache
        self.title = title
        self.on_progress = on_progress
        self.with_keypoints = with_keypoints
        entry_dtype = [("fingerprint", FINGERPRINT_DTYPE), ("note", NOTE_DTYPE), ("output", encoder.output_dtype)]
        self.entries = np.zeros(len(sources), entry_dtype)
        self.appearances = np.zeros(len(sources), APPEARANCE_DTYPE)
        self.errors: dict[int, str] = {}
        self.deferred_ranges: dict[int, SampleRange] = {}
        self.cached_indices: list[int] = []
        self.finished_count = 0

    def run_pass(self, indices: Sequence[int], preprocessing: Preprocessing, *, defer_high_bit_depth: bool) -> None:
        is_gil_bound = (
            self.encoder.is_cheap
            and preprocessing.size <= MAX_SMALL_ARRAY_SIZE
            and all(isinstance(source, np.ndarray) for source in self.sources)
        )
        chunk_size = SMALL_ARRAYS_PER_CHUNK if is_gil_bound else self.encoder.batch_size
        thread_count = 1 if is_gil_bound else get_cpu_count()
        chunks = (indices[start : start + chunk_size] for start in range(0, len(indices), chunk_size))

        def process_chunk(chunk: Sequence[int]) -> Sequence[int]:
            self._process_chunk(chunk, preprocessing, defer_high_bit_depth)
            return chunk

        def iterate_processed_chunks() -> Generator[Sequence[int]]:
            yield from map_in_threads(process_chunk, chunks, thread_count)

        processed_count = 0
        # Closing joins the workers, so that none writes to the cache after `on_progress` has aborted the scan.
        with (
            track_progress(self.title, len(indices)) as update_progress,
            limit_blas_threads(),
            closing(iterate_processed_chunks()) as processed_chunks,
        ):
            for chunk in processed_chunks:
                processed_count += len(chunk)
                update_progress(processed_count)
                if self.on_progress is not None:
                    self.finished_count += sum(
                        not defer_high_bit_depth or index not in self.deferred_ranges for index in chunk
                    )
                    self.on_progress(self.finished_count, len(self.sources))

    def _process_chunk(self, chunk: Sequence[int], preprocessing: Preprocessing, defer_high_bit_depth: bool) -> None:
        images = []
        for index in chunk:
            try:
                image = self._load_image(index, preprocessing, defer_high_bit_depth)
            except ImageError as error:
                self.errors[index] = str(error)
                continue
            if image is not None:
                images.append(image)
        if images:
            self._store_entries(images)

    def _load_image(self, index: int, preprocessing: Preprocessing, defer_high_bit_depth: bool) -> _LoadedImage | None:
        """Decode and preprocess one image. Return None if it was restored from the cache or deferred."""
        source = self.sources[index]
        if isinstance(source, Path):
            source = read_image_file(source)
        # A PIL image may be a damaged file that has not been read yet. Decoding it first raises ImageError.
        content = (
            decode_image(source, version=preprocessing.decoder_version).samples
            if isinstance(source, Image.Image)
            else source
        )
        content_hash = hash_content(content)
        cache_key = content_hash
        if self._restore_entry(index, cache_key):
            return None
        image = preprocessing.decode(source)
        sample_range = image.sample_range
        if sample_range is not None:
            if defer_high_bit_depth:
                self.deferred_ranges[index] = sample_range
                return None
            scaling = (preprocessing.value_range, preprocessing.allows_unit_floats)
            cache_key = hash_content(content_hash + repr(scaling).encode())
            if self._restore_entry(index, cache_key):
                return None
        identity_fields = get_identity_fields(content_hash, image)
        pixels = preprocessing.apply(image)
        thumbnail = _create_thumbnail(image, pixels, preprocessing)
        return _LoadedImage(index, cache_key, identity_fields, image.note, pixels, thumbnail)

    def _restore_entry(self, index: int, cache_key: bytes) -> bool:
        """Copy the cached entry to `index`, and return whether there was a valid one."""
        content = None if self.cache is None else self.cache.get(cache_key)
        entry_size = self.entries.itemsize
        if content is None or len(content) - entry_size not in (0, APPEARANCE_DTYPE.itemsize):
            return False
        self.entries[index : index + 1].view(np.uint8)[:] = np.frombuffer(content, np.uint8, entry_size)
        if len(content) > entry_size:
            self.appearances[index : index + 1].view(np.uint8)[:] = np.frombuffer(content, np.uint8, offset=entry_size)
        self.cached_indices.append(index)
        return True

    def _store_entries(self, images: list[_LoadedImage]) -> None:
        indices = [image.index for image in images]
        pixels = np.stack([image.pixels for image in images])
        self.entries["fingerprint"][indices] = [
            (*image.identity_fields, coefficients)
            for image, coefficients in zip(images, compute_dct_coefficients(pixels), strict=True)
        ]
        self.entries["note"][indices] = [image.note for image in images]
        self.entries["output"][indices] = self.encoder.encode(pixels)
        self._store_appearances(images)
        if self.cache is not None:
            for image in images:
                appearance = b"" if image.thumbnail is None else self.appearances[image.index].tobytes()
                self.cache.put(image.cache_key, self.entries[image.index].tobytes() + appearance)

    def _store_appearances(self, images: list[_LoadedImage]) -> None:
        thumbnails_by_index = {image.index: image.thumbnail for image in images if image.thumbnail is not None}
        for batch in itertools.batched(thumbnails_by_index, FILES_PER_CHUNK):
            indices = list(batch)
            thumbnails = np.stack([thumbnails_by_index[index] for index in indices])
            self.appearances["thumbnail"][indices] = thumbnails
            if self.with_keypoints:
                sizes = self.entries["fingerprint"]["size"][indices]
                self.appearances["keypoints"][indices] = detect_keypoints(thumbnails, sizes)


def _create_thumbnail(image: DecodedImage, pixels: np.ndarray, preprocessing: Preprocessing) -> np.ndarray | None:
    """Return None for an image that is too small. `pixels` are reused unless they are cropped or too coarse."""
    if min(image.size) < MIN_IMAGE_SIDE:
        return None
    if preprocessing.resize_mode == "crop" or preprocessing.size < THUMBNAIL_SIZE:
        size = (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
        pixels = np.asarray(image.resize(size, preprocessing.value_range, Image.Resampling.BICUBIC))
    return make_thumbnail(pixels)
