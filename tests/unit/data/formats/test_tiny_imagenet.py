from striate.data.loading import load_dataset
from tests.support.images import write_images, write_text


def test_validation_classes_come_from_the_annotation_file(tmp_path):
    write_images(tmp_path, "train/n1/images/n1_0.JPEG", "val/images/val_0.JPEG", "test/images/test_0.JPEG")
    write_text(tmp_path / "val/val_annotations.txt", "val_0.JPEG\tn1\t0\t0\t9\t9\n")
    samples = [(sample.split, sample.labels) for sample in load_dataset(tmp_path).samples]
    assert samples == [("train", ("n1",)), ("val", ("n1",))]
