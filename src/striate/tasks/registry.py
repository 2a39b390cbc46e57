"""The table of tasks. A task's package is imported when the task is first used."""

import functools
import pkgutil

from striate.errors import InvalidParameterError, format_parameter
from striate.tasks.base import Task

TASK_CLASSES = {
    "classify": "striate.tasks.classification:ClassificationTask",
    "detect": "striate.tasks.detection:DetectionTask",
    "segment": "striate.tasks.segmentation:SegmentationTask",
    "instances": "striate.tasks.detection:InstanceSegmentationTask",
    "caption": "striate.tasks.captioning:CaptioningTask",
    "generate": "striate.tasks.generation:GenerationTask",
}


@functools.cache
def get_task(name: str) -> Task:
    """Return the task that `task=` or a manifest names."""
    if name not in TASK_CLASSES:
        raise InvalidParameterError(
            f"{format_parameter('task')} must be one of {', '.join(TASK_CLASSES)} in this version of Striate, "
            f"got {name!r}."
        )
    return pkgutil.resolve_name(TASK_CLASSES[name])()


def list_task_names(capability: type) -> list[str]:
    """Return the names of the tasks that have a mixin of `tasks.base`."""
    return [name for name in TASK_CLASSES if isinstance(get_task(name), capability)]
