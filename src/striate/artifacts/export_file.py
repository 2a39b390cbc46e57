"""The layout of an export: one ONNX file whose metadata holds the rest of the model.

The file ends with one more metadata entry, the checksum of all the bytes before it. Appending is valid, because a
protobuf parser merges concatenated messages.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from pathlib import Path

import xxhash

from striate.artifacts.artifact import FINGERPRINTS_FILE, Artifact
from striate.artifacts.manifest import MAIN_GRAPH
from striate.artifacts.manifest_file import PRODUCER, format_manifest, make_damage_error, parse_manifest
from striate.serialization import to_json

FIRST_VERSION_WITH_CHECKSUM = 3
FINGERPRINTS_KEY = "seen"
# Protobuf framing of ModelProto.metadata_props (field 14, 44 bytes): an 8-byte key, then a 32-byte value.
CHECKSUM_HEADER = b"\x72\x2c\x0a\x08checksum\x12\x20"
CHECKSUM_LENGTH = 32


def build_export_metadata(artifact: Artifact) -> dict[str, str]:
    """Return the metadata entries for an export's main graph, which embed every other file of `artifact`."""
    manifest = artifact.manifest
    metadata = {
        "classes": json.dumps(manifest.classes),
        "preprocessing": json.dumps(to_json(manifest.preprocessing)),
        "decision": json.dumps(manifest.postprocessing),
        PRODUCER: format_manifest(manifest),
    }
    for file_name, key in _get_metadata_keys(artifact.manifest.graph_files).items():
        if file_name in artifact.file_readers:
            metadata[key] = base64.b64encode(zlib.compress(artifact.read_file(file_name), 1)).decode()
    return metadata


def append_checksum(content: bytes) -> bytes:
    """Return a serialized ONNX model with its checksum as the last metadata entry."""
    return b"".join([content, CHECKSUM_HEADER, xxhash.xxh3_128_hexdigest(content).encode()])


def parse_export(path: Path, content: bytes, metadata: Mapping[str, str]) -> Artifact:
    """Return the model in an export.

    Args:
        path: The file, for messages.
        content: Its bytes.
        metadata: Its metadata entries, as an ONNX parser read them.

    Raises:
        ModelFormatError: Striate did not write it, or it has changed since.
    """
    manifest = parse_manifest(metadata.get(PRODUCER, "{}"), path)
    if manifest.format_version >= FIRST_VERSION_WITH_CHECKSUM and not _has_valid_checksum(content):
        raise make_damage_error(path, "its checksum does not match its content")
    contents = {manifest.graph_files[MAIN_GRAPH]: content}
    try:
        for file_name, key in _get_metadata_keys(manifest.graph_files).items():
            if metadata.get(key):
                contents[file_name] = zlib.decompress(base64.b64decode(metadata[key]))
    except (ValueError, zlib.error) as error:
        raise make_damage_error(path, f"its metadata cannot be read: {error}") from error
    return Artifact(path, manifest, {}, is_export=True).with_files(contents)


def _get_metadata_keys(graph_files: Mapping[str, str]) -> dict[str, str]:
    """Return the metadata key of each file that an export may embed."""
    graph_keys = {file_name: f"graph:{name}" for name, file_name in graph_files.items() if name != MAIN_GRAPH}
    return {FINGERPRINTS_FILE: FINGERPRINTS_KEY, **graph_keys}


def _has_valid_checksum(content: bytes) -> bool:
    body = memoryview(content)[: -len(CHECKSUM_HEADER) - CHECKSUM_LENGTH]
    return content.endswith(CHECKSUM_HEADER + xxhash.xxh3_128_hexdigest(body).encode())
