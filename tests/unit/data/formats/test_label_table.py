import openpyxl
import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError, use_flag_syntax
from tests.support.datasets import get_labels_by_stem
from tests.support.images import write_images, write_text

CLEAN_TABLE = "filename,label\n007.jpg,cat\nb.jpg,big dog\nc.jpg,cat\n"
EXPECTED_LABELS = {"007": ("cat",), "b": ("big dog",), "c": ("cat",)}


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path, "images/007.jpg", "images/b.jpg", "images/c.jpg")


def load_with_table(root, content, file_name="labels.csv", **options):
    (root / file_name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_dataset(root, **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_TABLE,
        "\ufeff" + CLEAN_TABLE.replace("\n", "\r\n"),
        CLEAN_TABLE.replace("\n", "\r"),
        "sep=;\n" + CLEAN_TABLE.replace(",", ";"),
        CLEAN_TABLE.replace(",", "\t"),
        CLEAN_TABLE.replace(",", "  ,  ").replace("\n", " \n,\n\n"),
        "My labels,\nExported:,2024-01-01\n\n" + CLEAN_TABLE,
        CLEAN_TABLE.replace("\n", ",,\n"),
        CLEAN_TABLE.split("\n", 1)[1],
        CLEAN_TABLE.replace("filename,label", "id,breed").replace(".jpg", ""),
        CLEAN_TABLE.replace("007.jpg", "7"),
        CLEAN_TABLE.replace("c.jpg,cat", "c.jpg,Cat\0"),
        "Image,Class\n007.jpg,cat\nimages\\B.JPG,big dog\nC:\\Users\\me\\images\\c.jpg,cat\n",
        ',image,width,label\n0,007.jpg,5,cat\n1,"b.jpg",6,"big dog"\n2,/home/me/c.jpg,7,cat\n',
    ],
)
def test_formatting_variants_give_the_same_labels(root, text):
    dataset = load_with_table(root, text)
    assert get_labels_by_stem(dataset) == EXPECTED_LABELS
    assert not dataset.is_multilabel
    assert not dataset.problems


def test_workbook_is_read(root):
    workbook = openpyxl.Workbook()
    for row in (["Survey"], [], ["id", "breed"], [7, "cat"], ["b", "big dog"], ["c", "cat"]):
        workbook.active.append(row)
    workbook.save(root / "labels.xlsx")
    assert get_labels_by_stem(load_dataset(root)) == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN_TABLE.replace("cat", "café").encode("cp1252"), "not UTF-8"),
        (CLEAN_TABLE.encode("utf-16"), "not UTF-8"),
        ("id,breed,color\nb,pug,tan\nc,manx,gray\n", "'breed', 'color'.*label_column"),
        (CLEAN_TABLE.replace("big dog", "big,dog"), "more cells than the header"),
        (CLEAN_TABLE.replace("big dog", '"big dog'), "quote is never closed"),
        ("filename,label,split\nb.jpg,cat,holdout\n", "'holdout' is not train"),
        ("filename,label,patient\nb.jpg,,p1\nc.jpg,,p2\n", "one of labels"),
        ("filename,label\nx.jpg,cat\n", "names these images"),
    ],
)
def test_unusable_table_names_the_cause(root, content, message):
    with pytest.raises(DatasetError, match=message):
        load_with_table(root, content)


def test_label_column_can_be_chosen(root):
    dataset = load_with_table(root, "id,breed,color\nb,pug,tan\nc,manx,gray\n", label_column="Color")
    assert get_labels_by_stem(dataset) == {"b": ("tan",), "c": ("gray",)}


def test_split_and_group_columns_are_read(root):
    text = "image,label,split,patient\n007.jpg,a,train,p1\nb.jpg,b,Validation,p2\nc.jpg,a,test,p3\n"
    samples = load_with_table(root, text).samples
    assert [(sample.split, sample.group) for sample in samples] == [("train", "p1"), ("val", "p2"), ("test", "p3")]


def test_file_names_give_the_splits(root):
    write_text(root / "train.csv", "image,label\n007.jpg,a\nb.jpg,b\n")
    assert load_with_table(root, "image,label\nc.jpg,a\n", "test.csv").split_sizes == {"train": 2, "test": 1}


def test_float_and_integer_spellings_are_one_class_or_group(root):
    write_text(root / "train.csv", "image,label,patient\n007.jpg,1.0,12.0\nb.jpg,,\n")
    dataset = load_with_table(root, "image,label,patient\nc.jpg,1,12\n", "test.csv")
    assert get_labels_by_stem(dataset) == {"007": ("1",), "c": ("1",)}
    assert {sample.group for sample in dataset.samples} == {"12"}


def test_null_words_are_class_names(root):
    dataset = load_with_table(root, "image,label\n007,NA\nb,None\nc,0\n")
    assert get_labels_by_stem(dataset) == {"007": ("NA",), "b": ("None",), "c": ("0",)}


def test_missing_files_and_empty_cells_are_reported(root):
    dataset = load_with_table(root, "image,label\ngone.jpg,x\n007,x\nb,y\nc,\n")
    paths_by_kind = {problem.kind: problem.paths for problem in dataset.problems}
    assert paths_by_kind == {"missing_file": ("gone.jpg",), "unlabelled": ("images/c.jpg",)}


@pytest.mark.parametrize(
    "text",
    [
        "image,tags\n007,cat;big dog\nb,big dog\nc,cat\n",
        'image,tags\n007,"cat, big dog"\nb,big dog\nc,cat\n',
        "image,tags\n007,\"['cat', 'big dog']\"\nb,['big dog']\nc,['cat']\n",
        "image,label\n007,cat\n007,big dog\nb,big dog\nc,cat\n",
        "image,cat,big dog\n007,1,1\nb,0,1\nc,1,0\n",
    ],
)
def test_multilabel_notations(root, text):
    dataset = load_with_table(root, text)
    assert dataset.is_multilabel
    assert get_labels_by_stem(dataset) == EXPECTED_LABELS | {"007": ("cat", "big dog")}


def test_comma_may_be_part_of_a_class_name(root):
    dataset = load_with_table(root, 'image,label\nb,"tench, Tinca"\nc,cat\n')
    assert get_labels_by_stem(dataset)["b"] == ("tench, Tinca",)


def test_saved_predictions_do_not_replace_class_directories(tmp_path):
    write_images(tmp_path, "cat/1.jpg", "dog/2.jpg")
    dataset = load_with_table(tmp_path, "path,label,confidence\ncat/1.jpg,dog,0.6\n", "out.csv")
    assert get_labels_by_stem(dataset) == {"1": ("cat",), "2": ("dog",)}


def test_unnamed_column_that_contradicts_class_directories_is_ambiguous(tmp_path):
    write_images(tmp_path, "cat/1.jpg", "cat/2.jpg", "dog/3.jpg")
    with use_flag_syntax(), pytest.raises(DatasetError, match=r"--label-column camera.*--labels folders"):
        load_with_table(tmp_path, "file,camera\n1.jpg,x\n2.jpg,y\n3.jpg,x\n", "credits.csv")
    assert get_labels_by_stem(load_dataset(tmp_path, labels="folders"))["2"] == ("cat",)


def test_oversized_table_is_rejected(root):
    with (root / "labels.csv").open("wb") as file:
        file.truncate(2**29)
    with pytest.raises(DatasetError, match="limit of 256 MB"):
        load_dataset(root)
