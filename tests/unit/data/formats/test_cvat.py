import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.datasets import get_boxes, get_instances, get_labels, get_splits
from tests.support.images import write_images, write_sized_images, write_text

SIZE = (100, 50)
BOX = '<box label="car" xtl="40" ytl="20" xbr="60" ybr="30" {}/>'


def write_export(root, *image_contents):
    write_sized_images(root, SIZE, *(f"images/{index}.png" for index in range(len(image_contents))))
    images = (
        f'<image name="{index}.png" width="100" height="50">{content}</image>'
        for index, content in enumerate(image_contents)
    )
    write_text(root / "annotations.xml", f"<annotations><version>1.1</version>{''.join(images)}</annotations>")
    return root


@pytest.mark.parametrize(
    ("shape", "task", "box"),
    [
        (BOX.format(""), "detect", (40, 20, 60, 30)),
        (BOX.format('rotation="90"'), "detect", (45, 15, 55, 35)),
        ('<polygon label="car" points="1,2;30.5,2;9,20"/>', "instances", (1, 2, 30.5, 20)),
        ('<ellipse label="car" cx="50" cy="25" rx="20" ry="5" rotation="90"/>', "instances", (45, 5, 55, 45)),
    ],
)
def test_shape_gives_its_task_and_box(tmp_path, shape, task, box):
    dataset = load_dataset(write_export(tmp_path, shape))
    assert (dataset.task, get_boxes(dataset)) == (task, [("car", box)])


def test_mask_runs_are_row_major_inside_their_box(tmp_path):
    mask = '<mask label="car" rle="0, 4, 2" left="7" top="9" width="3" height="2"/>'
    (instance,) = get_instances(load_dataset(write_export(tmp_path, mask)))
    assert instance.box == (7, 9, 10, 11)
    assert instance.to_mask().to_array().tolist() == [[1, 1, 1], [1, 0, 0]]


def test_mask_is_clipped_to_its_image(tmp_path):
    mask = '<mask label="car" rle="0, 16" left="98" top="-1" width="4" height="4"/>'
    (instance,) = get_instances(load_dataset(write_export(tmp_path, mask)))
    assert instance.to_mask().box == (98, 0, 100, 3)


def test_grouped_polygons_are_one_object(tmp_path):
    polygons = "".join(f'<polygon label="car" group_id="1" points="{x},0;{x + 5},0;{x},5"/>' for x in (0, 20))
    assert get_boxes(load_dataset(write_export(tmp_path, polygons))) == [("car", (0, 0, 25, 5))]


def test_tags_are_classes(tmp_path):
    dataset = load_dataset(write_export(tmp_path, '<tag label="day"/>', '<tag label="night"/>', ""))
    assert (dataset.task, get_labels(dataset)) == ("classify", [("day",), ("night",)])


def test_explicit_classification_reads_the_tags_beside_boxes(tmp_path):
    write_export(tmp_path, BOX.format("") + '<tag label="day"/>', '<tag label="night"/>')
    assert get_labels(load_dataset(tmp_path, task="classify")) == [("day",), ("night",)]


def test_subsets_give_splits_and_separate_repeated_names(tmp_path):
    write_sized_images(tmp_path, SIZE, "images/Train/a.png", "images/Validation/a.png")
    images = (f'<image name="a.png" subset="{subset}">{BOX.format("")}</image>' for subset in ("Train", "Validation"))
    write_text(tmp_path / "annotations.xml", f"<annotations>{''.join(images)}</annotations>")
    assert get_splits(load_dataset(tmp_path)) == {"images/Train/a.png": "train", "images/Validation/a.png": "val"}


def test_video_export_is_rejected(tmp_path):
    write_text(write_images(tmp_path, "frame_0.png") / "annotations.xml", '<annotations><track id="0"/></annotations>')
    with pytest.raises(DatasetError, match="CVAT for images"):
        load_dataset(tmp_path)


def test_export_of_only_points_is_rejected(tmp_path):
    with pytest.raises(DatasetError, match="only points and lines"):
        load_dataset(write_export(tmp_path, '<points label="eye" points="1,2"/>'))
