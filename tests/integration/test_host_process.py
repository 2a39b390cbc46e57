"""A call leaves the process that hosts it as it was."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

import striate
from tests.support.images import load_digits

NET_WITH_DROPOUT = "bn,conv8,maxpool,dropout0.2,dense16"
MEASURE_STATE = """
import json, logging, os, random, sys, warnings
import numpy as np, PIL.Image, threadpoolctl, torch

def read_resident_megabytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 2**20

def measure_retained_megabytes():
    before = read_resident_megabytes()
    np.ones(300 * 2**20, np.uint8)
    return round(read_resident_megabytes() - before, -2)

def get_state():
    return {
        "torch generator": torch.get_rng_state().tolist(),
        "numpy generator": np.random.get_state()[1].tolist(),
        "python generator": random.getstate(),
        "torch threads": torch.get_num_threads(),
        "pillow limit": PIL.Image.MAX_IMAGE_PIXELS,
        "log handlers": len(logging.root.handlers),
        "retained memory": measure_retained_megabytes() if sys.platform == "linux" else 0,
    }

torch.set_num_threads(os.cpu_count() + 1)
state_before = get_state()
import striate
model = striate.train(sys.argv[1], net=sys.argv[2], epochs=2)
model.explain(np.zeros((9, 9), np.uint8))
print(json.dumps([name for name, value in get_state().items() if value != state_before[name]]))
"""


def test_training_changes_no_global_state(color_dataset, tiny_backbone):
    output = subprocess.check_output([sys.executable, "-c", MEASURE_STATE, color_dataset, tiny_backbone])
    assert json.loads(output) == []


def test_trainings_in_threads_equal_trainings_alone():
    images, labels = load_digits(200)

    def train_weights(seed, out):
        striate.train(images, labels, net=NET_WITH_DROPOUT, epochs=8, seed=seed, out=out)
        return safetensors.numpy.load_file(f"{out}/model.safetensors")

    expected = [train_weights(seed, f"alone-{seed}") for seed in (1, 2)]
    with ThreadPoolExecutor(2) as executor:
        np.testing.assert_equal(list(executor.map(train_weights, (1, 2), ("thread-1", "thread-2"))), expected)


@pytest.mark.parametrize("seed", [np.int64(1), np.uint8(1)])
def test_numpy_seed_is_accepted(seed):
    assert striate.train(*load_digits(40), net=NET_WITH_DROPOUT, epochs=1, seed=seed).manifest.training.seed == 1
