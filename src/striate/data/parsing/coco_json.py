"""The structure that COCO's object and caption files share: images, and annotations that refer to them by id."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from striate.data.listing import get_stem
from striate.data.parsing.collector import AnnotationCollector
from striate.data.parsing.pairing import choose_nearest_image, claim_image, get_file_split, get_path_split
from striate.data.request import MAX_EXAMINED_FILES, ReadRequest
from striate.data.text import read_json, report_parse_errors
from striate.errors import DatasetError
from striate.serialization import JsonObject

COCO_DESCRIPTION = "COCO JSON"


@dataclass(frozen=True)
class CocoImage:
    """An image that exists in the data directory, with its entries of `images` and `annotations`."""

    path: str
    entry: JsonObject
    annotations: list[JsonObject]


@dataclass(frozen=True)
class CocoFile:
    """A parsed file, and those of its images that exist and that no other file takes precedence for."""

    path: str
    content: JsonObject
    images: list[CocoImage]


def find_coco_excerpts(request: ReadRequest) -> dict[str, bytes]:
    """Return the excerpt of each JSON file that is an object with `image_id` keys. A list of results is not."""
    image_stems = request.listing.image_stems
    paths = sorted(path for path in request.find_candidates(".json") if get_stem(path).lower() not in image_stems)
    excerpts = {path: request.read_excerpt(path) for path in paths[:MAX_EXAMINED_FILES]}
    return {path: text for path, text in excerpts.items() if not text.startswith(b"[") and b'"image_id"' in text}


def iterate_coco_files(
    request: ReadRequest, files: Sequence[str], collector: AnnotationCollector
) -> Iterator[CocoFile]:
    """Parse `files` one at a time, recording their splits and their dangling references in `collector`.

    An image that files of different splits list belongs to the training file, else to the first.

    Raises:
        DatasetError: If two files of one split list the same image, or none of the listed images exists.
    """
    root = request.listing.root
    file_splits = {file: get_file_split(file) for file in files}
    if "train" in file_splits.values():
        # A file for the whole set often lies beside the files that it was split into.
        files = [file for file in files if file_splits[file]]
    files_by_image: dict[str, str] = {}
    missing_images = []
    for file in files:
        split = file_splits[file]
        images = []
        with report_parse_errors(root / file, COCO_DESCRIPTION):
            content = read_json(root / file)
            entries, annotations = _index_by_image_id(content)
            for image_id, entry in entries.items():
                image = _find_image(request, str(entry["file_name"]), file)
                if not image:
                    missing_images.append(f"{file}: {entry['file_name']}")
                    continue
                if image in files_by_image:
                    if files_by_image[image] == file:
                        raise ValueError(f"two of its images are the file {image}")
                    if file_splits[files_by_image[image]] == split:
                        claim_image(files_by_image, image, file)
                    if split != "train":
                        continue
                files_by_image[image] = file
                images.append(CocoImage(image, entry, annotations.get(image_id, [])))
                if split:
                    collector.splits[image] = split
        stray_ids = sorted(f"{file}: image id {image_id}" for image_id in annotations.keys() - entries.keys())
        collector.add_problem("stray_annotation", stray_ids, "annotations of images that their file does not list")
        collector.used_files.add(file)
        yield CocoFile(file, content, images)
    if not files_by_image:
        raise DatasetError(f"{root} holds none of the images that are named in {(missing_images or files)[0]}.")
    collector.add_problem("missing_file", missing_images, "annotated images that were not found")


def _index_by_image_id(content: JsonObject) -> tuple[dict[str, JsonObject], dict[str, list[JsonObject]]]:
    entries = {str(entry["id"]): entry for entry in content["images"]}
    if len(entries) < len(content["images"]):
        raise ValueError("two images have the same id")
    annotations = defaultdict(list)
    for annotation in content["annotations"]:
        annotations[str(annotation["image_id"])].append(annotation)
    return entries, annotations


def _find_image(request: ReadRequest, file_name: str, annotation_file: str) -> str | None:
    candidates = request.file_index.find_paths(file_name)
    if len(candidates) == 1 and not get_path_split(candidates[0]):
        return candidates[0]
    return choose_nearest_image(candidates, annotation_file, get_file_split(annotation_file))
