"""Cards and drivers that this machine does not have, told by the numbers that they report."""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest
import torch

from workbench.core.environment import Component
from workbench.core.request import Request, Source
from workbench.engine import Engine
from workbench.worker.jobs import environment
from workbench.worker.runtime import device, gpus

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.mark.parametrize(
    ("capability", "built_for", "served"),
    [
        ((7, 0), CUDA_13, False),
        ((6, 1), CUDA_13, False),
        ((8, 9), CUDA_13, True),
        ((12, 1), CUDA_13, True),
        ((12, 0), ["sm_50", "sm_90"], False),
        ((12, 0), ["sm_90", "compute_90"], True),
    ],
)
def test_a_card_is_served_only_if_torch_has_code_for_it(capability, built_for, served):
    assert device.has_code_for(capability, built_for) is served


def test_a_driver_too_old_for_torch_is_not_mistaken_for_having_no_gpu(monkeypatch):
    monkeypatch.setattr(gpus, "driver", lambda: ("550.54", 12))
    monkeypatch.setattr(gpus, "count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(environment.health, "components", lambda archs: ())
    assert device.why_no_gpu() == "its driver, 550.54, runs CUDA 12, and torch needs CUDA 13.0"
    missing = {each.name: each for each in environment.inspect_environment().components if each.state == "missing"}
    assert list(missing) == ["GPU", "Driver"]
    assert "'torch>=2.8,<2.11'" in missing["Driver"].remedy


def pretend_card(monkeypatch, major, mode=pynvml.NVML_COMPUTEMODE_DEFAULT):
    card = SimpleNamespace(name="Card", major=major, minor=0, total_memory=16 << 30, uuid="1")
    monkeypatch.setattr(gpus, "driver", lambda: None)
    monkeypatch.setattr(gpus, "_nvml", contextlib.nullcontext)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", {"GPU-1": card}.get)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeMode", lambda handle: handle and mode)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (major, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: CUDA_13)
    monkeypatch.setattr(environment.health, "components", lambda archs: ())


def test_doctor_names_a_card_that_torch_cannot_use_and_the_torch_that_can(monkeypatch):
    pretend_card(monkeypatch, 7)
    gpu = environment.inspect_environment().components[0]
    assert (gpu.name, gpu.state) == ("GPU", "missing") and "'torch>=2.8,<2.11'" in gpu.remedy


@pytest.mark.parametrize(
    ("mode", "states"),
    [
        (pynvml.NVML_COMPUTEMODE_DEFAULT, {"GPU": "ok"}),
        (pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS, {"GPU": "ok", "Shared GPU": "optional"}),
        (pynvml.NVML_COMPUTEMODE_PROHIBITED, {"GPU": "missing"}),
    ],
)
def test_doctor_says_what_a_compute_mode_forbids(monkeypatch, mode, states):
    pretend_card(monkeypatch, 9, mode)
    components = environment.inspect_environment().components
    assert {each.name: each.state for each in components if "GPU" in each.name} == states


def test_a_spare_leaves_alone_a_gpu_that_serves_one_process(monkeypatch):
    pretend_card(monkeypatch, 9, pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS)
    taken = []
    monkeypatch.setattr(torch.cuda, "set_device", taken.append)
    assert list(device.warm_up("cuda:0")) and not taken


@pytest.mark.parametrize(("folder", "state"), [("/venv/nvidia/cu13/compute-sanitizer", "optional"), ("/bin", "ok")])
def test_the_sanitizers_wheel_does_not_serve_a_driver_for_cuda_12(monkeypatch, folder, state):
    monkeypatch.setattr(gpus, "driver", lambda: ("550.54", 12))
    monkeypatch.setattr(environment.toolchain, "find_tool", lambda name: Path(folder, name))
    monkeypatch.setattr(environment.health, "components", lambda archs: (Component("compute-sanitizer", "ok", ""),))
    assert environment.inspect_environment().components[-1].state == state


@pytest.mark.parametrize(("is_wsl", "shares"), [(True, [0.75]), (False, [])])
def test_under_wsl_torch_is_held_to_the_gpus_free_memory(monkeypatch, is_wsl, shares):
    given = []
    monkeypatch.setattr(gpus, "is_wsl", lambda: is_wsl)
    monkeypatch.setattr(device, "why_unserved", lambda index: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", lambda index: None)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (5 << 30, 8 << 30))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda index: 1 << 30)
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", lambda share, index: given.append(share))
    device.choose(Request("check", Source("new.py", ""), device="cuda:0"))
    assert given == shares


@pytest.mark.slow
def test_a_containers_order_to_use_tf32_does_not_reach_a_job():
    names = ["TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE"]
    text = f"import os\nraise ValueError(sorted(os.environ.keys() & {[*names, 'ANOTHER']}))"
    with Engine(variables=dict.fromkeys([*names, "ANOTHER"], "1")) as engine:
        assert "['ANOTHER']" in engine.run(Request("compile", Source("new.py", text), device="cpu")).summary


def test_a_geforce_at_its_power_cap_is_not_throttled():
    assert gpus.throttle_causes(0x04, "NVIDIA GeForce RTX 4090") == []
    assert gpus.throttle_causes(0x24, "NVIDIA GeForce RTX 4090") == ["heat"]
    assert gpus.throttle_causes(0x04, "NVIDIA H100 80GB HBM3") == ["its power limit"]


def test_a_desktop_program_competes_only_while_it_is_busy():
    training, browser, game = 1, 2, 3
    assert gpus.competing([training, browser], [browser, game], busy={game}) == [training, game]
