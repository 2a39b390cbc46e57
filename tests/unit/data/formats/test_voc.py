from striate.data.loading import load_dataset
from striate.structures.annotations import InstanceAnnotation, ObjectAnnotations
from tests.support.datasets import get_problem_paths
from tests.support.images import make_image, save_image, write_text
from tests.support.scenes import format_voc

SIZE = (128, 96)
PART = "<part><name>hand</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></part>"
OBJECTS = [("man", (10.5, " 20,25 ", 50, 60), PART), ("man", (1, 2, 30, 40), "<difficult>1</difficult>")]


def write_voc_directory(root):
    for stem in "abcd":
        save_image(make_image(0, SIZE), root / f"VOC2012/JPEGImages/{stem}.jpg")
        xml = format_voc((0, 0), OBJECTS, "<filename>other</filename><path>C:\\far\\away.jpg</path>")
        write_text(root / f"VOC2012/Annotations/{stem}.xml", '\n<?xml version="1.0"?>' + xml)
    return root


def test_files_are_paired_by_stem_and_parts_are_not_objects(tmp_path):
    expected_instances = (
        InstanceAnnotation("man", (10.5, 20.25, 50, 60)),
        InstanceAnnotation("man", (1, 2, 30, 40), is_difficult=True),
    )
    annotation = load_dataset(write_voc_directory(tmp_path)).samples[0].annotation
    assert annotation == ObjectAnnotations(SIZE, expected_instances)


def test_image_sets_give_the_splits(tmp_path):
    for name, text in {"train": "a", "val": "b", "trainval": "a\nb", "test": "c", "man_val": "a -1\nc  1"}.items():
        write_text(tmp_path / f"VOC2012/ImageSets/Main/{name}.txt", text)
    dataset = load_dataset(write_voc_directory(tmp_path))
    assert [sample.split for sample in dataset.samples] == ["train", "val", "test"]
    assert get_problem_paths(dataset, "unlisted") == ["VOC2012/JPEGImages/d.jpg"]
