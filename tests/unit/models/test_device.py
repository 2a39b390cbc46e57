import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from striate.errors import DeviceError, InvalidParameterError
from striate.models import device as device_module
from striate.models.device import Device, select_device

GPU = Device(torch.device("cuda:0"))


@pytest.fixture
def mock_gpus(monkeypatch):
    def install(capabilities, targets=("sm_75", "sm_80", "sm_90")):
        monkeypatch.delenv("LOCAL_RANK", raising=False)
        monkeypatch.delenv("STRIATE_PRECISION", raising=False)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(targets))
        monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)

    return install


@pytest.fixture
def oversubscribed_threads(monkeypatch):
    """Give torch 3 threads where the CPU quota is 1."""
    previous_count = torch.get_num_threads()
    monkeypatch.setattr(device_module, "get_cpu_count", lambda: 1)
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(previous_count)


def get_cuda_settings():
    backends = torch.backends
    return backends.cudnn.benchmark, backends.cudnn.allow_tf32, backends.cuda.matmul.allow_tf32


@pytest.mark.usefixtures("oversubscribed_threads")
def test_select_device_has_no_side_effect(mock_gpus):
    mock_gpus([(8, 0)])
    settings = get_cuda_settings()
    select_device("cpu")
    select_device("cuda")
    assert torch.get_num_threads() == 3
    assert get_cuda_settings() == settings


@pytest.mark.usefixtures("oversubscribed_threads")
def test_activate_limits_and_restores_thread_count():
    with select_device("cpu").activate():
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == 3


@pytest.mark.usefixtures("oversubscribed_threads")
@pytest.mark.parametrize(
    ("device", "get_setting", "active_setting"),
    [(Device(torch.device("cpu")), torch.get_num_threads, 1), (GPU, get_cuda_settings, (True, False, False))],
    ids=["cpu", "cuda"],
)
def test_overlapping_activations_restore_settings(mock_gpus, device, get_setting, active_setting):
    mock_gpus([(8, 0)])
    initial_setting = get_setting()
    worker_entered = threading.Event()
    main_exited = threading.Event()

    def outlast_main_thread():
        with device.activate():
            worker_entered.set()
            main_exited.wait(timeout=60)
            return get_setting()

    with ThreadPoolExecutor(1) as executor:
        with device.activate():
            future = executor.submit(outlast_main_thread)
            worker_entered.wait(timeout=60)
        main_exited.set()
        assert future.result() == active_setting
    assert get_setting() == initial_setting


@pytest.mark.parametrize("host_precision", ["highest", "high", "medium"])
def test_activate_disables_and_restores_tf32(mock_gpus, host_precision):
    mock_gpus([(8, 0)])
    torch.set_float32_matmul_precision(host_precision)
    try:
        settings = get_cuda_settings()
        with GPU.activate():
            assert get_cuda_settings() == (True, False, False)
        assert get_cuda_settings() == settings
        assert torch.get_float32_matmul_precision() == host_precision
    finally:
        torch.set_float32_matmul_precision("highest")


def test_activate_restores_per_operator_precision(mock_gpus):
    mock_gpus([(8, 0)])
    matmul = torch.backends.cuda.matmul
    convolution = torch.backends.cudnn.conv
    previous_precisions = (matmul.fp32_precision, convolution.fp32_precision)
    matmul.fp32_precision = "tf32"
    convolution.fp32_precision = "ieee"
    try:
        with GPU.activate():
            assert matmul.fp32_precision == "ieee"
        assert (matmul.fp32_precision, convolution.fp32_precision) == ("tf32", "ieee")
    finally:
        matmul.fp32_precision, convolution.fp32_precision = previous_precisions


@pytest.mark.parametrize(
    ("capability", "targets", "expected"),
    [
        ((6, 1), ["sm_75", "sm_80"], "cpu"),
        ((8, 9), ["sm_75", "sm_80"], "cuda"),
        ((8, 0), ["sm_86"], "cpu"),
        ((12, 0), ["sm_80", "sm_90"], "cpu"),
        ((12, 0), ["sm_90", "compute_90"], "cuda"),
        ((10, 3), ["sm_100a"], "cpu"),
        ((9, 4), ["gfx942"], "cuda"),
    ],
)
def test_auto_requires_compiled_kernels(mock_gpus, capability, targets, expected):
    mock_gpus([capability], targets)
    assert select_device("auto").type == expected


def test_auto_skips_unsupported_gpu(mock_gpus):
    mock_gpus([(6, 1), (8, 0)])
    assert select_device("auto").torch_device.index == 1


def test_processes_share_gpus(mock_gpus, monkeypatch):
    mock_gpus([(8, 0), (8, 0)])
    monkeypatch.setenv("LOCAL_RANK", "3")
    assert select_device("auto").torch_device.index == 1


@pytest.mark.parametrize(
    ("name", "capabilities", "message"),
    [
        ("cuda", [], "not available"),
        ("mps", [], "not available"),
        ("cuda:2", [(8, 0)], "no GPU 2"),
        ("cuda:300", [(8, 0)], "no GPU 300"),
        ("cuda", [(6, 1)], "no kernels for GPU 0"),
    ],
)
def test_unavailable_device_is_rejected(mock_gpus, name, capabilities, message):
    mock_gpus(capabilities)
    with pytest.raises(DeviceError, match=message):
        select_device(name)


def test_malformed_name_is_rejected():
    with pytest.raises(InvalidParameterError, match="'gpu'"):
        select_device("gpu")


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), "cuda, float16"), ((8, 0), "cuda, bfloat16")])
def test_precision_follows_hardware(mock_gpus, capability, expected):
    mock_gpus([capability])
    assert str(select_device("cuda")) == expected


def test_environment_forces_float32(mock_gpus, monkeypatch):
    mock_gpus([(8, 0)])
    monkeypatch.setenv("STRIATE_PRECISION", "float32")
    assert str(select_device("cuda")) == "cuda, float32"


def test_to_tensor_copies_array():
    array = np.zeros(3, np.uint8)
    tensor = select_device("cpu").to_tensor(array)
    array[:] = 1
    assert tensor.tolist() == [0, 0, 0]


def test_cuda_copy_is_pinned_and_non_blocking(monkeypatch):
    allocate = torch.empty
    calls = []

    def allocate_unpinned(shape, *, dtype, pin_memory):
        calls.append(("pin_memory", pin_memory))
        return allocate(shape, dtype=dtype)

    def record_transfer(tensor, device, *, non_blocking):
        calls.append(("non_blocking", non_blocking))
        return tensor

    monkeypatch.setattr(torch, "empty", allocate_unpinned)
    monkeypatch.setattr(torch.Tensor, "to", record_transfer)
    assert GPU.to_tensor(np.arange(3)[::-1]).tolist() == [2, 1, 0]
    assert calls == [("pin_memory", True), ("non_blocking", True)]
