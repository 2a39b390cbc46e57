import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.images import write_images, write_text

IMAGE_COUNT = 12
# A header, a row template, and the expected finding.
INVALID_TABLES = [
    ("label", '"[{{""x"": {index}}}]"', "holds JSON"),
    ("label", '"[1, 2, 3, {parity}]"', "holds JSON"),
    ("label", "10 20 30 4{parity}", "holds coordinates"),
    ("label", "0.5;0.2{parity}", "holds coordinates"),
    ("text", "a dog runs across field {index}", "holds sentences"),
    ("label", "A dog runs across it.", "holds sentences"),
    ("label", "0.{index}1", "different value for 12 of 12"),
    ("label,xmin,ymin,xmax,ymax", "c{parity},1,2,3,4", "coordinates are in 'xmin'"),
    ("label,x,y,w,h", "c{parity},1,2,3,4", "coordinates are in 'x'"),
    ("label,bbox", "c{parity},1 2 3 4", "coordinates are in 'bbox'"),
    ("label,zeile,spalte", "c,1,2\n{index}.jpg,c,5,6", "coordinates are in 'zeile'"),
]


def write_table(root, header, row_template):
    write_images(root, *(f"{index}.jpg" for index in range(IMAGE_COUNT)))
    rows = [f"{index}.jpg," + row_template.format(index=index, parity=index % 2) for index in range(IMAGE_COUNT)]
    write_text(root / "table.csv", "\n".join([f"image,{header}", *rows]))
    return root


@pytest.mark.parametrize(("header", "row_template", "finding"), INVALID_TABLES)
def test_column_without_class_names_is_rejected(tmp_path, header, row_template, finding):
    with pytest.raises(DatasetError, match=rf"table\.csv.*{finding}.*label_column="):
        load_dataset(write_table(tmp_path, header, row_template))


@pytest.mark.parametrize("options", [{"label_column": "label"}, {"task": "classify"}])
def test_explicit_option_overrides_the_check(tmp_path, options):
    assert len(load_dataset(write_table(tmp_path, "label", "0.{index}1"), **options).samples) == IMAGE_COUNT


@pytest.mark.parametrize(
    ("header", "row_template"),
    [
        ("label", "Aston Martin V8 Vantage Convertible 201{parity}"),
        ("label", "2;3;{parity}"),
        ("label", "0.{parity}"),
        ("label", "[grade {parity}]"),
        ("label,width,height,x,notes", "c{parity},16,16,{index},taken on a very dull day."),
    ],
)
def test_unusual_class_names_are_accepted(tmp_path, header, row_template):
    assert len(load_dataset(write_table(tmp_path, header, row_template)).samples) == IMAGE_COUNT
