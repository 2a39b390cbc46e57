"""fastai's usual recipe: ResNet-18, default augmentation, fine_tune(3). Usage: DATA [--throughput]"""

import json
import sys
import time

from fastai.vision import all as fastai

data = fastai.Path(sys.argv[1])
fastai.set_seed(0)
loaders = fastai.ImageDataLoaders.from_folder(
    data / "train",
    valid_pct=0.1,
    seed=0,
    bs=32,
    item_tfms=fastai.Resize(224),
    batch_tfms=fastai.aug_transforms(),
)
learner = fastai.vision_learner(loaders, "resnet18.tv_in1k", metrics=fastai.accuracy)
with learner.no_bar(), learner.no_logging():
    if "--throughput" in sys.argv:
        learner.unfreeze()
        timestamps = []
        timer = fastai.Callback(
            before_train=lambda _: timestamps.append(time.time()), after_train=lambda _: timestamps.append(time.time())
        )
        learner.fit(1, cbs=timer)
        print(json.dumps({"images_per_second": 32 * len(loaders.train) / (timestamps[1] - timestamps[0])}))
    else:
        learner.fine_tune(3)
        trained_at = time.time()
        test_loader = loaders.test_dl(fastai.get_image_files(data / "test"), with_labels=True)
        print(json.dumps({"trained_at": trained_at, "accuracy": learner.validate(dl=test_loader)[1]}))
