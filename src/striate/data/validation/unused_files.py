"""Rejecting a reading that leaves out files which describe most of the images, whatever their format.

No format is parsed. A file describes an image if it is named after the image, or if its content names the image.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from striate.data.listing import Listing, get_stem, get_suffix
from striate.data.names import casefold_name
from striate.data.parsing.pairing import get_affixless_key
from striate.data.parsing.split_lists import get_list_name
from striate.data.request import MAX_EXAMINED_FILES, ReadRequest
from striate.data.tables.headers import is_metadata_table, is_prediction_table, split_header_line
from striate.data.text import MAX_EXCERPT_BYTES
from striate.errors import DatasetError, format_argument

# A shorter stem, such as `12`, also occurs in any table of numbers. It counts only with its suffix or its directory.
MIN_DISTINCTIVE_STEM_LENGTH = 5
MAX_SEARCHED_BYTES = 8 * MAX_EXCERPT_BYTES
_MAX_LISTED_FILES = 3
_MAX_EXAMINED_LINES = 5_000
# These accompany or name images without annotating them.
_IRRELEVANT_SUFFIXES = frozenset(
    ".md .rst .html .htm .pdf .doc .docx .py .ipynb .sh .js .log .md5 .sha1 .sha256 .sfv .license .dvc .cache .lock "
    ".zip .tar .gz .tgz .xz .bz2 .7z .rar .torrent .pt .pth .ckpt .onnx .safetensors "
    ".mp4 .mov .avi .mkv .webm .mp3 .wav .svg .psd .xcf "
    ".xmp .aae .pp3 .dop .thm .cr2 .cr3 .nef .arw .dng .raf .orf .rw2 .tfw .jgw .pgw .wld .prj .ovr".split()
)
# These annotate an image if there is one per image. A single one that names all images is a cache of features.
_ARRAY_SUFFIXES = (".npy", ".npz", ".pkl", ".pickle", ".h5", ".hdf5")
# Binary formats that may store file names as plain text. No other binary file is searched.
_BINARY_TABLE_SUFFIXES = (".mat", ".parquet", ".arrow", ".feather", ".db", ".sqlite", ".tfrecord", ".record", ".xls")
_HARMLESS_NAME = re.compile(
    r"attribution|credits|authors|copyright|acknowledg|notice|licen[cs]es?\.|predict|submission|(check|md5|sha\d*)sum"
)
_ANNOTATION_NAME = re.compile(r"label|annot|ground_?truth")
_ATTRIBUTION_LINE = re.compile(r"cc[- ]?(by|0)\b|creative ?commons|copyright|©|public domain|\bby \w|https?://")
_CHECKSUM_LINE = re.compile(r"\b[0-9a-f]{32,64} [ *]")
_PREDICTION_KEY = re.compile(r'"(confidence|score)"\s*:\s*\d')
# Percent-encoded spaces, and the hexadecimal prefix that upload tools add to a file name.
_NAME_DECORATION = re.compile(r"%20|\b[0-9a-f]{8}-")
_PATH_TAIL = re.compile(r"(?<![\w.\-])[\w.\-]++/[\w.\-]++(?!/)")
_TOKEN = re.compile(r"[\w.\-+()@~]+")


def validate_unused_files(request: ReadRequest, files: Sequence[str], images: Sequence[str], reading: str) -> None:
    """Raise `DatasetError` if `files` describe more than half of `images`.

    Args:
        request: The data directory.
        files: The non-image files that no reader accounts for.
        images: The images that no annotation file explains.
        reading: What would happen otherwise, as a clause for the message.
    """
    files = [file for file in files if _may_hold_annotations(file)]
    if not files or not images:
        return
    sidecar_files = _find_sidecar_files(request.listing, files, images)
    if 2 * len(sidecar_files) > len(images):
        _reject_files(request.listing, sidecar_files, "named after most of the images", reading)
    index_files = _find_index_files(request, files, images)
    if index_files:
        _reject_files(request.listing, index_files, "naming most of the images", reading)


def validate_single_class(listing: Listing, files: Sequence[str]) -> None:
    """Raise `DatasetError` if images that would form one class lie beside a file that is named as annotations."""
    annotation_files = [file for file in files if _may_hold_annotations(file) and _ANNOTATION_NAME.search(file.lower())]
    if annotation_files:
        _reject_files(listing, annotation_files, "named as annotations", "all images would form one class")


def _reject_files(listing: Listing, files: Sequence[str], finding: str, reading: str) -> None:
    names = ", ".join(files[:_MAX_LISTED_FILES])
    if len(files) > _MAX_LISTED_FILES:
        names += f" and {len(files) - _MAX_LISTED_FILES:,} more"
    subject = "a file" if len(files) == 1 else "files"
    raise DatasetError(
        f"{listing.root} holds {subject} {finding}, in no format that Striate reads: {names}. Otherwise {reading}. "
        "Convert the annotations to COCO, YOLO, Pascal VOC, LabelMe, mask images or a CSV table of labels and splits, "
        f"or move them out. To take the classes from the directories, pass {format_argument('labels', 'folders')}."
    )


def _may_hold_annotations(file: str) -> bool:
    name = file.rpartition("/")[2].lower()
    is_compressed_data = name.endswith((".nii.gz", ".json.gz", ".jsonl.gz", ".csv.gz"))
    return is_compressed_data or not (get_suffix(name) in _IRRELEVANT_SUFFIXES or name.endswith(".aux.xml"))


def _find_sidecar_files(listing: Listing, files: Sequence[str], images: Sequence[str]) -> list[str]:
    """Return the files that are named after an image, with any one affix: `a.json`, `gt_a.txt`, `a_points.mat`."""
    if 2 * len(files) <= len(images):
        return []
    image_keys = set(map(get_affixless_key, images))
    sidecar_files = []
    for file in files:
        key = get_affixless_key(file)
        shortened_keys = (re.sub(r"[_\-.][^_\-.]*$", "", key), re.sub(r"^[^_\-]*[_\-]", "", key))
        if not image_keys.isdisjoint((key, get_affixless_key(key), *shortened_keys)):
            sidecar_files.append(file)
    return sidecar_files


def _find_index_files(request: ReadRequest, files: Sequence[str], images: Sequence[str]) -> list[str]:
    """Return the files that together name most of `images`, or none if they do not."""
    root = request.listing.root
    candidates = [
        file
        for file in files
        if get_suffix(file) not in _ARRAY_SUFFIXES and not _HARMLESS_NAME.search(file.rpartition("/")[2].lower())
    ]
    candidates.sort(key=lambda file: (not _ANNOTATION_NAME.search(file.lower()), file.count("/")))
    images_by_token = _index_images(images) if candidates else {}
    index_files = []
    named_images: set[str] = set()
    extrapolated_count = 0.0
    searched_bytes = 0
    for file in candidates[:MAX_EXAMINED_FILES]:
        if searched_bytes > MAX_SEARCHED_BYTES:
            break
        excerpt = request.read_excerpt(file)
        searched_bytes += len(excerpt)
        if _is_binary(excerpt) and get_suffix(file) not in _BINARY_TABLE_SUFFIXES:
            continue
        text = _decode_excerpt(excerpt)
        # One mention of 1.jpg names one image, however many directories hold that name.
        token_counts = Counter(_collect_tokens(text))
        file_images = {
            image
            for token in token_counts.keys() & images_by_token
            for image in images_by_token[token][: token_counts[token]]
        }
        if file_images and not _is_harmless(file, text, len(file_images), images_by_token):
            index_files.append(file)
            named_images |= file_images
            unread_ratio = max(0, (root / file).stat().st_size / MAX_EXCERPT_BYTES - 1)
            extrapolated_count += unread_ratio * len(file_images)
    return index_files if 2 * (len(named_images) + extrapolated_count) > len(images) else []


def _is_binary(excerpt: bytes) -> bool:
    return bool(re.search(rb"[\x01-\x08]", excerpt[:4096]))


def _decode_excerpt(excerpt: bytes) -> str:
    text = excerpt.decode(errors="replace")
    text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), text)
    return casefold_name(text).replace("\\", "/")


def _split_tokens(text: str) -> list[str]:
    return _TOKEN.findall(_NAME_DECORATION.sub(" ", text))


def _collect_tokens(text: str) -> list[str]:
    """Return the words of `text`, and the last two components of each path in it."""
    return [*_split_tokens(text), *_PATH_TAIL.findall(text)]


def _index_images(images: Sequence[str]) -> dict[str, list[str]]:
    """Index images by the tokens that refer to them. A name with spaces is represented by its last word."""
    images_by_token: dict[str, list[str]] = {}
    for image in images:
        path = casefold_name(image)
        stem = get_stem(path)
        tail = "/".join(path.split("/")[-2:])
        tokens = {*_split_tokens(path)[-1:], tail, tail.removesuffix(get_suffix(path))}
        tokens.update(word for word in _split_tokens(stem)[-1:] if len(word) >= MIN_DISTINCTIVE_STEM_LENGTH)
        for token in tokens:
            images_by_token.setdefault(token, []).append(image)
    return images_by_token


def _is_harmless(file: str, text: str, image_count: int, image_tokens: Collection[str]) -> bool:
    """Recognize saved predictions, attribution lists, checksums, and plain listings that are not split lists."""
    if text.startswith(("{", "[", "<")):
        return 2 * len(_PREDICTION_KEY.findall(text)) > image_count or _is_json_attribution(text)
    headers = split_header_line(text)
    if is_prediction_table(headers):
        return True
    if get_list_name(file):
        return False
    if len(headers) > 1 and is_metadata_table(headers):
        return True
    lines = [line for line in text.split("\n")[:_MAX_EXAMINED_LINES] if line.strip()]
    image_lines = [line for line in lines if any(token in image_tokens for token in _collect_tokens(line))]
    # Where other lines follow each bare path, they are its annotations.
    if 2 * sum(_is_bare_path(line, image_tokens) for line in image_lines) > len(lines):
        return True
    harmless_count = sum(bool(_CHECKSUM_LINE.match(line)) or _is_attribution_line(line) for line in image_lines)
    return 2 * harmless_count > len(image_lines)


def _is_bare_path(line: str, image_tokens: Collection[str]) -> bool:
    """Recognize a line that ends with an image's name and has no delimiter or leading number before it."""
    words = line.split()
    has_other_fields = re.search(r"[,;\t|]", line) or (len(words) > 1 and words[0].isdecimal())
    return not has_other_fields and any(token in image_tokens for token in _collect_tokens(words[-1]))


def _is_attribution_line(line: str) -> bool:
    """Recognize a license, an author or a source URL. A line with four numeric fields has coordinates instead."""
    numeric_field_count = sum(field.replace(".", "", 1).isdecimal() for field in re.split(r"[\s,;|]+", line))
    return numeric_field_count < 4 and bool(_ATTRIBUTION_LINE.search(line))


def _is_json_attribution(text: str) -> bool:
    keys = {key for key in re.findall(r'"([a-z_ ]+)"\s*:', text) if key not in ("images", "files", "photos")}
    return bool(keys) and not keys.isdisjoint({"license", "licence", "author"}) and is_metadata_table(sorted(keys))
