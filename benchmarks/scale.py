"""Time and memory as the data grows, and the audit's true and false positives.

Usage: python benchmarks/scale.py WORK DATA ALL_EUROSAT [SET...]
DATA holds flowers/, eurosat/ and mnist/. ALL_EUROSAT holds the 27,000 tiles in class directories.
"""

import sys
from collections.abc import Iterable
from pathlib import Path

import generated
from measure import (
    clear_feature_cache,
    measure_cli,
    measure_test_accuracy,
    measure_training,
    print_header,
    print_row,
    set_up_benchmark,
)


def benchmark_audit(datasets: Iterable[Path]) -> None:
    """Print how many images `striate check` reports as duplicates in each data set."""
    print_header(["check", "images", "reported as duplicates", "seconds"])
    for dataset in datasets:
        run = measure_cli("check", dataset, "--json")
        duplicate_groups = [problem["paths"] for problem in run.json["problems"] if problem["kind"] == "duplicate"]
        duplicate_count = sum(len(paths) - 1 for paths in duplicate_groups)
        print_row(dataset.name, sum(run.json["splits"].values()), duplicate_count, run.seconds)


def benchmark_training(model_directory: Path, datasets: Iterable[Path]) -> None:
    """Print the time, memory and accuracy of default training on each data set."""
    print_header(["train", "images", "seconds", "ms per image", "peak MB", "estimate", "test accuracy"])
    for dataset in datasets:
        clear_feature_cache()
        run = measure_training(dataset, model_directory)
        image_count = run.json["images"]
        test_accuracy = measure_test_accuracy(model_directory, dataset) if (dataset / "test").exists() else ""
        costs = (run.seconds, 1000 * run.seconds / image_count, run.peak_megabytes)
        print_row(dataset.name, image_count, *costs, run.json["accuracy"], test_accuracy)


def main(work_directory: Path, data: Path, eurosat: Path, *selected_names: Path) -> None:
    set_up_benchmark(work_directory)
    flowers = data / "flowers" / "train"
    duplicated_photos = generated.write_duplicated_photos(work_directory / "copies", flowers)
    fixed_camera = generated.write_fixed_camera_images(work_directory / "fixed")
    mirrored_classes = generated.write_mirrored_classes(work_directory / "mirror")
    benchmark_audit([duplicated_photos, data / "eurosat", data / "mnist", fixed_camera, mirrored_classes])

    datasets = [
        duplicated_photos,
        generated.write_linked_split(work_directory / "eurosat-2700", eurosat, 10),
        generated.write_linked_split(work_directory / "eurosat-27000", eurosat),
        generated.write_enlarged_photos(work_directory / "12-megapixel", flowers),
        generated.write_many_classes(work_directory / "500-classes"),
        generated.write_scratched_surfaces(work_directory / "scratches"),
    ]
    if selected_names:
        datasets = [dataset for dataset in datasets if Path(dataset.name) in selected_names]
    # This run compiles the backbone, so that no timed run does.
    measure_training(flowers, work_directory / "model")
    benchmark_training(work_directory / "model", datasets)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
