"""torchvision's Faster R-CNN on a pretrained ResNet-18 FPN, by its tutorial's recipe, for a given time.

Usage: DATA SECONDS SHORTER_SIDE LONGER_SIDE. Striate only reads the annotations and computes the metrics.
"""

import itertools
import json
import sys
import time

import numpy as np
import timm
import torch
from PIL import Image
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.transforms.functional import to_tensor

from striate.data.classes import get_dataset_classes
from striate.data.loading import load_dataset
from striate.tasks.detection.candidates import Candidates
from striate.tasks.detection.coco import compute_average_precisions

BATCH_SIZE = 2
LEARNING_RATE = 0.005
EPOCHS_PER_DECAY = 3

dataset = load_dataset(sys.argv[1])
classes = get_dataset_classes(dataset)
train_samples = [sample for sample in dataset.samples if sample.split == "train"]
test_samples = [sample for sample in dataset.samples if sample.split == "test"]
steps_per_epoch = len(train_samples) // BATCH_SIZE


def load_example(sample, is_mirrored=False):
    image = to_tensor(Image.open(sample.source).convert("RGB"))
    instances = sample.annotation.instances
    boxes = torch.tensor([instance.box for instance in instances]).view(-1, 4)
    labels = torch.tensor([classes.index(instance.label) + 1 for instance in instances], dtype=torch.long)
    if is_mirrored:
        image = image.flip(2)
        boxes[:, [0, 2]] = image.shape[2] - boxes[:, [2, 0]]
    return image, {"boxes": boxes, "labels": labels}


def iterate_batch_indices():
    while True:
        yield from torch.randperm(len(train_samples))[: BATCH_SIZE * steps_per_epoch].view(-1, BATCH_SIZE)


torch.manual_seed(0)
backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, trainable_layers=3)
pretrained_weights = timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict()
assert not backbone.body.load_state_dict(pretrained_weights, strict=False).missing_keys
model = FasterRCNN(backbone, len(classes) + 1, min_size=int(sys.argv[3]), max_size=int(sys.argv[4]))
parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
optimizer = torch.optim.SGD(parameters, LEARNING_RATE, momentum=0.9, weight_decay=5e-4)

deadline = time.monotonic() + float(sys.argv[2])
for step, indices in enumerate(itertools.takewhile(lambda _: time.monotonic() < deadline, iterate_batch_indices())):
    warmup_factor = min(1, 0.001 + step / steps_per_epoch)
    decay_factor = 0.1 ** (step // steps_per_epoch // EPOCHS_PER_DECAY)
    optimizer.param_groups[0]["lr"] = LEARNING_RATE * warmup_factor * decay_factor
    images, targets = zip(*(load_example(train_samples[index], torch.rand(1) < 0.5) for index in indices))
    optimizer.zero_grad()
    sum(model(list(images), list(targets)).values()).backward()
    optimizer.step()

model.eval()
start_time = time.monotonic()
with torch.no_grad():
    outputs = [model([load_example(sample)[0]])[0] for sample in test_samples]
seconds_per_image = (time.monotonic() - start_time) / len(test_samples)
candidates = [
    Candidates(output["boxes"].numpy(), output["scores"].numpy(), output["labels"].numpy() - 1) for output in outputs
]
precisions = compute_average_precisions([sample.annotation for sample in test_samples], candidates, classes)
map50, map50_95 = np.mean(list(precisions.values()), axis=0)
epochs = round(step / steps_per_epoch, 1)
print(json.dumps({"map50": map50, "map": map50_95, "epochs": epochs, "seconds_per_image": seconds_per_image}))
