"""Captions and word-to-region alignment.

Usage: python benchmarks/language.py WORK flickr FLICKR8K
       python benchmarks/language.py WORK scenes
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from generated import make_captioned_scene
from measure import measure_cli, measure_training, print_header, print_row, set_up_benchmark

import striate
from striate.data.loading import load_dataset
from striate.tasks.captioning.evaluate import CaptionEvaluator

RECALL_KEYS = [f"{direction}_r{rank}" for direction in ("image_to_text", "text_to_image") for rank in (1, 5, 10)]
METRIC_KEYS = ["bleu1", "bleu2", "bleu3", "bleu4", "distinct", *RECALL_KEYS]
TRAIN_SCENE_SEEDS = range(600)
TEST_SCENE_SEEDS = range(1000, 1100)


def benchmark_flickr(work_directory: Path, data: str) -> None:
    """Print a captioner's metrics, beside those that it gets when the test images are paired with other captions."""
    model_directory = work_directory / "captioner"
    training = measure_training(Path(data), model_directory)
    evaluation = measure_cli("evaluate", model_directory, data, "--json")
    samples = [sample for sample in load_dataset(data).samples if sample.split == "test"]
    permutation = np.random.default_rng(0).permutation(len(samples))
    shuffled_samples = [replace(sample, source=samples[index].source) for sample, index in zip(samples, permutation)]
    shuffled_metrics = CaptionEvaluator(striate.load(model_directory).runtime).score_images(shuffled_samples).metrics

    print_header(["", "validation", "test", "test images shuffled across captions"])
    print_row("seconds", training.seconds, evaluation.seconds, "")
    print_row("peak MB", training.peak_megabytes, evaluation.peak_megabytes, "")
    for key in METRIC_KEYS:
        print_row(key, training.json[key], evaluation.json[key], shuffled_metrics[key])


def benchmark_alignment(work_directory: Path) -> None:
    """Print how often a word's region contains the center of its own object and of no other."""
    images, captions, _ = zip(*map(make_captioned_scene, TRAIN_SCENE_SEEDS))
    model = striate.train(images, captions, task="caption", out=work_directory / "scenes", overwrite=True, quiet=True)
    is_correct = []
    for image, caption, centers in map(make_captioned_scene, TEST_SCENE_SEEDS):
        (alignments,) = model.explain(image, "align", text=caption).facts.values()
        for alignment in alignments:
            if alignment["text"] not in centers:
                continue
            x0, y0, x1, y1 = alignment["box"]
            contained_centers = {(x, y) for x, y in centers.values() if x0 < x < x1 and y0 < y < y1}
            is_correct.append(contained_centers == {centers[alignment["text"]]})
    print_header(["object words", "on the correct region", "BLEU-4"])
    print_row(len(is_correct), np.mean(is_correct), model.scores.bleu4)


BENCHMARKS = {"flickr": benchmark_flickr, "scenes": benchmark_alignment}

if __name__ == "__main__":
    set_up_benchmark(Path(sys.argv[1]))
    BENCHMARKS[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
