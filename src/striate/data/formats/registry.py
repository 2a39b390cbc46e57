"""The protocol of a format reader, and the table of readers. To add a format, write a module and list it here."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from striate.data.dataset import AnnotationKind
from striate.data.formats import (
    box_table,
    caption_files,
    caption_table,
    cifar,
    cityscapes,
    class_directories,
    coco,
    coco_captions,
    coco_predictions,
    cvat,
    file_name_labels,
    hugging_face,
    idx,
    kitti,
    label_list,
    label_studio,
    label_table,
    labelme,
    masks,
    run_length_table,
    tiny_imagenet,
    unlabeled_images,
    via,
    voc,
    yolo,
)
from striate.data.request import FormatMatch, ReadRequest


class FormatReader(Protocol):
    """A module that recognizes and parses one format."""

    @property
    def ANNOTATION_KINDS(self) -> Sequence[AnnotationKind]:
        """Every kind that the format can serve. The reader is not consulted for any other."""

    def detect_format(self, request: ReadRequest) -> FormatMatch | None:
        """Return a match if the directory holds this format. Every load may call it, so it should sample files."""


# In order of precedence. Formats in one row rank equally: where several describe the same images, they must agree.
READERS: tuple[tuple[FormatReader, ...], ...] = (
    (idx, cifar),
    (coco, yolo, voc, kitti, box_table, cvat, label_studio, via, labelme),
    (cityscapes,),
    (masks,),
    (run_length_table,),
    (hugging_face,),
    (coco_captions, caption_table, caption_files),
    (unlabeled_images,),
    (tiny_imagenet,),
    (label_list,),
    (label_table,),
    (coco_predictions,),
    (file_name_labels,),
    (class_directories,),
)


def iterate_matches(request: ReadRequest) -> Iterator[list[FormatMatch]]:
    """Lazily yield the matches of each row of `READERS` that has any that can serve `request.kind`."""
    kind = request.kind
    for readers in READERS:
        detections = (reader.detect_format(request) for reader in readers if kind in (None, *reader.ANNOTATION_KINDS))
        matches = [match for match in detections if match and kind in (None, *match.kinds)]
        if matches:
            yield matches
