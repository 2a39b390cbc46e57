"""Every network family through train, save and predict; and a published network beside timm's own pipeline.

Usage: python benchmarks/networks.py families WORK [NETWORK...]
       python benchmarks/networks.py imagenet WORK IMAGENET_PHOTOS
"""

import json
import sys
from pathlib import Path

import numpy as np
from measure import PEERS_DIRECTORY, measure_cli, measure_command, print_header, print_row, set_up_benchmark
from sklearn.datasets import load_digits

import striate

# The input size and the epochs with which each network that Striate defines fits the digits.
BUILT_IN_SETTINGS = {
    "mlp": (28, 15),
    "lenet5": (28, 15),
    "alexnet_2012": (67, 25),
    "zfnet": (64, 25),
    "nin": (16, 40),
    "inception_v2": (32, 15),
    "inception_resnet_v1": (75, 10),
    "resnet20": (16, 15),
    "plain20": (16, 30),
}
# A network from timm or torchvision trains for one epoch only, so its accuracy is not reported.
LIBRARY_SETTING = (96, 1)
LIBRARY_NETWORKS = (
    "alexnet vgg16 googlenet inception_v3 inception_v4 inception_resnet_v2 resnet18 resnext50 senet154 densenet121 "
    "squeezenet mobilenet_v1 mobilenet_v2 mobilenet_v3 shufflenet_v2 nasnet xception efficientnet_b0 efficientnet_b1 "
    "efficientnet_phi0.5 convnext_tiny"
).split()


def benchmark_families(work_directory: Path, *selected_names: str) -> None:
    """Train each network from scratch, and compare its ONNX graph with its torch module."""
    digits = load_digits(n_class=4)
    model_directory = work_directory / "model"
    print_header(["network", "accuracy on its training digits", "largest ONNX - torch probability"])
    for name in selected_names or [*BUILT_IN_SETTINGS, *LIBRARY_NETWORKS]:
        is_built_in = name in BUILT_IN_SETTINGS
        size, epochs = BUILT_IN_SETTINGS.get(name, LIBRARY_SETTING)
        image_count = 80 if is_built_in else 16
        images = (digits.images[:image_count] * 15).astype(np.uint8)
        labels = digits.target[:image_count]
        options = {"size": size, "epochs": epochs, "batch": 16, "augment": "none", "scratch": True}
        striate.train(images, labels, net=name, out=model_directory, overwrite=True, quiet=True, **options)

        model = striate.load(model_directory)
        predictions = model.predict(list(images))
        accuracy = np.mean([prediction.label == str(label) for prediction, label in zip(predictions, labels)])
        print_row(name, accuracy if is_built_in else "", measure_backend_difference(model, images[:4]))


def measure_backend_difference(model: striate.Classifier, images: np.ndarray) -> float:
    """Return the largest difference between the probabilities of ONNX Runtime and of torch."""
    predictor = model.create_predictor()
    pixels = np.stack([predictor.load_input(image) for image in images])
    torch_backend = model.task.create_torch_backend(model.runtime.artifact, "cpu")
    difference = model.runtime.backend(pixels)["probabilities"] - torch_backend(pixels)["probabilities"]
    return float(np.abs(difference).max())


def benchmark_imagenet(work_directory: Path, photos: str) -> None:
    """Compare the labels and the time of `striate predict resnet50` with timm's."""
    classes = striate.load("resnet50").classes
    run = measure_cli("predict", "resnet50", photos, "--json")
    peer_run = measure_command(sys.executable, PEERS_DIRECTORY / "timm_predict.py", "resnet50.a1_in1k", photos)
    labels = {prediction["path"]: prediction["label"] for prediction in map(json.loads, run.stdout.splitlines())}
    agreement = np.mean([labels[path] == classes[class_index] for path, class_index in peer_run.json.items()])
    print_header(["photos", "agreement", "Striate seconds", "timm seconds", "ratio"])
    print_row(len(peer_run.json), agreement, run.seconds, peer_run.seconds, peer_run.seconds / run.seconds)


BENCHMARKS = {"families": benchmark_families, "imagenet": benchmark_imagenet}

if __name__ == "__main__":
    set_up_benchmark(Path(sys.argv[2]))
    BENCHMARKS[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
