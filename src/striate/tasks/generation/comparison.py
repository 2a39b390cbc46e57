"""Verifying an exported generator against the saved one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from striate.export.verification import VerificationSet
from striate.inference.comparison import Comparison
from striate.inference.runtime import Runtime
from striate.tasks.generation.predict import ImageSampler

VERIFICATION_SEED = 0
# Rounding to uint8 may turn an error of float32 into one level.
MAX_LEVEL_DIFFERENCE = 1


@dataclass(frozen=True)
class ComparableImage:
    """The uint8 pixels that one form of a generator gives for one noise vector."""

    pixels: np.ndarray

    def compare(self, reference: ComparableImage) -> Comparison:
        """Return the fraction of pixel values that match, and their mean difference on a scale of 0 to 1."""
        differences = np.abs(self.pixels.astype(np.int16) - reference.pixels)
        return Comparison(float((differences <= MAX_LEVEL_DIFFERENCE).mean()), float(differences.mean() / 255))


def build_noise_verification_set(runtime: Runtime, count: int) -> VerificationSet:
    """Return `count` seeded noise vectors, with each class or cluster in turn."""
    sampler = ImageSampler(runtime)
    indices = np.arange(count)
    noise = sampler.draw_noise(VERIFICATION_SEED, indices)
    class_vectors = sampler.class_vectors[indices % len(sampler.class_vectors)]

    def create_runner(other_runtime: Runtime) -> Callable[[tuple[np.ndarray, np.ndarray]], ComparableImage]:
        other_sampler = ImageSampler(other_runtime)
        return lambda inputs: ComparableImage(other_sampler.run_generator(*inputs))

    return VerificationSet(
        description="noise vector",
        inputs=list(zip(noise[:, None], class_vectors[:, None])),
        create_runner=create_runner,
        supports_int8=False,
    )
