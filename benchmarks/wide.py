"""Every command and its Python call, on data that no setting was chosen on, small and ten times larger.

Usage: python benchmarks/wide.py WORK DATA PYTHON_WITH_FASTAI [TASK...]
DATA holds fashion-mnist/ and cifar10/ as published, flower_photos/, coco128/ and flickr8k/.
"""

import json
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from measure import (
    PEERS_DIRECTORY,
    Measurement,
    clear_feature_cache,
    measure_cli,
    measure_command,
    print_header,
    print_row,
    read_manifest,
    set_up_benchmark,
)
from PIL import Image

from striate.data.loading import load_dataset
from striate.models.catalog import DEFAULT_BACKBONE, find_catalog_entry

COLUMNS = ["", "seconds", "in Python", "MB", "ten times: seconds", "MB", "peer", "ratio", "the peer's output"]
SCALE_FACTOR = 10
TRAINING_IMAGES_PER_TEST_IMAGE = 5
MAX_PEER_OUTPUT_LENGTH = 60
# For each data set, the training images of its small version, and the backbones.
CLASSIFICATION_CASES = {
    "fashion-mnist": (500, [DEFAULT_BACKBONE]),
    "cifar10": (500, [DEFAULT_BACKBONE]),
    "flower_photos": (300, ["resnet50", "mobilenet_v3", DEFAULT_BACKBONE]),
}

Command = Sequence[object]


@dataclass(frozen=True)
class Benchmark:
    """Measures commands on a small input and, if given, a large one. Each input has its own model directory."""

    work_directory: Path
    data: Path
    fastai_python: str

    def get_model_directory(self, input_index: int = 0) -> Path:
        return self.work_directory / f"model{input_index}"

    def measure(self, title: str, command: str, call: str, inputs: Sequence[object], peer: Command = ()) -> Measurement:
        """Print one row of `COLUMNS`, and return the command's run on the small input.

        Args:
            command: Arguments of `striate`, with the placeholders `{input}` and `{model}`.
            call: The equivalent Python expression, with the same placeholders. It runs on the small input only.
            peer: A command that does the same work on the small input.
        """
        runs = []
        for index, value in enumerate(inputs):
            clear_feature_cache()
            arguments = [word.format(input=value, model=self.get_model_directory(index)) for word in command.split()]
            runs.append(measure_cli(*arguments))
        clear_feature_cache()
        program = f"import striate; {call.format(input=inputs[0], model=self.get_model_directory())}"
        cells = [runs[0].seconds, measure_command(sys.executable, "-c", program).seconds, runs[0].peak_megabytes]
        cells += [runs[1].seconds, runs[1].peak_megabytes] if len(runs) > 1 else ["", ""]
        if peer:
            start_time = time.time()
            peer_run = measure_command(*peer)
            # A peer that trains also evaluates, which is not part of the comparison.
            is_training = "trained_at" in peer_run.stdout
            seconds = peer_run.json["trained_at"] - start_time if is_training else peer_run.seconds
            cells += [seconds, seconds / runs[0].seconds, peer_run.stdout[-MAX_PEER_OUTPUT_LENGTH:].strip()]
        print_row(title, *cells)
        return runs[0]

    def measure_check(self, title: str, datasets: Sequence[Path]) -> None:
        peer = (self.fastai_python, PEERS_DIRECTORY / "fastai_verify.py", datasets[0])
        self.measure(f"check {title}", "check {input}", "striate.check('{input}')", datasets, peer)

    def measure_train(self, title: str, datasets: Sequence[Path], peer: Command = (), **options: object) -> None:
        flags = "".join(f" --{name} {value}" for name, value in options.items())
        keywords = "".join(f", {name}={value!r}" for name, value in options.items())
        command = "train {input} --out {model} --overwrite" + flags
        call = "striate.train('{input}', out='{model}', overwrite=True" + keywords + ")"
        self.measure(f"train {title}{flags}", command, call, datasets, peer)
        metrics = read_manifest(self.get_model_directory())["scores"]
        print_row("  its estimate", metrics["leads"], metrics[metrics["leads"]])

    def measure_predict(self, title: str, directories: Sequence[Path], peer: Command = ()) -> None:
        """Predict on every directory with the small input's model."""
        command = f"predict {self.get_model_directory()} {{input}}"
        self.measure(f"predict {title}", command, "striate.load('{model}').predict('{input}')", directories, peer)

    def measure_evaluate(self, title: str, datasets: Sequence[Path], peer: Command = ()) -> None:
        call = "striate.load('{model}').evaluate('{input}')"
        metrics = self.measure(f"evaluate {title}", "evaluate {model} {input} --json", call, datasets, peer).json
        print_row("  its metric", metrics["leads"], metrics[metrics["leads"]])

    def measure_export(self, title: str, peer: Command = ()) -> None:
        command = "export {model} --out {input} --overwrite"
        call = "striate.load('{model}').export('{input}', overwrite=True)"
        self.measure(f"export {title}", command, call, [self.work_directory / "export.onnx"], peer)

    def write_subsets(self, name: str, train_count: int) -> list[Path]:
        """Write the small and the large version of a classification data set."""
        counts = (train_count, SCALE_FACTOR * train_count)
        return [write_subset(self.work_directory / f"{name}-{count}", self.data / name, count) for count in counts]


def build_peer_command(script_name: str, *arguments: object) -> Command:
    return (sys.executable, PEERS_DIRECTORY / f"{script_name}.py", *arguments)


def benchmark_classification(benchmark: Benchmark) -> None:
    model_directory = benchmark.get_model_directory()
    for name, (train_count, nets) in CLASSIFICATION_CASES.items():
        datasets = benchmark.write_subsets(name, train_count)
        test_split = datasets[0] / "test"
        benchmark.measure_check(name, datasets)
        for net in nets:
            # This run compiles the backbone, so that no timed run does.
            measure_cli("train", test_split, "--net", net, "--out", model_directory, "--overwrite")
            timm_name = find_catalog_entry(net).reference
            title = f"{name}, {net.partition('.')[0]}"
            benchmark.measure_train(name, datasets, build_peer_command("timm_probe", datasets[0], timm_name), net=net)
            benchmark.measure_evaluate(title, datasets, build_peer_command("timm_predict", timm_name, test_split))
            if name == "flower_photos":
                peer = build_peer_command("timm_predict", timm_name, datasets[0] / "train")
                benchmark.measure_predict(title, [dataset / "train" for dataset in datasets], peer)

    # These use the last data set and its models.
    class_directories = [next((dataset / "test").iterdir()) for dataset in datasets]
    output_directory = benchmark.work_directory / "heatmaps"
    benchmark.measure(
        "explain, one class's photos",
        f"explain {{model}} {{input}} --out {output_directory}",
        f"striate.load('{{model}}').explain('{{input}}', out='{output_directory}')",
        class_directories,
        build_peer_command("captum_gradcam", class_directories[0], benchmark.work_directory),
    )
    benchmark.measure_export("a classifier", build_peer_command("torch_export", test_split, benchmark.work_directory))


def benchmark_dense_task(task: str, benchmark: Benchmark) -> None:
    coco128 = benchmark.data / "coco128"
    datasets = [coco128, write_repeated_coco(benchmark.work_directory / "coco1280", coco128)]
    benchmark.measure_check("coco128", datasets)
    benchmark.measure_train("coco128", datasets, task=task)
    benchmark.measure_predict(task, [dataset / "train2017" for dataset in datasets])
    benchmark.measure_export(task)


def benchmark_captioning(benchmark: Benchmark) -> None:
    dataset = write_caption_subset(benchmark.work_directory / "flickr800", benchmark.data / "flickr8k")
    benchmark.measure_train("a tenth of flickr8k", [dataset])
    benchmark.measure_evaluate("captions", [dataset])
    directories = [dataset / "test", dataset]
    backbone_peer = build_peer_command("timm_predict", DEFAULT_BACKBONE, directories[0])
    benchmark.measure_predict("captions", directories, backbone_peer)
    command = f"search {benchmark.get_model_directory()} {{input}} --text dog"
    benchmark.measure("search", command, "striate.load('{model}').search('{input}', 'dog')", directories, backbone_peer)


def benchmark_generation(benchmark: Benchmark) -> None:
    benchmark.measure_train("fashion-mnist", benchmark.write_subsets("fashion-mnist", 500), task="generate", epochs=20)
    output_directory = benchmark.work_directory / "samples"
    shutil.rmtree(output_directory, ignore_errors=True)
    sample_counts = [1000, SCALE_FACTOR * 1000]
    benchmark.measure(
        "generate",
        f"generate {{model}} --count {{input}} --seed {{input}} --out {output_directory}",
        f"striate.load('{{model}}').generate({{input}}, 1, out='{output_directory}')",
        sample_counts,
        build_peer_command("torch_generate", sample_counts[0], output_directory),
    )


def write_subset(directory: Path, source: Path, train_count: int) -> Path:
    """Write a random subset of a classification data set as class directories under `train` and `test`."""
    if directory.exists():
        return directory
    samples = load_dataset(source).samples
    image_count = train_count + train_count // TRAINING_IMAGES_PER_TEST_IMAGE
    for position, index in enumerate(np.random.default_rng(0).permutation(len(samples))[:image_count]):
        sample = samples[index]
        class_directory = directory / ("train" if position < train_count else "test") / sample.labels[0]
        class_directory.mkdir(parents=True, exist_ok=True)
        if isinstance(sample.source, Path):
            (class_directory / sample.source.name).symlink_to(sample.source.resolve())
        else:
            Image.fromarray(sample.source).save(class_directory / f"{position}.png")
    return directory


def write_caption_subset(directory: Path, source: Path) -> Path:
    """Link a tenth of a captioned data set, with one text file per image."""
    if directory.exists():
        return directory
    for sample in load_dataset(source).samples[::SCALE_FACTOR]:
        link = directory / sample.split / sample.source.name
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(sample.source.resolve())
        link.with_suffix(".txt").write_text("\n".join(sample.annotation.sentences), encoding="utf-8")
    return directory


def write_repeated_coco(directory: Path, source: Path) -> Path:
    """Write COCO128 with each training image under `SCALE_FACTOR` names. It is for timing only."""
    if directory.exists():
        return directory
    shutil.copytree(source, directory, ignore=shutil.ignore_patterns("train2017"))
    (directory / "train2017").mkdir()
    annotation_path = directory / "annotations" / "instances_train2017.json"
    coco = json.loads(annotation_path.read_bytes())
    images = []
    annotations = []
    for prefix in range(SCALE_FACTOR):
        for image in coco["images"]:
            images.append(image | {"id": f"{prefix}-{image['id']}", "file_name": f"{prefix}-{image['file_name']}"})
        for annotation in coco["annotations"]:
            annotations.append(annotation | {"image_id": f"{prefix}-{annotation['image_id']}"})
        for path in (source / "train2017").iterdir():
            (directory / "train2017" / f"{prefix}-{path.name}").symlink_to(path.resolve())
    annotation_path.write_text(json.dumps(coco | {"images": images, "annotations": annotations}))
    return directory


BENCHMARKS = {
    "classify": benchmark_classification,
    "detect": partial(benchmark_dense_task, "detect"),
    "segment": partial(benchmark_dense_task, "segment"),
    "instances": partial(benchmark_dense_task, "instances"),
    "caption": benchmark_captioning,
    "generate": benchmark_generation,
}


def main(work_directory: str, data: str, fastai_python: str, *tasks: str) -> None:
    benchmark = Benchmark(Path(work_directory), Path(data), fastai_python)
    set_up_benchmark(benchmark.work_directory)
    print_header(COLUMNS)
    for task in tasks or BENCHMARKS:
        BENCHMARKS[task](benchmark)


if __name__ == "__main__":
    main(*sys.argv[1:])
