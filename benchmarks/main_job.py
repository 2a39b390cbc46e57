"""The main job beside its peers, as whole processes, in one run.

Usage: python benchmarks/main_job.py WORK DATA... [--peer-python PYTHON_WITH_FASTAI]
Each DATA has class directories under train/ and test/.
"""

import argparse
import shutil
import statistics
import sys
import time
from pathlib import Path

from measure import (
    PEERS_DIRECTORY,
    clear_feature_cache,
    measure_cli,
    measure_command,
    measure_test_accuracy,
    measure_training,
    print_header,
    print_row,
    set_up_benchmark,
)

from striate.models.catalog import DEFAULT_BACKBONE

TRAINING_PEERS = ("fastai_classify", "timm_probe")
TRAINING_IMAGES_PER_ADDED_IMAGE = 20


def benchmark_first_run(work_directory: Path, data: Path) -> None:
    """Time training with an empty cache, and on the float32 backbone that a CPU without VNNI gets."""
    model_directory = work_directory / "other"
    measure_cli("cache", "--clear")
    print_header([data.name, "seconds", "peak MB"])
    first_run = measure_training(data, model_directory)
    print_row("first run, which compiles the backbone", first_run.seconds, first_run.peak_megabytes)
    # Training on one class compiles the float32 backbone without caching the features of the timed images.
    measure_training(next((data / "test").iterdir()), model_directory, STRIATE_PRECISION="float32")
    float_run = measure_training(data, model_directory, STRIATE_PRECISION="float32")
    print_row("float32 backbone: no int8, VNNI or bfloat16", float_run.seconds, float_run.peak_megabytes)


def benchmark_training(work_directory: Path, data: Path, peer_python: str) -> None:
    """Time default training beside `TRAINING_PEERS`, then a rerun, `check` and the Python API."""
    model_directory = work_directory / data.name
    # Striate runs before, between and after the peers, so that drift in the machine's speed affects all alike.
    clear_feature_cache()
    runs = [measure_training(data, model_directory)]
    peer_results = {}
    for peer_name in TRAINING_PEERS:
        start_time = time.time()
        peer_run = measure_command(peer_python, PEERS_DIRECTORY / f"{peer_name}.py", data)
        peer_results[peer_name] = (peer_run.json["trained_at"] - start_time, peer_run)
        clear_feature_cache()
        runs.append(measure_training(data, model_directory))

    median_seconds = statistics.median(run.seconds for run in runs)
    all_seconds = ", ".join(f"{run.seconds:.1f}" for run in runs)
    peak_megabytes = max(run.peak_megabytes for run in runs)
    accuracy = f"{measure_test_accuracy(model_directory, data):.3f} (estimated {runs[0].json['accuracy']:.3f})"
    print_header([data.name, "seconds", "relative to Striate", "peak MB", "test accuracy"])
    print_row(f"striate train (median of {all_seconds})", median_seconds, 1, peak_megabytes, accuracy)
    for peer_name, (seconds, peer_run) in peer_results.items():
        print_row(peer_name, seconds, seconds / median_seconds, peer_run.peak_megabytes, peer_run.json["accuracy"])

    extended_data = write_extended_dataset(work_directory / "extended", data)
    other_runs = {
        "rerun with 5% more images": measure_training(extended_data, work_directory / "other"),
        "striate check": measure_cli("check", data / "train"),
    }
    clear_feature_cache()
    program = f"import striate; striate.train({str(data)!r}, out={str(model_directory)!r}, overwrite=True)"
    other_runs["striate.train in Python"] = measure_command(sys.executable, "-c", program)
    for title, run in other_runs.items():
        print_row(title, run.seconds, run.seconds / median_seconds, run.peak_megabytes, "")


def write_extended_dataset(output_directory: Path, data: Path) -> Path:
    """Copy the training images of `data`, and 5% more from its test split, into class directories."""
    shutil.rmtree(output_directory, ignore_errors=True)
    train_paths = sorted(data.glob("train/*/*"))
    test_paths = sorted(data.glob("test/*/*"))
    stride = len(test_paths) * TRAINING_IMAGES_PER_ADDED_IMAGE // len(train_paths)
    for path in train_paths + test_paths[::stride]:
        class_directory = output_directory / path.parent.name
        class_directory.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, class_directory / path.name)
    return output_directory


def benchmark_prediction(model_directory: Path, data: Path) -> None:
    """Time `striate predict` beside a plain timm loop over the same backbone."""
    print_header(["predict", "Striate seconds", "timm seconds", "ratio"])
    inputs = {"one image, cold": next(data.glob("test/*/*")), "the test split": data / "test"}
    for title, path in inputs.items():
        run = measure_cli("predict", model_directory, path)
        peer_run = measure_command(sys.executable, PEERS_DIRECTORY / "timm_predict.py", DEFAULT_BACKBONE, path)
        print_row(title, run.seconds, peer_run.seconds, peer_run.seconds / run.seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--peer-python", default=sys.executable)
    arguments = parser.parse_args()
    first_data = arguments.data[0]
    set_up_benchmark(arguments.work)
    benchmark_first_run(arguments.work, first_data)
    for data in arguments.data:
        benchmark_training(arguments.work, data, arguments.peer_python)
    benchmark_prediction(arguments.work / first_data.name, first_data)


if __name__ == "__main__":
    main()
