import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from striate.models.device import Device
from striate.training import data_parallel
from tests.support.distributed_training import SCENARIOS, run_scenario


@pytest.fixture(scope="module")
def result_directory(tmp_path_factory, pytestconfig):
    """The results of every scenario on two gloo processes, which treat warnings as errors."""
    directory = tmp_path_factory.mktemp("ranks")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    if sys.platform == "linux":
        environment["GLOO_SOCKET_IFNAME"] = "lo"
    processes = [
        subprocess.Popen(
            [sys.executable, "-W", "error::UserWarning", "-m", "tests.support.distributed_training", directory],
            cwd=pytestconfig.rootpath,
            env=environment | {"RANK": rank, "LOCAL_RANK": rank},
        )
        for rank in ("0", "1")
    ]
    try:
        assert [process.wait(timeout=200) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
            process.wait()
    return directory


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_two_ranks_equal_one_process(result_directory, scenario, tmp_path):
    results = load_file(result_directory / f"{scenario}-0.safetensors")
    torch.testing.assert_close(results, run_scenario(scenario, tmp_path), rtol=0, atol=1e-4)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_ranks_agree_and_only_rank_zero_runs_the_callback(result_directory, scenario):
    expected_results = load_file(result_directory / f"{scenario}-0.safetensors") | {"callback_count": torch.tensor(0)}
    results = load_file(result_directory / f"{scenario}-1.safetensors")
    torch.testing.assert_close(results, expected_results, rtol=0, atol=0)


@pytest.mark.parametrize(("other_gpu_id", "expected_backend"), [("b", "nccl"), ("a", "gloo"), (None, "gloo")])
def test_nccl_requires_one_gpu_per_rank(monkeypatch, other_gpu_id, expected_backend):
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="a"))
    monkeypatch.setattr(data_parallel, "all_gather_json", lambda gpu_id: [gpu_id, other_gpu_id])
    assert data_parallel._select_gradient_backend(Device(torch.device("cuda", 0))) == expected_backend
