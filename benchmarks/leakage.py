"""Whether the printed metric holds on new images when the training data holds augmented copies.

Usage: python benchmarks/leakage.py WORK DATA [--parts copies repeats clean scaling detection] [--seed N]
DATA holds flowers/, trash/, eurosat/, mnist/ and bccd/. Contact sheets of what is merged in them are written to WORK.
"""

import argparse
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from augmented_copies import AUGMENTATIONS, Augmentation, augment_randomly, augment_with_boxes, encode_jpeg, shrink
from measure import print_header, print_row, set_up_benchmark
from PIL import Image

import striate
from striate.data.audit.audit import Audit, audit_dataset
from striate.data.dataset import Dataset, Sample
from striate.data.loading import load_dataset
from striate.data.scan import scan_images
from striate.transforms.preprocessing import AUDIT_SIZE, Preprocessing

PHOTO_SETS = ("flowers", "trash", "eurosat")
TEST_COUNT = 276
SOURCE_COUNT = 90


def sample_photos(directory: Path, count: int, seed: int) -> list[Path]:
    """Return `count` random files from class directories, equally many of each class where it has enough."""
    rng = np.random.default_rng(seed)
    paths_by_class = [sorted(path.iterdir()) for path in sorted(directory.iterdir())]
    per_class = count // len(paths_by_class)
    return [paths[index] for paths in paths_by_class for index in rng.permutation(len(paths))[:per_class]]


def read_photo(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.convert("RGB")


def write_randomly_named(directory: Path, image: Image.Image, rng: np.random.Generator) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / f"{rng.bytes(8).hex()}.jpg"
    path.write_bytes(encode_jpeg(image))
    return path


def write_copies(paths: Sequence[Path], augment: Augmentation, directory: Path, seed: int) -> Path:
    """Write class directories that hold the result of `augment` for each of `paths`."""
    shutil.rmtree(directory, ignore_errors=True)
    rng = np.random.default_rng(seed)
    for path in paths:
        for image in augment(read_photo(path), rng):
            write_randomly_named(directory / path.parent.name, image, rng)
    return directory


def train_model(data: Path, work: Path, **options: object) -> striate.Model:
    return striate.train(data, out=work / "model", overwrite=True, quiet=True, **options)


def audit_with_search(dataset: Dataset) -> tuple[Audit, float]:
    """Return the audit that `train` makes, and the CPU seconds that it takes after the scan."""
    scan = scan_images([sample.source for sample in dataset.samples], Preprocessing(AUDIT_SIZE), with_keypoints=True)
    start_time = time.process_time()
    audit = audit_dataset(dataset, dataset.samples, [scan])
    return audit, time.process_time() - start_time


def measure_copies(work: Path, data: Path, arguments: argparse.Namespace) -> None:
    """Train on each kind of copy. The excess is over the larger of the copy-free estimate and the test accuracy."""
    print_header(["Set", "Copies", "Printed accuracy", "Test accuracy", "Excess", "Test photos flagged"])
    for name in arguments.sets:
        paths = sample_photos(data / name / "train", SOURCE_COUNT, arguments.seed)
        test_paths = sample_photos(data / name / "test", TEST_COUNT, arguments.seed)
        test_directory = write_copies(test_paths, AUGMENTATIONS["none"], work / "test", arguments.seed)
        estimates = {}
        for kind in dict.fromkeys(["none", *arguments.kinds]):
            model = train_model(write_copies(paths, AUGMENTATIONS[kind], work / "train", arguments.seed), work)
            estimates[kind] = model.scores.accuracy
            test_metrics = model.evaluate(test_directory)
            excess = estimates[kind] - max(estimates["none"], test_metrics.accuracy)
            print_row(name, kind, estimates[kind], test_metrics.accuracy, excess, test_metrics.unfamiliar)


def measure_repeats(work: Path, data: Path, arguments: argparse.Namespace) -> None:
    """Train on 100 tiles, with and without 2,500 repeats of one of them."""
    print_header(["Repeats of one tile among 100", "Printed accuracy", "Test accuracy", "Test tiles flagged"])
    paths = sample_photos(data / "eurosat/train", 100, arguments.seed)
    test_paths = sample_photos(data / "eurosat/test", TEST_COUNT, arguments.seed)
    test_directory = write_copies(test_paths, AUGMENTATIONS["none"], work / "test", arguments.seed)
    for repeat_count in (0, 2500):
        repeats = [paths[len(paths) // 3]] * repeat_count
        model = train_model(write_copies([*paths, *repeats], AUGMENTATIONS["none"], work / "train", 0), work)
        test_metrics = model.evaluate(test_directory)
        print_row(repeat_count, model.scores.accuracy, test_metrics.accuracy, test_metrics.unfamiliar)


def measure_clean_sets(work: Path, data: Path, arguments: argparse.Namespace) -> None:
    """Count the images that are grouped with an earlier one in the sets as published, and draw those pairs."""
    print_header(["Set", "Images", "Merged", "Fraction", "CPU ms per image after the scan"])
    for name in (*PHOTO_SETS, "mnist", "bccd"):
        audit, seconds = audit_with_search(load_dataset(data / name))
        image_count = len(audit.samples)
        merged_indices = np.flatnonzero(audit.group_ids != np.arange(image_count))
        milliseconds = 1000 * seconds / image_count
        print_row(name, image_count, len(merged_indices), len(merged_indices) / image_count, milliseconds)
        if name != "mnist" and len(merged_indices):
            pairs = [(audit.samples[audit.group_ids[index]], audit.samples[index]) for index in merged_indices]
            draw_contact_sheet(pairs).save(work / f"merged-{name}.jpg")


def draw_contact_sheet(
    pairs: Sequence[tuple[Sample, Sample]], tile_size: int = 96, column_count: int = 7
) -> Image.Image:
    pair_width = 2 * tile_size + 12
    row_height = tile_size + 6
    sheet = Image.new("RGB", (column_count * pair_width, -(-len(pairs) // column_count) * row_height), "white")
    for index, pair in enumerate(pairs):
        row, column = divmod(index, column_count)
        for side, sample in enumerate(pair):
            tile = read_photo(sample.source).resize((tile_size, tile_size))
            sheet.paste(tile, (column * pair_width + side * tile_size, row * row_height))
    return sheet


def measure_scaling(work: Path, data: Path, arguments: argparse.Namespace) -> None:
    """Time the scan and the audit on photos that each have one augmented copy."""
    print_header(["Images", "CPU seconds", "Copies found"])
    rng = np.random.default_rng(arguments.seed)
    paths = [path for name in PHOTO_SETS for path in sorted(data.glob(f"{name}/*/*/*"))]
    samples = []
    for index in rng.permutation(len(paths)):
        image = shrink(read_photo(paths[index]))
        for version in (image, augment_randomly(image, rng)):
            samples.append(Sample(str(len(samples)), encode_jpeg(version), (paths[index].parent.name,)))
    for image_count in (len(samples) // 20 * 2, len(samples)):
        start_time = time.process_time()
        audit, _ = audit_with_search(Dataset(samples[:image_count]))
        found_fraction = float(np.mean(audit.group_ids[::2] == audit.group_ids[1::2]))
        print_row(image_count, time.process_time() - start_time, found_fraction)


def write_detection_copies(samples: Sequence[Sample], directory: Path, copy_count: int, seed: int) -> Path:
    """Write a YOLO data set with `copy_count` flipped, cropped and recolored copies of each sample beside it."""
    shutil.rmtree(directory, ignore_errors=True)
    (directory / "labels").mkdir(parents=True)
    classes = ["Platelets", "RBC", "WBC"]
    (directory / "classes.txt").write_text("\n".join(classes))
    rng = np.random.default_rng(seed)
    for sample in samples:
        for copy_index in range(copy_count + 1):
            image = read_photo(sample.source)
            instances = sample.annotation.instances
            corners = np.array([instance.box for instance in instances]).reshape(-1, 2, 2) / image.size
            if copy_index:
                image, corners = augment_with_boxes(image, corners, rng)
            lines = [
                " ".join(map(str, [classes.index(instance.label), *box.mean(axis=0), *np.ptp(box, axis=0)]))
                for instance, box in zip(instances, corners)
                if np.ptp(box, axis=0).min() > 0.02
            ]
            path = write_randomly_named(directory / "images", image, rng)
            (directory / "labels" / f"{path.stem}.txt").write_text("\n".join(lines))
    return directory


def measure_detection(work: Path, data: Path, arguments: argparse.Namespace) -> None:
    """Train a detector on BCCD's training split, without copies and with three of each image."""
    print_header(["Copies of each image", "Sources", "Groups", "Printed mAP50", "Test mAP50"])
    samples = load_dataset(data / "bccd").samples
    train_samples = [sample for sample in samples if sample.split == "train"]
    test_samples = [sample for sample in samples if sample.split == "test"]
    test_directory = write_detection_copies(test_samples, work / "test", 0, arguments.seed)
    for copy_count in arguments.detector_copies:
        directory = write_detection_copies(train_samples, work / "train", copy_count, arguments.seed)
        group_count = len(np.unique(audit_with_search(load_dataset(directory))[0].group_ids))
        model = train_model(directory, work, time=arguments.detector_time)
        print_row(copy_count, len(train_samples), group_count, model.scores.map50, model.evaluate(test_directory).map50)


PARTS = {
    "copies": measure_copies,
    "repeats": measure_repeats,
    "clean": measure_clean_sets,
    "scaling": measure_scaling,
    "detection": measure_detection,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--sets", nargs="+", choices=PHOTO_SETS, default=PHOTO_SETS)
    parser.add_argument("--kinds", nargs="+", choices=AUGMENTATIONS, default=list(AUGMENTATIONS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--detector-copies", nargs="+", type=int, default=[0, 3])
    parser.add_argument("--detector-time", help="a time budget for each detector, such as 40s")
    arguments = parser.parse_args()
    set_up_benchmark(arguments.work)
    for part in arguments.parts:
        PARTS[part](arguments.work, arguments.data, arguments)


if __name__ == "__main__":
    main()
