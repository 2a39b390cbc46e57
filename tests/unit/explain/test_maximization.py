from dataclasses import replace

import pytest

from striate.explain.maximization import ASCENT_CONFIGS, maximize_activation


@pytest.mark.parametrize("config", ASCENT_CONFIGS, ids=lambda config: config.name)
def test_ascent_recovers_from_inactive_relu(config):
    def compute_objective(images):
        # The initial image is near 128, where the ReLU is inactive.
        return (images[0, 0].mean() - 160).relu()

    pixels, activation = maximize_activation(compute_objective, 9, replace(config, step_count=30))
    assert activation > 0
    assert activation == pytest.approx(pixels[..., 0].mean() - 160, abs=1e-3)
