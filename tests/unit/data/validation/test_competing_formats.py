import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.images import write_images, write_text
from tests.support.scenes import format_coco, format_voc

SIZE = (16, 16)
OBJECTS = [("x", (1, 1, 6, 6)), ("y", (8, 8, 15, 15))]


def write_voc_and_coco(root, coco_objects):
    write_images(root, "images/a.png")
    write_text(root / "Annotations/a.xml", format_voc(SIZE, OBJECTS))
    write_text(root / "export/all.json", format_coco({"a.png": (SIZE, coco_objects)}, {"x": 1, "y": 2}))
    return root


def test_converted_copy_is_accepted(tmp_path):
    write_voc_and_coco(tmp_path, [("y", (7, 7, 15, 15)), ("x", (0, 0, 6, 6))])
    assert load_dataset(tmp_path).format_name == "COCO annotations"


@pytest.mark.parametrize("coco_objects", [OBJECTS[:1], [OBJECTS[0], ("y", (2, 8, 9, 15))]])
def test_conflicting_formats_require_a_choice(tmp_path, coco_objects):
    write_voc_and_coco(tmp_path, coco_objects)
    with pytest.raises(DatasetError, match=r"export/all\.json.*Annotations/a\.xml.*labels="):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, labels="Annotations").format_name == "Pascal VOC annotations"
