import zipfile

import pytest

from striate.data.containers import cache, zip_archive
from striate.data.loading import load_dataset
from striate.errors import DatasetError
from striate.features.cache_layout import clear_cache, get_cache_usage
from tests.support.datasets import get_labels
from tests.support.images import encode_image, make_image

PNG = encode_image(make_image(0, (8, 8)))


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STRIATE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def write_archive(root, *names):
    with zipfile.ZipFile(root / "pets.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, PNG)
    return root / "pets.zip"


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def test_archive_is_read_from_the_cache(tmp_path, cache_directory):
    dataset = load_dataset(write_archive(tmp_path, "x/cat/1.png", "x\\dog\\1.png", "__MACOSX/x/cat/._1.png"))
    assert (dataset.name, get_labels(dataset)) == ("pets", [("cat",), ("dog",)])
    assert [path.name for path in list_files(tmp_path) if cache_directory not in path.parents] == ["pets.zip"]


def test_changed_archive_replaces_its_unpacked_copy(tmp_path, cache_directory):
    load_dataset(write_archive(tmp_path, "cat/1.png", "dog/1.png"))
    assert get_labels(load_dataset(write_archive(tmp_path, "cat/1.png", "fox/1.png"))) == [("cat",), ("fox",)]
    assert len(list_files(cache_directory)) == 2


def test_clearing_the_cache_removes_the_unpacked_copy(tmp_path, cache_directory):
    load_dataset(write_archive(tmp_path, "cat/1.png"))
    assert get_cache_usage().unpacked_bytes >= len(PNG)
    clear_cache()
    assert list_files(cache_directory) == []


@pytest.mark.parametrize("name", ["../x.png", "cat/../../x.png", "..\\x.png", "C:/x.png", "cat/.. /x.png"])
def test_path_that_leaves_the_archive_is_rejected(tmp_path, name):
    path = write_archive(tmp_path, "cat/1.png", name)
    with pytest.raises(DatasetError, match="outside the archive"):
        load_dataset(path)
    assert list_files(tmp_path) == [path]


def test_absolute_path_is_unpacked_inside_the_cache(tmp_path):
    load_dataset(write_archive(tmp_path, (tmp_path / "outside.png").as_posix().rpartition(":")[2]))
    assert not (tmp_path / "outside.png").exists()


def test_symbolic_link_is_left_out(tmp_path, cache_directory):
    link = zipfile.ZipInfo("cat/link.png")
    link.external_attr = 0o120777 << 16
    load_dataset(write_archive(tmp_path, "cat/1.png", link))
    assert [path.name for path in list_files(cache_directory)] == ["1.png"]


@pytest.mark.parametrize(
    ("module", "limits"),
    [
        (zip_archive, {"MAX_ENTRY_COUNT": 1}),
        (zip_archive, {"MAX_INDEX_BYTES": 50}),
        (cache, {"MAX_UNPACKED_BYTES": 50}),
        (cache, {"MIN_SUSPICIOUS_BYTES": 50, "MAX_COMPRESSION_RATIO": 0.1}),
    ],
)
def test_archive_past_a_limit_is_rejected_before_unpacking(tmp_path, cache_directory, monkeypatch, module, limits):
    for name, limit in limits.items():
        monkeypatch.setattr(module, name, limit)
    with pytest.raises(DatasetError, match="past the limit"):
        load_dataset(write_archive(tmp_path, "cat/1.png", "dog/1.png"))
    assert not cache_directory.exists()


def test_damaged_entry_leaves_no_partial_copy(tmp_path, cache_directory):
    path = write_archive(tmp_path, "cat/1.png", "dog/1.png")
    content = bytearray(path.read_bytes())
    content[content.index(b"dog/1.png") + 60] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(DatasetError, match="cannot be unpacked"):
        load_dataset(path)
    assert list_files(cache_directory) == []


def test_error_names_the_archive_instead_of_the_cache(tmp_path):
    with pytest.raises(DatasetError, match=r"pets\.zip: .* hold images but no class directories"):
        load_dataset(write_archive(tmp_path, "train/1.png", "test/1.png"))
