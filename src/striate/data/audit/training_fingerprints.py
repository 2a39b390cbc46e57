"""What a model stores about its training images, so that no evaluation counts them, or copies of them, as unseen.

Everything stored is a cryptographic hash, or is encrypted under one, and each array is sorted, so that its rows cannot
be joined by image. Whoever has an image, or a close copy, can confirm that it was trained on. No picture or file name
can be read back.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import safetensors
import safetensors.numpy
import xxhash

from striate.data.audit.bucket_index import BucketIndex, truncate_digests
from striate.data.audit.buckets import canonicalize_orientation, compute_points, hash_rows, is_orientation_ambiguous
from striate.data.audit.duplicates import (
    MAX_CLUSTER_SIZE,
    MIRROR_CLASS_FRACTION,
    compute_duplicate_radii,
    compute_isolation_radii,
    measure_isolation,
    parse_roboflow_stem,
)
from striate.data.audit.group_fingerprints import GroupFingerprints
from striate.data.dataset import Sample
from striate.data.fingerprint import FINGERPRINT_DTYPE, compute_contrast, mirror_coefficients
from striate.errors import ModelFormatError

# What the rules of `striate.data.audit.duplicates` need to know about a training image. A tag is a 16-bit hash.
METADATA_DTYPE = np.dtype(
    [
        ("image_tag", "<u2"),
        ("label_tag", "<u2"),
        ("format_tag", "<u2"),  # Of the size and the encoding.
        ("class_size", "<u2"),  # Saturates.
        ("is_isolated", "?"),
        ("is_flipped", "?"),  # By `canonicalize_orientation`.
    ]
)


@dataclass(frozen=True, eq=False, repr=False)
class TrainingFingerprints:
    """Recognizes the training images, and resized, re-encoded, mirrored or Roboflow-augmented copies of them.

    Attributes:
        image_count: The number of training images.
        exact_keys: Sorted uint64 hashes of each image's file, its pixels and its Roboflow source name, and those
            from `with_audit`.
        bucket_index: Finds the `METADATA_DTYPE` rows of the training images that are close to a query.
        groups: Recognizes the groups that the user named.
    """

    image_count: int
    exact_keys: np.ndarray
    bucket_index: BucketIndex
    groups: GroupFingerprints

    @classmethod
    def from_samples(cls, samples: Sequence[Sample], fingerprints: np.ndarray) -> Self:
        """Build from the training samples and their fingerprints, a parallel array of `FINGERPRINT_DTYPE`."""
        groups = GroupFingerprints.from_samples(samples)
        return cls._from_hashes(fingerprints, _hash_labels(samples), _hash_roboflow_sources(samples), groups)

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """Parse the output of `to_bytes`, ignoring unknown arrays.

        Raises:
            ModelFormatError: If `content` is damaged.
        """
        try:
            arrays = safetensors.numpy.load(content)
            image_count = int(arrays["image_count"].item())
            bucket_keys = arrays["bucket_keys"]
            bucket_values = arrays["bucket_values"].reshape(len(bucket_keys), METADATA_DTYPE.itemsize)
            groups = GroupFingerprints.from_arrays(arrays)
            return cls(image_count, arrays["exact_keys"], BucketIndex(bucket_keys, bucket_values), groups)
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise ModelFormatError(f"The training fingerprints are damaged: {error!r}") from error

    @classmethod
    def from_format2_bytes(cls, content: bytes) -> Self:
        """Convert the fingerprints of model formats 1 and 2, discarding their DCT coefficients.

        Exports in those formats have zeros for coefficients, so they match exact repeats and Roboflow copies only.

        Raises:
            ModelFormatError: If `content` is damaged.
        """
        try:
            arrays = safetensors.numpy.load(content)
            fingerprints = np.frombuffer(arrays["fingerprints"].tobytes(), FINGERPRINT_DTYPE)
            label_hashes = arrays["labels"].reshape(len(fingerprints))
            source_hashes = arrays["origins"].reshape(len(fingerprints))
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise ModelFormatError(f"The training fingerprints are damaged: {error!r}") from error
        return cls._from_hashes(fingerprints, label_hashes, source_hashes, GroupFingerprints())

    def to_bytes(self) -> bytes:
        """Serialize as a safetensors file."""
        return safetensors.numpy.save(
            {
                "image_count": np.array([self.image_count], np.uint64),
                "exact_keys": self.exact_keys,
                "bucket_keys": self.bucket_index.keys,
                "bucket_values": self.bucket_index.encrypted_values,
                **self.groups.to_arrays(),
            }
        )

    def __len__(self) -> int:
        return self.image_count

    def __repr__(self) -> str:
        return f"TrainingFingerprints(image_count={self.image_count})"

    def merge(self, other: TrainingFingerprints) -> TrainingFingerprints:
        """Return fingerprints that recognize the images of both. The length is the sum of both lengths."""
        return TrainingFingerprints(
            image_count=self.image_count + other.image_count,
            exact_keys=np.union1d(self.exact_keys, other.exact_keys),
            groups=self.groups.merge(other.groups),
            bucket_index=self.bucket_index.merge(other.bucket_index),
        )

    def with_audit(self, related_fingerprints: np.ndarray, test_fingerprints: np.ndarray) -> Self:
        """Return a copy that also records what the audit of the training data found.

        Args:
            related_fingerprints: Of images that are related to training images. Their exact repeats will match.
            test_fingerprints: Of the whole test split, for `has_audited`.
        """
        _, related_keys = _compute_exact_keys(related_fingerprints, np.zeros(len(related_fingerprints), np.uint64))
        keys = np.concatenate([self.exact_keys, related_keys, self._compute_split_key(test_fingerprints)])
        return replace(self, exact_keys=np.unique(keys))

    def has_audited(self, test_fingerprints: np.ndarray) -> bool:
        """Return whether exactly this test split was compared with all of the training images during training."""
        return bool(np.isin(self._compute_split_key(test_fingerprints), self.exact_keys).all())

    def find_matches(self, samples: Sequence[Sample], fingerprints: np.ndarray) -> np.ndarray:
        """Return a boolean mask of the samples that are training images or copies of them.

        Args:
            samples: The candidates.
            fingerprints: Of `FINGERPRINT_DTYPE`, parallel to `samples`, from a scan with the training preprocessing.
        """
        is_match = np.zeros(len(samples), bool)
        image_indices, exact_keys = _compute_exact_keys(fingerprints, _hash_roboflow_sources(samples))
        is_match[image_indices[np.isin(exact_keys, self.exact_keys)]] = True

        # Exact repeats are looked up once, so that they do not count as the frames of a scene.
        _, first_indices, inverse = np.unique(fingerprints["pixel_hash"], return_index=True, return_inverse=True)
        is_unmatched = ~is_match[first_indices]
        query_indices = first_indices[is_unmatched]
        metadata = _create_metadata(fingerprints, _hash_labels(samples))
        is_near_duplicate = np.zeros(len(first_indices), bool)
        is_near_duplicate[is_unmatched] = self._find_near_duplicates(
            fingerprints[query_indices], metadata[query_indices]
        )
        return is_match | is_near_duplicate[inverse]

    def _compute_split_key(self, fingerprints: np.ndarray) -> np.ndarray:
        # `merge` changes the count, and so voids the key: the audit did not see the other model's training images.
        message = np.concatenate(
            [np.unique(fingerprints["content_hash"][:, 0]), np.array([self.image_count], np.uint64)]
        )
        return truncate_digests(hash_rows(message.astype("<u8")[None]))

    def _find_near_duplicates(self, fingerprints: np.ndarray, metadata: np.ndarray) -> np.ndarray:
        points, is_flipped = canonicalize_orientation(compute_points(fingerprints["coefficients"]))
        mirrored_points = mirror_coefficients(points)
        # An image whose orientation is ambiguous is looked up in both.
        ambiguous_indices = np.flatnonzero(is_orientation_ambiguous(points))
        query_points = np.concatenate([points, mirrored_points[ambiguous_indices]])
        query_image_indices = np.concatenate([np.arange(len(points)), ambiguous_indices])
        is_query_flipped = np.concatenate([is_flipped, ~is_flipped[ambiguous_indices]])
        query_indices, hits = self.bucket_index.query(query_points, METADATA_DTYPE)
        image_indices = query_image_indices[query_indices]

        # A symmetric image is its own mirror image, so a flip does not explain how it differs from a look-alike.
        asymmetry = np.linalg.norm(points - mirrored_points, axis=1)
        is_asymmetric = asymmetry > compute_duplicate_radii(compute_contrast(points))
        is_mirrored = (hits["is_flipped"] != is_query_flipped[query_indices]) & is_asymmetric[image_indices]

        is_near_duplicate = np.zeros(len(points), bool)
        for selection, accept_hits in ((~is_mirrored, _accept_direct_hits), (is_mirrored, _accept_mirrored_hits)):
            selected_indices = image_indices[selection]
            is_near_duplicate[selected_indices[accept_hits(metadata[selected_indices], hits[selection])]] = True
        return is_near_duplicate

    @classmethod
    def _from_hashes(
        cls, fingerprints: np.ndarray, label_hashes: np.ndarray, source_hashes: np.ndarray, groups: GroupFingerprints
    ) -> Self:
        _, exact_keys = _compute_exact_keys(fingerprints, source_hashes)
        _, unique_indices = np.unique(fingerprints["pixel_hash"], return_index=True)
        # Rows without coefficients get no bucket, and would only slow the neighbor search.
        indices = unique_indices[fingerprints["coefficients"][unique_indices].any(axis=1)]

        # Isolation limits the bucket width, so it is measured between the points that are bucketed.
        weighted_fingerprints = fingerprints[indices]
        points = compute_points(weighted_fingerprints["coefficients"])
        weighted_fingerprints["coefficients"] = points
        isolation = measure_isolation(weighted_fingerprints, label_hashes[indices].tolist())

        points, is_flipped = canonicalize_orientation(points)
        metadata = _create_metadata(fingerprints, label_hashes)[indices]
        metadata["is_isolated"] = isolation >= compute_isolation_radii(compute_contrast(points))
        metadata["is_flipped"] = is_flipped
        bucket_index = BucketIndex.from_points(points, isolation, metadata)
        return cls(len(fingerprints), np.unique(exact_keys), bucket_index, groups)


def _accept_direct_hits(queries: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Return which hits are copies: those in another size or encoding, and repeated shots of an isolated subject."""
    # As in the audit, repeated shots are few, and a minority of their class. More are frames of a fixed camera.
    cluster_sizes = _count_equal(hits["image_tag"]) + 1
    class_sizes = hits["class_size"].astype(int) + queries["class_size"]
    is_repeated_shot = (
        hits["is_isolated"]
        & (hits["label_tag"] == queries["label_tag"])
        & (cluster_sizes <= MAX_CLUSTER_SIZE)
        & (2 * cluster_sizes <= class_sizes)
    )
    return (hits["format_tag"] != queries["format_tag"]) | is_repeated_shot


def _accept_mirrored_hits(queries: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Return which mirrored hits are copies, rather than members of a class that mirrors another."""
    pair_counts = _count_equal(hits["label_tag"].astype(np.uint32) << 16 | queries["label_tag"])
    class_sizes = np.minimum(hits["class_size"], queries["class_size"])
    is_mirror_class = pair_counts >= MIRROR_CLASS_FRACTION * class_sizes
    return (hits["label_tag"] == queries["label_tag"]) | (hits["is_isolated"] & ~is_mirror_class)


def _create_metadata(fingerprints: np.ndarray, label_hashes: np.ndarray) -> np.ndarray:
    """Return `METADATA_DTYPE` rows, with `is_isolated` and `is_flipped` unset."""
    formats = np.column_stack([fingerprints["encoding_hash"], fingerprints["size"]]).astype("<u8")
    metadata = np.zeros(len(fingerprints), METADATA_DTYPE)
    metadata["image_tag"] = fingerprints["pixel_hash"].astype(np.uint16)
    metadata["label_tag"] = label_hashes.astype(np.uint16)
    metadata["format_tag"] = truncate_digests(hash_rows(formats)).astype(np.uint16)
    metadata["class_size"] = np.minimum(_count_equal(label_hashes), np.iinfo(np.uint16).max)
    return metadata


def _compute_exact_keys(fingerprints: np.ndarray, source_hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return image indices and their keys. The inputs are hashed again because XXH3 is invertible on short inputs."""
    hashes = np.column_stack([fingerprints["content_hash"][:, 0], fingerprints["pixel_hash"], source_hashes])
    image_indices, columns = np.nonzero(hashes)
    messages = np.column_stack([hashes[image_indices, columns], columns.astype(np.uint64)]).astype("<u8")
    return image_indices, truncate_digests(hash_rows(messages))


def _hash_labels(samples: Sequence[Sample]) -> np.ndarray:
    return np.array([_hash_text(_join_labels(sample)) for sample in samples], np.uint64)


def _hash_roboflow_sources(samples: Sequence[Sample]) -> np.ndarray:
    """Hash the source image's stem and the labels of each Roboflow copy. Other samples get 0."""
    hashes = np.zeros(len(samples), np.uint64)
    for index, sample in enumerate(samples):
        stem = parse_roboflow_stem(sample.name)
        if stem is not None:
            hashes[index] = _hash_text(stem + _join_labels(sample))
    return hashes


def _join_labels(sample: Sample) -> str:
    return "\0".join(sorted(sample.image_level_labels))


def _hash_text(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogatepass"))


def _count_equal(values: np.ndarray) -> np.ndarray:
    """Return how often each element's value occurs in `values`."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse]
