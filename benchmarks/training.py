"""Training by gradient descent: throughput beside fastai, and the accuracy that a time budget gives.

Usage: python benchmarks/training.py throughput WORK DATA [PYTHON_WITH_FASTAI]
       python benchmarks/training.py budgets WORK DATA ALL_EUROSAT
"""

import sys
from pathlib import Path

from generated import write_linked_split, write_mirrored_classes
from measure import (
    PEERS_DIRECTORY,
    clear_feature_cache,
    measure_command,
    measure_test_accuracy,
    measure_training,
    print_header,
    print_row,
    read_manifest,
    set_up_benchmark,
)

# Values of --unfreeze, --epochs and STRIATE_PRECISION.
THROUGHPUT_SETTINGS = (("all", 2, "auto"), ("all", 1, "float32"), (1, 12, "auto"))


def benchmark_throughput(work_directory: Path, data: Path, peer_python: Path | str = sys.executable) -> None:
    """Print the training images per second of ResNet-18 on `data/flowers`."""
    flowers = data / "flowers"
    model_directory = work_directory / "model"
    print_header(["ResNet-18 at 224 px", "images per second", "relative to fastai"])
    peer_run = measure_command(peer_python, PEERS_DIRECTORY / "fastai_classify.py", flowers, "--throughput")
    peer_throughput = peer_run.json["images_per_second"]
    print_row("fastai, every layer", peer_throughput, 1)
    for unfreeze, epochs, precision in THROUGHPUT_SETTINGS:
        options = ("--net", "resnet18.tv_in1k", "--size", 224, "--unfreeze", unfreeze, "--epochs", epochs)
        measure_training(flowers, model_directory, *options, STRIATE_PRECISION=precision)
        training_record = read_manifest(model_directory)["training"]
        throughput = training_record["images_per_second"]
        title = f"--unfreeze {unfreeze} --epochs {epochs}, {training_record['device']}"
        print_row(title, throughput, throughput / peer_throughput)


def benchmark_time_budgets(work_directory: Path, data: Path, eurosat: Path) -> None:
    """Print the time taken and the test accuracy under several values of --time."""
    model_directory = work_directory / "model"
    cases = [
        (data / "mnist", "--scratch --time 20s"),
        (data / "mnist", "--scratch --time 90s"),
        (data / "mnist", "--net lenet5 --time 90s"),
        (write_mirrored_classes(work_directory / "mirror"), "--scratch"),
        *((data / name, "--time 10m") for name in ("flowers", "trash", "eurosat")),
        (write_linked_split(work_directory / "eurosat-27000", eurosat), "--time 20m"),
    ]
    print_header(["data", "options", "seconds", "peak MB", "test accuracy"])
    for dataset, options in cases:
        clear_feature_cache()
        run = measure_training(dataset, model_directory, *options.split())
        accuracy = measure_test_accuracy(model_directory, dataset)
        print_row(dataset.name, options, run.seconds, run.peak_megabytes, accuracy)


BENCHMARKS = {"throughput": benchmark_throughput, "budgets": benchmark_time_budgets}

if __name__ == "__main__":
    set_up_benchmark(Path(sys.argv[2]))
    BENCHMARKS[sys.argv[1]](*map(Path, sys.argv[2:]))
