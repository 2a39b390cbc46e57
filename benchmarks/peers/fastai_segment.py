"""fastai's unet_learner on ResNet-18 and CamVid, with the two phases of fine_tune fitted to a given time.

Usage: CAMVID SECONDS. Images are halved, as in fastai's course: at full size one epoch would exceed the time.
"""

import json
import sys
import time

import numpy as np
import timm
import torch
import torchvision
from fastai.vision import all as fastai
from PIL import Image

CLASS_COUNT = 11
VOID_VALUE = 11

data = fastai.Path(sys.argv[1])
budget_seconds = float(sys.argv[2])
fastai.set_seed(0)


def build_resnet18(**_):
    model = torchvision.models.resnet18()
    model.load_state_dict(timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict())
    return model


def get_mask_path(image_path):
    return data / f"{image_path.parent.name}annot" / f"{image_path.stem}.png"


class TimeLimit(fastai.Callback):
    """Drives the learning rate schedule by elapsed time, stops after `seconds`, and skips validation."""

    order = fastai.ParamScheduler.order - 1

    def __init__(self, seconds):
        self.seconds = seconds
        self.start_time = time.monotonic()

    def before_batch(self):
        self.learn.pct_train = (time.monotonic() - self.start_time) / self.seconds
        if self.learn.pct_train >= 1:
            raise fastai.CancelFitException

    def before_validate(self):
        raise fastai.CancelValidException


loaders = fastai.SegmentationDataLoaders.from_label_func(
    data,
    fastai.get_image_files(data / "train"),
    get_mask_path,
    valid_pct=0.01,
    codes=list(range(VOID_VALUE + 1)),
    bs=4,
    item_tfms=fastai.Resize((180, 240), "squish"),
    batch_tfms=[*fastai.aug_transforms(), fastai.Normalize.from_stats(*fastai.imagenet_stats)],
)
fastai.model_meta[build_resnet18] = {"cut": -2, "split": fastai.model_meta[torchvision.models.resnet18]["split"]}
loss = fastai.CrossEntropyLossFlat(axis=1, ignore_index=VOID_VALUE)
learner = fastai.unet_learner(loaders, build_resnet18, loss_func=loss, normalize=False)
with learner.no_bar(), learner.no_logging():
    learner.freeze()
    learner.fit_one_cycle(100, slice(2e-3), pct_start=0.99, cbs=TimeLimit(budget_seconds / 4))
    learner.unfreeze()
    learner.fit_one_cycle(100, slice(1e-5, 1e-3), pct_start=0.3, div=5, cbs=TimeLimit(3 * budget_seconds / 4))

test_paths = fastai.get_image_files(data / "test")
pair_counts = np.zeros((VOID_VALUE + 1) * CLASS_COUNT, int)
start_time = time.monotonic()
with torch.no_grad():
    outputs = (logits for (batch,) in loaders.test_dl(test_paths) for logits in learner.model.eval()(batch))
    for path, logits in zip(test_paths, outputs):
        target = np.asarray(Image.open(get_mask_path(path))).astype(int)
        resized_logits = torch.nn.functional.interpolate(logits[None, :CLASS_COUNT], target.shape, mode="bilinear")
        prediction = resized_logits[0].argmax(0).numpy()
        pair_counts += np.bincount((target * CLASS_COUNT + prediction).ravel(), minlength=len(pair_counts))
confusion = pair_counts.reshape(-1, CLASS_COUNT)[:CLASS_COUNT]
miou = (confusion.diagonal() / (confusion.sum(0) + confusion.sum(1) - confusion.diagonal())).mean()
print(json.dumps({"miou": miou, "seconds_per_image": (time.monotonic() - start_time) / len(test_paths)}))
