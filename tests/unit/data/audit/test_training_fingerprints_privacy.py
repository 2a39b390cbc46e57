"""The stored bytes must not predict the pixels, even for a decoder that is given pairs of both to learn from."""

import numpy as np
import pytest
import safetensors.numpy

from striate.data.audit.training_fingerprints import TrainingFingerprints
from tests.support.fingerprints import scan_samples
from tests.support.images import load_digits, make_image

IMAGE_COUNT = 600
DECODER_TRAINING_COUNT = 450


def decode_linearly(training_features, training_pixels, test_features):
    """Ridge regression in its dual form."""
    feature_mean = training_features.mean(axis=0)
    centered_features = training_features - feature_mean
    gram = centered_features @ centered_features.T
    regularization = 0.1 * gram.diagonal().mean() * np.eye(len(gram))
    weights = np.linalg.solve(gram + regularization, training_pixels - training_pixels.mean(axis=0))
    return (test_features - feature_mean) @ centered_features.T @ weights + training_pixels.mean(axis=0)


def decode_by_nearest_neighbors(training_features, training_pixels, test_features):
    distances = (training_features**2).sum(axis=1) - 2 * test_features @ training_features.T
    return training_pixels[np.argsort(distances, axis=1)[:, :5]].mean(axis=1)


def compute_relative_error(decode, features, images):
    """Return the decoder's mean squared error on held-out images, divided by that of the mean image."""
    training_features, test_features = np.split(features.astype(float), [DECODER_TRAINING_COUNT])
    training_pixels, test_pixels = np.split(images.reshape(len(images), -1).astype(float), [DECODER_TRAINING_COUNT])
    error = np.mean((decode(training_features, training_pixels, test_features) - test_pixels) ** 2)
    return error / np.mean((training_pixels.mean(axis=0) - test_pixels) ** 2)


def get_stored_bits(samples, fingerprints):
    content = TrainingFingerprints.from_samples(samples, fingerprints).to_bytes()
    return np.unpackbits(np.frombuffer(content, np.uint8))


@pytest.fixture(scope="module")
def digits():
    images, labels = load_digits(IMAGE_COUNT)
    return images, *scan_samples(list(images), labels)


@pytest.fixture(scope="module")
def stored_bits(digits):
    """One file per image, which favors the decoder: a model's file does not show which rows belong together."""
    _, samples, fingerprints = digits
    return np.stack([get_stored_bits([sample], fingerprints[[index]]) for index, sample in enumerate(samples)])


@pytest.mark.parametrize("decode", [decode_linearly, decode_by_nearest_neighbors])
def test_decoder_rebuilds_images_from_format2_coefficients(digits, decode):
    images, _, fingerprints = digits
    assert compute_relative_error(decode, fingerprints["coefficients"], images) < 0.4


@pytest.mark.parametrize("decode", [decode_linearly, decode_by_nearest_neighbors])
def test_decoder_does_no_better_than_the_mean_image_on_stored_bytes(digits, stored_bits, decode):
    images, _, _ = digits
    assert compute_relative_error(decode, stored_bits, images) > 0.99


def test_similar_images_share_no_stored_key():
    image = np.asarray(make_image(0), float)
    other_image = np.asarray(make_image(1), float)
    blend = (0.8 * image + 0.2 * other_image).astype(np.uint8)
    first_keys, second_keys = (
        TrainingFingerprints.from_samples(*scan_samples([pixels])).bucket_index.keys
        for pixels in (image.astype(np.uint8), blend)
    )
    assert len(np.intersect1d(first_keys, second_keys)) == 0


def test_stored_bytes_do_not_depend_on_file_names_or_order():
    images = [make_image(seed) for seed in range(5)]
    named_bits = get_stored_bits(*scan_samples(images, names=[f"patient-{index}.jpg" for index in range(5)]))
    assert np.array_equal(named_bits, get_stored_bits(*scan_samples(images[::-1])))


def test_stored_bytes_hold_no_roboflow_stem():
    samples, fingerprints = scan_samples([make_image(0)], names=[f"patient_jpg.rf.{'a' * 32}.jpg"])
    assert b"patient" not in TrainingFingerprints.from_samples(samples, fingerprints).to_bytes()


def test_converted_format2_file_holds_no_coefficients(format2_directory):
    content = (format2_directory / "models/classify-ridge-int8/seen.safetensors").read_bytes()
    converted_content = TrainingFingerprints.from_format2_bytes(content).to_bytes()
    rows = safetensors.numpy.load(content)["fingerprints"]
    windows = np.lib.stride_tricks.sliding_window_view(rows, 8, axis=1).reshape(-1, 8)
    assert not any(window.tobytes() in converted_content for window in windows if np.count_nonzero(window) > 4)
