"""The experiments' default data sets, downloaded once into a part of the cache that `cache --clear` leaves alone."""

import hashlib
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from striate.environment import get_cache_directory
from striate.errors import NetworkAccessError, format_parameter
from striate.logging import log_info, track_progress

DATASETS_DIRECTORY = "datasets"
TIMEOUT_SECONDS = 30
CHUNK_BYTES = 2**20
# R-CNN would take hours on a CPU for all of VOC 2007.
VOC_TRAIN_COUNT = 240
VOC_TEST_COUNT = 60


@dataclass(frozen=True)
class RemoteDataset:
    """A public data set and how to install it.

    Attributes:
        name: The display name, and the name of its directory in the cache.
        base_url: The prefix of each file's URL.
        checksums: The MD5 of each file, by name. It is the only checksum that is published for all of these sets.
        subdirectory: The data's path inside the extracted files.
        postprocess: Edits that directory in place, before it is installed.
    """

    name: str
    base_url: str
    checksums: Mapping[str, str]
    subdirectory: str = ""
    postprocess: Callable[[Path], None] | None = None


def _subsample_voc(root: Path) -> None:
    """Delete all but the first images of a Pascal VOC directory, and write split lists for those."""
    image_ids = sorted(path.stem for path in (root / "Annotations").glob("*.xml"))
    sample_count = VOC_TRAIN_COUNT + VOC_TEST_COUNT
    for image_id in image_ids[sample_count:]:
        (root / "Annotations" / f"{image_id}.xml").unlink()
        (root / "JPEGImages" / f"{image_id}.jpg").unlink()
    for path in root.iterdir():
        if path.is_dir() and path.name not in ("Annotations", "JPEGImages"):
            shutil.rmtree(path)
    list_directory = root / "ImageSets" / "Main"
    list_directory.mkdir(parents=True)
    (list_directory / "train.txt").write_text("\n".join(image_ids[:VOC_TRAIN_COUNT]))
    (list_directory / "test.txt").write_text("\n".join(image_ids[VOC_TRAIN_COUNT:sample_count]))


MNIST = RemoteDataset(
    name="MNIST",
    base_url="https://ossci-datasets.s3.amazonaws.com/mnist/",
    checksums={
        "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
        "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
        "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
    },
)
CIFAR10 = RemoteDataset(
    name="CIFAR-10",
    base_url="https://www.cs.toronto.edu/~kriz/",
    checksums={"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"},
    subdirectory="cifar-10-batches-bin",
)
EUROSAT = RemoteDataset(
    name="EuroSAT",
    base_url="https://huggingface.co/datasets/torchgeo/eurosat/resolve/c877bcd43f099cd0196738f714544e355477f3fd/",
    checksums={"EuroSAT.zip": "c8fa014336c82ac7804f0398fcb19387"},
    subdirectory="2750",
)
IMAGENETTE = RemoteDataset(
    name="Imagenette",
    base_url="https://s3.amazonaws.com/fast-ai-imageclas/",
    checksums={"imagenette2-320.tgz": "3df6f0d01a2c9592104656642f5e78a3"},
    subdirectory="imagenette2-320/val",
)
VOC_SAMPLE = RemoteDataset(
    name="VOC 2007 sample",
    base_url="https://thor.robots.ox.ac.uk/pascal/VOC/voc2007/",
    checksums={"VOCtrainval_06-Nov-2007.tar": "c52e279531787c972589f7e41ab4ae64"},
    subdirectory="VOCdevkit/VOC2007",
    postprocess=_subsample_voc,
)


def fetch_dataset(dataset: RemoteDataset) -> Path:
    """Return the data set's directory in the cache, downloading it if it is missing. The directory appears atomically.

    Raises:
        NetworkAccessError: A download failed or has the wrong checksum.
    """
    dataset_directory = get_cache_directory() / DATASETS_DIRECTORY / dataset.name
    if dataset_directory.is_dir():
        return dataset_directory
    dataset_directory.parent.mkdir(parents=True, exist_ok=True)
    log_info(f"Downloading {dataset.name} from {dataset.base_url} (once only).")
    with tempfile.TemporaryDirectory(dir=dataset_directory.parent) as staging_directory:
        extraction_directory = Path(staging_directory) / "extracted"
        extraction_directory.mkdir()
        for file_name in dataset.checksums:
            path = Path(staging_directory) / file_name
            _download_file(dataset, path)
            _extract_file(path, extraction_directory)
        data_directory = extraction_directory / dataset.subdirectory
        if dataset.postprocess:
            dataset.postprocess(data_directory)
        try:
            data_directory.rename(dataset_directory)
        except OSError:
            # A concurrent run may have installed the same data set first.
            if not dataset_directory.is_dir():
                raise
    return dataset_directory


def _download_file(dataset: RemoteDataset, path: Path) -> None:
    """Write the file of `dataset` that is called `path.name` to `path`, and verify its checksum."""
    url = dataset.base_url + path.name
    digest = hashlib.md5(usedforsecurity=False)
    advice = f"Try again, or set {format_parameter('data')} to a directory with {dataset.name} or your own images."
    try:
        with (
            urlopen(url, timeout=TIMEOUT_SECONDS) as response,
            path.open("wb") as file,
            track_progress(path.name, response.length or 1) as update_progress,
        ):
            while chunk := response.read(CHUNK_BYTES):
                file.write(chunk)
                digest.update(chunk)
                update_progress(file.tell())
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError):
            error.close()  # It holds the response's socket.
        raise NetworkAccessError(f"Could not download {url} ({error}). {advice}") from error
    expected_checksum = dataset.checksums[path.name]
    if digest.hexdigest() != expected_checksum:
        raise NetworkAccessError(
            f"{url} has the wrong checksum: expected MD5 {expected_checksum}, got {digest.hexdigest()}. {advice}"
        )


def _extract_file(path: Path, output_directory: Path) -> None:
    """Extract an archive into `output_directory`, or move any other file there."""
    if path.name.endswith(".zip"):
        shutil.unpack_archive(path, output_directory)
    elif path.name.endswith((".tar", ".tar.gz", ".tgz")):
        shutil.unpack_archive(path, output_directory, filter="data")
    else:
        path.rename(output_directory / path.name)
