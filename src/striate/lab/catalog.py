"""The experiments by name. Listing them needs no torch."""

from dataclasses import dataclass

from striate.lab.downloads import CIFAR10, EUROSAT, IMAGENETTE, MNIST, VOC_SAMPLE, RemoteDataset


@dataclass(frozen=True)
class Experiment:
    """The question that an experiment answers, and the data set that it downloads if it is given none."""

    question: str
    default_dataset: RemoteDataset | None


EXPERIMENTS = {
    "convolution": Experiment("What do a filter, stride, padding and pooling do to a photo?", None),
    "mlp-vs-cnn": Experiment("How much better than a dense network does a CNN classify digits?", MNIST),
    "activations": Experiment("Does ReLU train faster than tanh and sigmoid?", CIFAR10),
    "learning-rate": Experiment("What happens when the learning rate is too low or too high?", MNIST),
    "blocks": Experiment("What do small kernels, bottlenecks and average pooling save?", CIFAR10),
    "depth": Experiment("Do more layers train worse, and do shortcut connections prevent it?", CIFAR10),
    "transfer": Experiment("How much data do pretrained weights save?", EUROSAT),
    "tricks": Experiment("What do augmentation, dropout, ten crops and an ensemble add?", CIFAR10),
    "transformer": Experiment("Does a spatial transformer help with distorted digits?", MNIST),
    "imagenet": Experiment("How accurate and how fast are the pretrained networks?", IMAGENETTE),
    "detectors": Experiment("What did each step from R-CNN to a one-stage detector gain?", VOC_SAMPLE),
    "search": Experiment("Which depth, width and kernel size does an automatic search choose?", CIFAR10),
}
