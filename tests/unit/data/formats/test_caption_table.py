import pytest

from striate.data.loading import load_dataset
from striate.errors import DatasetError
from tests.support.images import write_images, write_text

CAPTION = 'A dog, "Rex", runs'


@pytest.mark.parametrize(
    ("file_name", "text"),
    [
        ("Flickr8k.token.txt", f"a.jpg#0\t{CAPTION}\na.jpg#1\tA  dog\n"),
        ("captions.txt", 'image,caption\na.jpg,"A dog, ""Rex"", runs"\na.jpg,A dog\n'),
        ("captions.txt", f"image,caption\na.jpg,{CAPTION}\na.jpg,A dog\n"),
        ("captions.tsv", f"id\tfile_name\tcaption_1\tcaption_2\n7\ta.jpg\t{CAPTION}\tA dog\n"),
    ],
)
def test_commas_and_quotes_stay_intact(tmp_path, file_name, text):
    write_text(write_images(tmp_path, "a.jpg") / file_name, text)
    (sample,) = load_dataset(tmp_path).samples
    assert sample.annotation.sentences == (CAPTION, "A dog")


def test_split_lists_apply_to_captions(tmp_path):
    write_images(tmp_path, "a.jpg", "b.jpg")
    write_text(tmp_path / "Flickr8k.token.txt", "a.jpg#0\tA dog\nb.jpg#0\tA cat\n")
    write_text(tmp_path / "Flickr_8k.trainImages.txt", "a.jpg\n")
    write_text(tmp_path / "Flickr_8k.devImages.txt", "b.jpg\n")
    assert [sample.split for sample in load_dataset(tmp_path).samples] == ["train", "val"]


def test_unclosed_quote_is_rejected(tmp_path):
    write_text(write_images(tmp_path, "a.jpg", "b.jpg") / "captions.txt", 'image,caption\na.jpg,"A dog\nb.jpg,A cat\n')
    with pytest.raises(DatasetError, match="quote is never closed"):
        load_dataset(tmp_path)
