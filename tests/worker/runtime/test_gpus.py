"""Cards and drivers that this machine does not have, told by the numbers that they report."""

import pytest
import torch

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


def test_a_geforce_at_its_power_cap_is_not_throttled():
    assert gpus.throttle_causes(0x04, "NVIDIA GeForce RTX 4090") == []
    assert gpus.throttle_causes(0x24, "NVIDIA GeForce RTX 4090") == ["heat"]
    assert gpus.throttle_causes(0x04, "NVIDIA H100 80GB HBM3") == ["its power limit"]


def test_a_desktop_program_competes_only_while_it_is_busy():
    training, browser, game = 1, 2, 3
    assert gpus.competing([training, browser], [browser, game], busy={game}) == [training, game]
