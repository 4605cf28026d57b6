"""Which block a refused launch is reported in."""

from types import ModuleType

import pytest
import torch

from workbench.worker.languages.extension_calls import ExtensionCalls
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import LaunchError


def test_a_refused_launch_is_raised_by_its_own_block_only(monkeypatch):
    def refuse():
        raise LaunchError("CUDA error: invalid configuration argument")

    def launch_and_catch():
        with pytest.raises(LaunchError):
            extension.launch(1)

    monkeypatch.setattr(devices, "raise_pending_error", refuse)
    extension, calls = ModuleType("extension"), ExtensionCalls(torch.device("cuda", 0))
    extension.launch = abs
    calls.watch(extension, cuda=False)

    with pytest.raises(LaunchError), calls.raising_launch_errors():
        launch_and_catch()

    launch_and_catch()  # outside any block, as during the capture of a CUDA graph
    with calls.raising_launch_errors():
        pass
