import pytest

from striate.features.cache_layout import clear_cache, get_backbone_directory, get_cache_usage, get_feature_directory
from striate.serialization import to_json
from tests.support.images import write_text

HASH = "0123456789abcdef"


def test_usage_json_keys(cache_directory):
    write_text(get_feature_directory("a") / "shard.rows", "123")
    write_text(get_backbone_directory("a") / "graph.onnx", "12345")
    assert to_json(get_cache_usage()) == {
        "folder": str(cache_directory),
        "cap_bytes": 8_000_000_000,
        "features_bytes": 3,
        "trunks_bytes": 5,
        "unpacked_bytes": 0,
    }


@pytest.mark.parametrize(
    "relative_path",
    [
        f"features/{HASH}/shard.rows",
        f"backbones/{HASH}/graph.onnx",
        f"trunks/{HASH}/trunk.json",
        f"trunks/{HASH}/model.json",
    ],
)
def test_clear_deletes_features_and_compiled_backbones(cache_directory, relative_path):
    path = write_text(cache_directory / relative_path, "content")
    clear_cache()
    assert not path.parent.exists()


@pytest.mark.parametrize(
    "relative_path",
    [
        "features/notes.txt",
        "backbones/project/graph.onnx",
        f"datasets/{HASH}/mnist/train.gz",
        f"provenance/{HASH}",
        f"trunks/{HASH}/digits/0/1.png",
        f"trunks/{HASH}/{HASH}",
    ],
)
def test_other_files_are_neither_counted_nor_cleared(cache_directory, relative_path):
    path = write_text(cache_directory / relative_path, "content")
    usage = get_cache_usage()
    clear_cache()
    assert usage.feature_bytes + usage.backbone_bytes == 0
    assert path.exists()
