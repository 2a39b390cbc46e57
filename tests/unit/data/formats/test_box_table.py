import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.datasets import get_boxes_by_file_name, get_labels, get_splits
from tests.support.images import write_images, write_sized_images, write_text

SIZE = (100, 50)
BOX = (60, 30, 90, 40)


def load_table(root, text, **options):
    write_text(write_sized_images(root, SIZE, "a.png", "b.png") / "boxes.csv", text)
    return load_dataset(root, **options)


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,100,50,car,60,30,90,40",
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,30,10,car,60,30,90,40",
        "ImageID;LabelName;XMin;XMax;YMin;YMax\na;car;0,6;0,9;0,6;0,8",
        "image,x1,y1,x2,y2,class_id\na.png,60,30,90,40,car",
        "image,x,y,w,h,label\na.png,60,30,30,10,car",
        "image,x,y,w,h,label\na.png,75,35,30,10,car",
        "image,x_center,y_center,width,height,label\na.png,0.75,0.7,0.3,0.2,car",
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\ncar,60,30,30,10,a.png,100,50",
        'image_id,bbox,label\na,"[60, 30, 30, 10]",car',
        "image_id,bbox,label\na,60 30 90 40,car",
        "\na.png,60,30,90,40,car",
        "Exported boxes,,,,,\na.png,60,30,90,40,car",
        "a.png,car,60,30,90,40",
    ],
)
def test_column_layouts_give_the_same_box(tmp_path, text):
    assert get_boxes_by_file_name(load_table(tmp_path, text)) == {"a.png": [("car", BOX)]}


def test_row_without_coordinates_is_background(tmp_path):
    dataset = load_table(tmp_path, "b.png,,,,,\na.png,60,30,90,40,car")
    assert get_boxes_by_file_name(dataset) == {"a.png": [("car", BOX)], "b.png": []}


def test_numbers_that_fit_two_layouts_are_rejected(tmp_path):
    with pytest.raises(DatasetError, match=r"could be \(xmin, ymin, width, height\) or \(xmin, ymin, xmax, ymax\)"):
        load_table(tmp_path, "image,bbox,label\na.png,1 2 30 40,car")


def test_unnamed_class_column_requires_a_choice(tmp_path):
    with pytest.raises(DatasetError, match=r"'source'.*label_column"):
        load_table(tmp_path, "image,xmin,ymin,xmax,ymax,source\na.png,60,30,90,40,farm")
    assert get_labels(load_dataset(tmp_path, task="detect")) == [("object",)]
    assert get_labels(load_dataset(tmp_path, task="detect", label_column="source")) == [("farm",)]


def test_split_column_gives_the_splits(tmp_path):
    text = "image,xmin,ymin,xmax,ymax,label,split\na.png,1,1,9,9,car,test\nb.png,1,1,9,9,car,train"
    assert get_splits(load_table(tmp_path, text)) == {"a.png": "test", "b.png": "train"}


def test_explicit_classification_ignores_the_coordinates(tmp_path):
    dataset = load_table(tmp_path, "image,xmin,ymin,xmax,ymax,label\na.png,1,1,9,9,car", task="classify")
    assert [(sample.labels, sample.annotation) for sample in dataset.samples] == [(("car",), None)]


def test_saved_detections_are_not_annotations(tmp_path):
    write_images(tmp_path, "cat/a.png", "dog/b.png")
    write_text(tmp_path / "out.csv", "path,label,confidence,x0,y0,x1,y1\ncat/a.png,car,0.9,1,1,9,9")
    assert load_dataset(tmp_path).task == "classify"
