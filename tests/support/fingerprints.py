"""Samples and fingerprints of generated images."""

import numpy as np

from striate.data.dataset import Sample
from striate.data.scan import scan_images
from striate.transforms.preprocessing import AUDIT_SIZE, Preprocessing
from tests.support.images import make_image


def scan_samples(sources, labels=None, names=None):
    """Return a sample and a fingerprint for each source. By default they share one class."""
    labels = ["a"] * len(sources) if labels is None else labels
    names = names or [f"{index}.jpg" for index in range(len(sources))]
    samples = [Sample(name, source, (str(label),)) for name, source, label in zip(names, sources, labels, strict=True)]
    return samples, scan_images(sources, Preprocessing(AUDIT_SIZE)).entries["fingerprint"]


def make_camera_frames(count, seed=0, noise=2):
    """Return uint8 frames of one scene with sensor noise. Every second frame has a defect of 2 x 2 pixels."""
    rng = np.random.default_rng(seed)
    scene = np.asarray(make_image(0, (128, 128)))
    frames = []
    for index in range(count):
        frame = scene + rng.normal(0, noise, scene.shape)
        if index % 2 == 0:
            frame[index : index + 2, 50:52] = 0
        frames.append(frame.clip(0, 255).astype(np.uint8))
    return frames
