import hashlib
import io
import tarfile
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from striate import NetworkAccessError, lab
from striate.errors import use_flag_syntax
from striate.features.cache_layout import clear_cache
from striate.lab.downloads import EUROSAT, MNIST, VOC_SAMPLE, fetch_dataset
from tests.support.images import encode_image, make_image


@pytest.fixture(autouse=True)
def datasets_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STRIATE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "datasets"


@pytest.fixture
def serve_dataset(tmp_path, monkeypatch):
    """Return a function that serves one file from `tmp_path` on loopback, and points a copy of a data set at it."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()

        def serve(dataset, file_name, content):
            (tmp_path / file_name).write_bytes(content)
            base_url = f"http://127.0.0.1:{server.server_port}/"
            return replace(dataset, base_url=base_url, checksums={file_name: hashlib.md5(content).hexdigest()})

        yield serve
        server.shutdown()


@pytest.fixture
def zipped_dataset(serve_dataset):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for index in range(30):
            archive.writestr(f"2750/class{index % 2}/{index}.png", encode_image(make_image(index)))
    return serve_dataset(EUROSAT, "images.zip", buffer.getvalue())


def test_run_without_data_downloads_the_default_dataset(zipped_dataset, monkeypatch):
    experiment = replace(lab.EXPERIMENTS["learning-rate"], default_dataset=zipped_dataset)
    monkeypatch.setitem(lab.EXPERIMENTS, "learning-rate", experiment)
    assert lab.run("learning-rate", steps=1, checks=1).method[0].startswith("EuroSAT at 28 px, 2 classes")


def test_dataset_is_downloaded_once(zipped_dataset, tmp_path):
    fetch_dataset(zipped_dataset)
    (tmp_path / "images.zip").unlink()
    assert len(list(fetch_dataset(zipped_dataset).rglob("*.png"))) == 30


def test_clearing_the_cache_preserves_datasets(zipped_dataset, datasets_directory):
    fetch_dataset(zipped_dataset)
    clear_cache()
    assert len(list((datasets_directory / "EuroSAT").rglob("*.png"))) == 30


def test_concurrent_download_uses_the_first_result(zipped_dataset, datasets_directory):
    dataset = replace(zipped_dataset, postprocess=lambda _: fetch_dataset(zipped_dataset))
    assert len(list(fetch_dataset(dataset).rglob("*.png"))) == 30
    assert [path.name for path in datasets_directory.iterdir()] == ["EuroSAT"]


def test_voc_is_subsampled(serve_dataset):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for index in range(310):
            for name in (f"Annotations/{index:06}.xml", f"JPEGImages/{index:06}.jpg", "ImageSets/Main/val.txt"):
                archive.addfile(tarfile.TarInfo(f"VOCdevkit/VOC2007/{name}"))
    root = fetch_dataset(serve_dataset(VOC_SAMPLE, "voc.tar", buffer.getvalue()))
    split_lists = {path.stem: path.read_text().split() for path in root.rglob("*.txt")}
    assert set(split_lists) == {"train", "test"}
    assert len(split_lists["test"]) == 60
    assert sorted(path.stem for path in root.rglob("*.jpg")) == split_lists["train"] + split_lists["test"]


def test_checksum_mismatch_installs_nothing(serve_dataset, tmp_path, datasets_directory):
    dataset = serve_dataset(MNIST, "labels.gz", b"complete")
    (tmp_path / "labels.gz").write_bytes(b"compl")
    with use_flag_syntax(), pytest.raises(NetworkAccessError, match=r"wrong checksum.*--data"):
        fetch_dataset(dataset)
    assert not list(datasets_directory.iterdir())


def test_failed_download_can_be_retried(serve_dataset, tmp_path):
    dataset = serve_dataset(MNIST, "labels.gz", b"complete")
    (tmp_path / "labels.gz").unlink()
    with use_flag_syntax(), pytest.raises(NetworkAccessError, match=r"Could not download.*--data"):
        fetch_dataset(dataset)
    (tmp_path / "labels.gz").write_bytes(b"complete")
    assert [path.read_bytes() for path in fetch_dataset(dataset).iterdir()] == [b"complete"]
