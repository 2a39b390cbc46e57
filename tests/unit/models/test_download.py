import hashlib
import http.server
import logging
import os
import threading
import warnings
from pathlib import Path

import pytest
import safetensors.torch
import torch
from huggingface_hub import constants

from striate.errors import InvalidParameterError, NetworkAccessError
from striate.models.download import fetch_timm_weights, fetch_torchvision_weights
from striate.models.weights import initialize_backbone
from striate.models.weights_source import resolve_weights

NAME = "test_resnet.r160_in1k"
COMMIT = "0123456789abcdef0123456789abcdef01234567"


class HubHandler(http.server.BaseHTTPRequestHandler):
    """Serves `server.content` at every path, with the headers of the Hugging Face hub."""

    def do_HEAD(self):
        self.server.user_agents.append(self.headers["User-Agent"])
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(self.server.content)))
        self.send_header("ETag", hashlib.sha256(self.server.content).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        # The client shows each topic once per process.
        self.send_header("X-HF-Warning", f"topic-{self.server.server_port}; Please set a HF_TOKEN.")
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.server.content)

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tiny_backbone, tmp_path, monkeypatch):
    """A local server in place of the hub, with empty download caches."""
    server = http.server.HTTPServer(("127.0.0.1", 0), HubHandler)
    server.content = Path(tiny_backbone, "model.safetensors").read_bytes()
    server.status = 200
    server.user_agents = []
    server.url = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    thread = threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01})
    thread.start()
    with server:
        yield server
        server.shutdown()
    thread.join()


def get_process_settings():
    hub_log_level = logging.getLogger("huggingface_hub").level
    return dict(os.environ), hub_log_level, constants.HF_HUB_DISABLE_TELEMETRY, list(warnings.filters)


def serve_state_dict(hub, tmp_path):
    """Serve a torch checkpoint, and return its URL, which ends in its hash as torchvision's do."""
    torch.save(safetensors.torch.load(hub.content), tmp_path / "weights.pth")
    hub.content = (tmp_path / "weights.pth").read_bytes()
    return f"{hub.url}/weights-{hashlib.sha256(hub.content).hexdigest()[:8]}.pth"


def test_revision_is_recorded_for_download_and_cache_hit(hub):
    assert initialize_backbone(resolve_weights(NAME), None, 32).config.revision == COMMIT
    hub.user_agents.clear()
    assert initialize_backbone(resolve_weights(NAME), None, 32).config.revision == COMMIT
    assert not hub.user_agents


def test_download_prints_only_own_message(hub, capfd, caplog):
    fetch_timm_weights(NAME)
    assert capfd.readouterr() == ("", f"Downloading timm/{NAME} from huggingface.co.\n")
    assert not caplog.records


def test_download_sends_no_telemetry(hub):
    fetch_timm_weights(NAME)
    assert hub.user_agents
    assert not any("torch" in user_agent for user_agent in hub.user_agents)


def test_download_restores_process_settings(hub):
    settings = get_process_settings()
    fetch_timm_weights(NAME)
    assert get_process_settings() == settings


def test_failed_download_suggests_alternatives(hub):
    hub.status = 404
    with pytest.raises(NetworkAccessError, match="scratch=True"):
        fetch_timm_weights(NAME)


def test_unknown_name_is_rejected_without_request(hub):
    with pytest.raises(InvalidParameterError, match="no network called"):
        fetch_timm_weights("no_such_network")
    assert not hub.user_agents


def test_torchvision_download_prints_only_own_message(hub, tmp_path, capfd):
    state_dict = fetch_torchvision_weights("example", serve_state_dict(hub, tmp_path))
    assert "fc.weight" in state_dict
    assert capfd.readouterr() == ("", "Downloading example from 127.0.0.1.\n")


def test_torchvision_download_verifies_hash(hub, tmp_path):
    url = serve_state_dict(hub, tmp_path)
    hub.content += b"\0"
    with pytest.raises(NetworkAccessError):
        fetch_torchvision_weights("example", url)
