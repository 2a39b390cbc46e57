"""fastai on a GPU: ResNet-18 at 224 px, mixed precision, default augmentation, and a loader worker per core.

Usage: python fastai_gpu.py DATA fine-tune|throughput
`fine-tune` runs `fine_tune(3)`. `throughput` trains every layer for two epochs, and times the second.
"""

import json
import sys
import time

from fastai.vision import all as fastai

BATCH_SIZE = 64

data_directory = fastai.Path(sys.argv[1])
fastai.set_seed(0)
loaders = fastai.ImageDataLoaders.from_folder(
    data_directory / "train",
    valid_pct=0.1,
    seed=0,
    bs=BATCH_SIZE,
    item_tfms=fastai.Resize(224),
    batch_tfms=fastai.aug_transforms(),
)
learner = fastai.vision_learner(loaders, "resnet18.tv_in1k", metrics=fastai.accuracy).to_fp16()
with learner.no_bar(), learner.no_logging():
    if sys.argv[2] == "throughput":
        timestamps = []

        def record_time(_):
            timestamps.append(time.time())

        learner.unfreeze()
        learner.fit(2, cbs=fastai.Callback(before_train=record_time, after_train=record_time))
        print(json.dumps({"images_per_second": BATCH_SIZE * len(loaders.train) / (timestamps[3] - timestamps[2])}))
    else:
        learner.fine_tune(3)
        trained_at = time.time()
        test_loader = loaders.test_dl(fastai.get_image_files(data_directory / "test"), with_labels=True)
        print(json.dumps({"trained_at": trained_at, "accuracy": learner.validate(dl=test_loader)[1]}))
