from striate.data.loading import load_dataset
from tests.support.datasets import get_instances, get_labels
from tests.support.images import write_images, write_text


def test_boxes_are_read_and_dont_care_regions_are_not_scored(tmp_path):
    write_images(tmp_path, "training/image_2/000001.png", "testing/image_2/000001.png")
    lines = [
        "Car 0.00 0 -1.5 1.5 2 9 8 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5",
        "DontCare -1 -1 -10 9 9 12 12 -1 -1 -1 -1000 -1000 -1000 -10",
    ]
    write_text(tmp_path / "training/label_2/000001.txt", "\n".join(lines))
    write_text(tmp_path / "training/calib/000001.txt", "P0: " + "7.0e+02 " * 12)
    dataset = load_dataset(tmp_path)
    assert (dataset.task, get_labels(dataset)) == ("detect", [("Car",)])
    boxes = [(instance.box, instance.is_scored) for instance in get_instances(dataset)]
    assert boxes == [((1.5, 2, 9, 8), True), ((9, 9, 12, 12), False)]
