"""Training and prediction on one CUDA GPU beside their peers, as whole processes, in one run.

Usage: python benchmarks/gpu.py WORK DATA [--peer-python PYTHON_WITH_FASTAI]
DATA has train/ and test/ class directories. Its training photos are multiplied to 20,000 by random crops.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from measure import (
    PEERS_DIRECTORY,
    clear_feature_cache,
    measure_cli,
    measure_command,
    measure_test_accuracy,
    measure_training,
    print_header,
    print_row,
    read_manifest,
    set_up_benchmark,
)
from PIL import Image

from striate.concurrency import map_in_threads
from striate.models.catalog import DEFAULT_BACKBONE

IMAGE_COUNT = 20_000
PHOTO_SIZE = (500, 375)


def write_large_dataset(source_directory: Path, output_directory: Path) -> Path:
    """Write `IMAGE_COUNT` JPEG crops of the training photos, and link the test split unchanged."""
    if (output_directory / "test").exists():
        return output_directory
    paths = sorted(source_directory.glob("train/*/*"))

    def write_crop(index: int) -> None:
        path = paths[index % len(paths)]
        margins = np.random.default_rng(index).uniform(0, 0.2, 4)
        output_path = output_directory / "train" / path.parent.name / f"{index}.jpg"
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with Image.open(path) as photo:
            box = np.concatenate([margins[:2], 1 - margins[2:]]) * (photo.size * 2)
            photo.convert("RGB").resize(PHOTO_SIZE, box=tuple(box)).save(output_path, quality=90)

    list(map_in_threads(write_crop, range(IMAGE_COUNT)))
    (output_directory / "test").symlink_to((source_directory / "test").absolute())
    return output_directory


def compare_default_training(model_directory: Path, data: Path, peer_python: str) -> None:
    print_header(["20,000 photos to a classifier", "seconds", "times Striate's", "test accuracy"])
    first_run = measure_training(data, model_directory)
    clear_feature_cache()
    seconds = measure_training(data, model_directory).seconds
    print_row("striate train", seconds, 1, measure_test_accuracy(model_directory, data))
    print_row("its first run, which compiles the backbone", first_run.seconds, first_run.seconds / seconds, "")
    start_time = time.time()
    peer = measure_command(peer_python, PEERS_DIRECTORY / "fastai_gpu.py", data, "fine-tune").json
    peer_seconds = peer["trained_at"] - start_time
    print_row("fastai, fine_tune(3)", peer_seconds, peer_seconds / seconds, peer["accuracy"])


def compare_prediction(model_directory: Path, data: Path) -> None:
    print_header(["Predicting 20,000 photos", "seconds", "times Striate's"])
    seconds = measure_cli("predict", model_directory, data / "train", "--device", "cuda", "--json").seconds
    print_row("striate predict --device cuda", seconds, 1)
    peer = measure_command(sys.executable, PEERS_DIRECTORY / "timm_gpu_predict.py", DEFAULT_BACKBONE, data / "train")
    print_row("timm, float16, 16 loader workers", peer.seconds, peer.seconds / seconds)


def compare_fine_tuning(model_directory: Path, data: Path, peer_python: str) -> None:
    print_header(["ResNet-18 at 224 px, every layer", "images per second", "times fastai's", "test accuracy"])
    peer = measure_command(peer_python, PEERS_DIRECTORY / "fastai_gpu.py", data, "throughput").json
    print_row("fastai", peer["images_per_second"], 1, "")
    measure_training(data, model_directory, "--net=resnet18.tv_in1k", "--size=224", "--unfreeze=all", "--epochs=4")
    speed = read_manifest(model_directory)["training"]["images_per_second"]
    accuracy = measure_test_accuracy(model_directory, data)
    print_row("striate train --unfreeze all --epochs 4", speed, speed / peer["images_per_second"], accuracy)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer-python", default=sys.executable)
    arguments = parser.parse_args()
    set_up_benchmark(arguments.work)
    data = write_large_dataset(arguments.data, arguments.work / "photos")
    compare_default_training(arguments.work / "default", data, arguments.peer_python)
    compare_prediction(arguments.work / "default", data)
    compare_fine_tuning(arguments.work / "fine-tuned", data, arguments.peer_python)


if __name__ == "__main__":
    main()
