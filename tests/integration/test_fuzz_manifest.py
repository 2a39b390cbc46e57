"""A damaged manifest gives the same prediction or a clear error. STRIATE_FUZZ_ROUNDS lengthens the search."""

import json
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import striate
from tests.support.images import make_image
from tests.support.mutation import mutate_bytes

ROUND_COUNT = int(os.environ.get("STRIATE_FUZZ_ROUNDS", 120))
FORMAT1_MODEL = Path(__file__).parents[1] / "compatibility/fixtures/format1/model"


def predict_probabilities(model_directory):
    return list(striate.load(model_directory).predict(make_image(1)).probabilities.values())


def predict_with_mutated_manifests(model_directory, replaced_fields):
    """Return the probabilities for a reformatted manifest, then for each mutation that raises no `StriateError`."""
    directory = shutil.copytree(model_directory, Path("copy"))
    manifest_path = directory / "model.json"
    content = json.dumps(json.loads(manifest_path.read_bytes()) | replaced_fields, sort_keys=True).encode()
    manifest_path.write_bytes(content)
    results = [predict_probabilities(directory)]
    rng = random.Random(0)
    for _ in range(ROUND_COUNT):
        manifest_path.write_bytes(mutate_bytes(content, rng))
        with suppress(striate.StriateError):
            results.append(predict_probabilities(directory))
    return results


def test_mutated_manifest_is_refused_or_predicts_the_same(classifier):
    results = predict_with_mutated_manifests(classifier.path, {})
    assert results == [predict_probabilities(classifier.path)] * len(results)


def test_mutated_manifest_without_a_checksum_raises_only_striate_errors():
    # Emptying the long sections concentrates the mutations on the fields that prediction reads.
    results = predict_with_mutated_manifests(FORMAT1_MODEL, {"training": {}, "scores": {}})
    assert results[0] == predict_probabilities(FORMAT1_MODEL)
