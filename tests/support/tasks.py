"""A small data set and quick training options for each task. A new task adds its entry here, and inherits the suite."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from tests.support.images import write_color_classes
from tests.support.scenes import write_scenes


@dataclass(frozen=True)
class TaskCase:
    # Takes a directory, a number of images and a seed.
    write_split: Callable
    options: dict = field(default_factory=dict)
    uses_backbone: bool = True

    def write_dataset(self, root):
        self.write_split(root / "train", 15, seed=0)
        self.write_split(root / "test", 3, seed=1)
        return root

    def get_options(self, task_name, backbone):
        return {"task": task_name, **self.options, **({"net": backbone} if self.uses_backbone else {})}


def write_classes(directory, image_count, seed):
    return write_color_classes(directory, image_count // 3, seed)


TASK_CASES = {
    "classify": TaskCase(write_classes, {"size": 32, "epochs": 3}),
    "detect": TaskCase(partial(write_scenes, annotation_format="voc"), {"size": 96, "epochs": 12}),
    "segment": TaskCase(partial(write_scenes, annotation_format="classes"), {"size": 96, "epochs": 8}),
    "instances": TaskCase(partial(write_scenes, annotation_format="instances"), {"size": 96, "epochs": 12}),
    "caption": TaskCase(partial(write_scenes, annotation_format="captions"), {"size": 64, "epochs": 3}),
    "generate": TaskCase(write_classes, {"size": 28, "epochs": 40, "batch": 2}, uses_backbone=False),
}
