"""Every layout of captions selects the captioning task, and gives the same sentences."""

import json

import pytest

from striate.data.loading import load_dataset
from tests.support.images import write_images, write_text

SENTENCES = {"a.jpg": ('A dog, wet, says "no" .', "Ein Hund"), "b.jpg": ("一只猫",)}
PAIRS = [(name, sentence) for name, sentences in SENTENCES.items() for sentence in sentences]
COCO_DOCUMENT = {
    "images": [{"id": name, "file_name": name} for name in SENTENCES],
    "annotations": [{"image_id": name, "caption": sentence} for name, sentence in PAIRS],
}
TOKEN_LINES = [f"{name}#{index}\t{sentence}\r\n" for index, (name, sentence) in enumerate(PAIRS)]
LAYOUTS = {
    "token file": {"Flickr8k.token.txt": "".join(TOKEN_LINES)},
    "quoted": {
        "captions.txt": '\ufeffimage,caption\na.jpg,"A dog, wet, says ""no"" ."\n\na.jpg,Ein Hund\nb.jpg,一只猫'
    },
    "unquoted": {"captions.txt": "image,caption\n" + "".join(f"{name},{sentence}\n" for name, sentence in PAIRS)},
    "semicolons": {"my.csv": "My photos\nfile;Caption\n" + "".join(f"{name};{sentence}\n" for name, sentence in PAIRS)},
    "coco": {"annotations/captions.json": json.dumps(COCO_DOCUMENT)},
    "text files": {f"Images/{name[0]}.txt": "\n".join(sentences) for name, sentences in SENTENCES.items()},
}


@pytest.mark.parametrize("files", LAYOUTS.values(), ids=LAYOUTS)
def test_layout_gives_the_same_captions(tmp_path, files):
    write_images(tmp_path, "Images/a.jpg", "Images/b.jpg")
    for name, text in files.items():
        write_text(tmp_path / name, text)
    dataset = load_dataset(tmp_path)
    assert dataset.task == "caption"
    assert {sample.source.name: sample.annotation.sentences for sample in dataset.samples} == SENTENCES
