"""Detection and segmentation: time, memory and test metrics, beside the peers.

Usage: python benchmarks/dense.py WORK score DATA [TRAINING OPTIONS]    any annotated directory with a test split
       python benchmarks/dense.py WORK baseline BCCD
       python benchmarks/dense.py WORK fastai CAMVID PYTHON_WITH_FASTAI
       python benchmarks/dense.py WORK large
"""

import json
import sys
from pathlib import Path

import numpy as np
from generated import write_crowded_scenes
from measure import (
    PEERS_DIRECTORY,
    Measurement,
    measure_cli,
    measure_command,
    measure_training,
    print_header,
    print_row,
    read_manifest,
    set_up_benchmark,
)
from PIL import Image

import striate

METRIC_KEYS = ("map50", "map", "mask_map50", "mask_map", "miou")
# A peer trains for this many times as long as Striate did.
PEER_TIME_FACTOR = 10
BCCD_IMAGE_SIZE = (640, 480)
CAMVID_VOID_VALUE = 11


def benchmark_dataset(work_directory: Path, data: Path | str, *options: str) -> Measurement:
    """Train on `data`, evaluate on its test split, print both, and return the training run."""
    model_directory = work_directory / "model"
    training = measure_training(Path(data), model_directory, *options)
    evaluation = measure_cli("evaluate", model_directory, data, "--json")
    print_header([f"{Path(data).name} {' '.join(options)}", "validation", "test"])
    print_row("seconds", training.seconds, evaluation.seconds)
    print_row("peak MB", training.peak_megabytes, evaluation.peak_megabytes)
    for key in METRIC_KEYS:
        if key in evaluation.json:
            print_row(key, training.json[key], evaluation.json[key])
    class_metrics = list(evaluation.json["per_class"].values())
    if len(class_metrics) == 2 and "miou" in evaluation.json:
        print_row("Dice of the first class", "", class_metrics[0]["dice"])
    training_record = read_manifest(model_directory)["training"]
    print_row("method", training_record["method"], training_record["tried"])
    return training


def compare_with_torchvision(work_directory: Path, data: str) -> None:
    """Train torchvision's Faster R-CNN at the input size that Striate chose."""
    peer_seconds = PEER_TIME_FACTOR * benchmark_dataset(work_directory, data).seconds
    sides = sorted(striate.load(work_directory / "model").manifest.preprocessing.get_input_size(BCCD_IMAGE_SIZE))
    peer_run = measure_command(sys.executable, PEERS_DIRECTORY / "torchvision_detect.py", data, peer_seconds, *sides)
    print_row(f"torchvision, trained for {peer_seconds:.0f} s", peer_run.peak_megabytes, peer_run.json)


def compare_with_fastai(work_directory: Path, data: str, peer_python: str) -> None:
    """Train fastai's U-Net on CamVid."""
    training = benchmark_dataset(work_directory, data, "--ignore", str(CAMVID_VOID_VALUE))
    peer_seconds = PEER_TIME_FACTOR * training.seconds
    peer_run = measure_command(peer_python, PEERS_DIRECTORY / "fastai_segment.py", data, peer_seconds)
    print_row(f"fastai, trained for {peer_seconds:.0f} s", peer_run.peak_megabytes, peer_run.json)


def benchmark_large_images(work_directory: Path) -> None:
    """Count 500 small objects in 3000 x 2000 images, and segment one of 6000 x 4000 in tiles."""
    data = write_crowded_scenes(work_directory / "crowded")
    model_directory = work_directory / "model"
    benchmark_dataset(work_directory, data, "--task", "detect")
    detection = measure_cli("predict", model_directory, data / "test", "--json")
    object_counts = [len(json.loads(line)["objects"]) for line in detection.stdout.splitlines()]
    print_row("objects counted, of 500", object_counts, f"{detection.seconds / len(object_counts):.1f} s per image")

    benchmark_dataset(work_directory, data, "--task", "segment")
    mosaic_path = work_directory / "mosaic.jpg"
    pixels = np.asarray(Image.open(next((data / "test").glob("*.jpg"))))
    Image.fromarray(np.tile(pixels, (2, 2, 1))).save(mosaic_path)
    segmentation = measure_cli("predict", model_directory, mosaic_path, "--save", work_directory / "masks", "--json")
    print_row("6000 x 4000", f"{segmentation.seconds:.1f} s", f"{segmentation.peak_megabytes:.0f} MB")


BENCHMARKS = {
    "score": benchmark_dataset,
    "baseline": compare_with_torchvision,
    "fastai": compare_with_fastai,
    "large": benchmark_large_images,
}

if __name__ == "__main__":
    set_up_benchmark(Path(sys.argv[1]))
    BENCHMARKS[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
