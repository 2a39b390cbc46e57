import json
import shutil
import subprocess
import sys

import pytest

from striate.errors import InvalidTypeError, ModelFormatError, PathNotFoundError
from striate.models.weights_source import resolve_weights


@pytest.mark.parametrize(
    ("net", "scratch", "name", "is_pretrained"),
    [
        ("resnet18", False, "resnet18.a1_in1k", True),
        ("resnet18", True, "resnet18.a1_in1k", False),
        ("lenet5", False, "lenet5", False),
        ("convnext_atto", False, "convnext_atto", True),
        ("conv8,gap", False, "conv8,gap", False),
        pytest.param("conv8," * 60, False, "conv8," * 60, False, id="longer-than-file-name"),
    ],
)
def test_name_resolves_to_architecture(net, scratch, name, is_pretrained):
    source = resolve_weights(net, scratch)
    assert (source.name, source.is_pretrained) == (name, is_pretrained)


def test_cache_key_covers_timm_config(tiny_backbone, tmp_path):
    directory = shutil.copytree(tiny_backbone, tmp_path / "weights")
    assert resolve_weights(directory).cache_key == resolve_weights(tiny_backbone).cache_key
    config = {"architecture": "test_resnet", "pretrained_cfg": {"mean": [0, 0, 0]}}
    (directory / "config.json").write_text(json.dumps(config))
    assert resolve_weights(directory).cache_key != resolve_weights(tiny_backbone).cache_key


def test_home_directory_is_expanded(tiny_backbone, tmp_path, monkeypatch):
    shutil.copytree(tiny_backbone, tmp_path / "weights")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert resolve_weights("~/weights").name == "test_resnet"


@pytest.mark.parametrize(
    "content",
    ["{", "[]", "{}", '{"architecture": "a", "model_args": 3}', '{"architecture": "a", "model_args": {"in_chans": 5}}'],
)
def test_malformed_timm_config_is_rejected(tmp_path, content):
    (tmp_path / "config.json").write_text(content)
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(ModelFormatError, match=r"config\.json"):
        resolve_weights(tmp_path)


def test_missing_directory_is_rejected(tmp_path):
    with pytest.raises(PathNotFoundError, match="no Striate model or timm weights"):
        resolve_weights(tmp_path / "missing")


def test_wrong_type_is_rejected():
    with pytest.raises(InvalidTypeError, match="got int"):
        resolve_weights(5)


@pytest.mark.parametrize(
    ("model_name", "has_seen_labels"),
    [
        ("classify-finetuned", True),
        ("generate-conditional", True),
        ("classify-ridge-int8", False),
        ("generate-unlabeled", False),
    ],
)
def test_fingerprints_are_inherited_only_from_supervised_weights(format2_directory, model_name, has_seen_labels):
    source = resolve_weights(format2_directory / "models" / model_name)
    assert (source.read_training_fingerprints() is not None) == has_seen_labels


def test_resolving_does_not_import_torch():
    script = (
        "import sys; from striate.models.weights_source import resolve_weights; "
        "import striate.estimators.kernel_ridge, striate.estimators.ood; "
        "resolve_weights('resnet18'); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
