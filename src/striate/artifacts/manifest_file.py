"""Reading and writing the text of `model.json`, with its own checksum."""

import json
import re

import xxhash

from striate.artifacts.manifest import FORMAT_VERSION, MAIN_GRAPH, Manifest
from striate.errors import ModelFormatError
from striate.serialization import JsonObject, from_json, to_json
from striate.transforms.preprocessing import MAX_INPUT_SIZE

PRODUCER = "striate"
FIRST_VERSION_WITH_CHECKSUM = 2
MAX_SCALE = 256


def make_damage_error(location: object, cause: str) -> ModelFormatError:
    """Return the error for a model at `location` whose files are not the ones that were saved."""
    return ModelFormatError(f"The model {location} is damaged ({cause}). Copy it again, or train it again.")


def format_manifest(manifest: Manifest) -> str:
    """Return the text of `model.json`, in the current format version."""
    document = to_json(manifest)
    del document["format_version"]
    document["network"] = {"members": document.pop("members"), **document["network"]}
    header = {"made_by": PRODUCER, "format_version": FORMAT_VERSION, "own_checksum": _compute_checksum(document)}
    return json.dumps(header | document, indent=1)


def parse_manifest(text: str | bytes, location: object) -> Manifest:
    """Parse and validate the text of `model.json`, of any released format version.

    Each version has only added keys, so the manifest's defaults are its migration.

    Args:
        text: The JSON document.
        location: The model's path, for error messages.

    Raises:
        ModelFormatError: It is not a Striate manifest, is damaged, or is from a newer version.
    """
    try:
        document = json.loads(text)
        if document.pop("made_by", None) != PRODUCER:
            raise ModelFormatError(f"{location} is not a Striate model.")
        format_version = document.pop("format_version")
        if format_version > FORMAT_VERSION:
            raise ModelFormatError(
                f"{location} has model format {format_version}, and this Striate reads up to {FORMAT_VERSION}. "
                "Upgrade Striate to open it."
            )
        stored_checksum = document.pop("own_checksum", None)
        if format_version >= FIRST_VERSION_WITH_CHECKSUM and stored_checksum != _compute_checksum(document):
            raise make_damage_error(location, "its manifest is not the one that was saved")
        backbones = document["network"].pop("members")
        manifest = from_json(Manifest, document | {"members": backbones, "format_version": format_version})
        _validate_manifest(manifest)
    except ModelFormatError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError) as error:
        raise make_damage_error(location, f"its manifest cannot be read: {error}") from error
    return manifest


def _compute_checksum(document: JsonObject) -> str:
    """Return a checksum that survives reformatting the file and renaming its classes."""
    without_class_names = document | {"classes": len(document["classes"])}
    with_float_numbers = json.loads(json.dumps(without_class_names), parse_int=float)
    return xxhash.xxh3_128_hexdigest(json.dumps(with_float_numbers, sort_keys=True).encode())


def _validate_manifest(manifest: Manifest) -> None:
    preprocessing = manifest.preprocessing
    is_in_range = (
        0 < preprocessing.size <= MAX_INPUT_SIZE
        and 0 < preprocessing.scale <= MAX_SCALE
        and 0.1 <= preprocessing.crop_fraction <= 2
    )
    if not is_in_range:
        raise ValueError(f"its preprocessing is out of range: {preprocessing}")
    if len(set(manifest.classes)) < len(manifest.classes):
        raise ValueError("two classes have the same name")
    if MAIN_GRAPH not in manifest.graph_files:
        raise ValueError("it has no main graph")
    for file_name in [*manifest.graph_files.values(), *manifest.checksums]:
        if not re.fullmatch(r"\w+\.\w+", file_name):
            raise ValueError(f"{file_name!r} is not a file name")
