import threading

import pytest

from tests.worker.explain.kernels import request
from workbench.client import hang_replay
from workbench.client.runner import Runner
from workbench.core.request import Source
from workbench.core.result import Result
from workbench.diagnostics.crash import waited_for_kernel

CANDIDATE, RUNNING = "/job/workbench_candidate.py", "/app/workbench/worker/models/candidate.py"
SYNCHRONIZE = "/site/torch/cuda/__init__.py"


def stacks(*threads):
    """As Python prints them on SIGTERM."""
    frames = ("".join(f'  File "{path}", line 9 in f\n' for path in paths) for paths in threads)
    return "\n".join(f"Thread 0x00007f (most recent call first):\n{text}" for text in frames)


@pytest.mark.parametrize(
    ("device", "output", "waited"),
    [
        ("cuda:0", stacks([], ["/lib/threading.py"], [SYNCHRONIZE, RUNNING]), True),
        ("cuda:0", stacks(["/app/workbench/worker/languages/extension_calls.py", CANDIDATE]), True),
        ("cpu", stacks([CANDIDATE]), False),
        ("cuda:0", stacks([SYNCHRONIZE, "/app/workbench/worker/models/problem.py"]), False),
        ("cuda:0", stacks(["/lib/threading.py", "/app/workbench/compiler/builder.py", CANDIDATE]), False),
        ("cuda:0", "", False),
    ],
    ids=["after forward", "in an extension", "on a CPU", "the reference", "a build", "no stack"],
)
def test_only_a_candidate_that_waits_for_the_gpu_is_replayed(device, output, waited):
    assert waited_for_kernel(Result("timeout", "", device=device), output) == waited


@pytest.mark.slow
def test_a_replay_stops_a_candidate_that_hangs_and_claims_nothing_without_a_kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(hang_replay, "STUCK_S", 0.5)
    monkeypatch.setattr(hang_replay, "LIMIT_S", float("inf"))
    reached = tmp_path / "reached"
    text = f"""import torch
class ModelNew(torch.nn.Module):
    def forward(self, x):
        open({str(reached)!r}, "w").close()
        while True:
            pass
"""
    asked = request("check", Source("new.py", text), device="cpu")
    assert hang_replay.find_hang(Runner(), asked, lambda event: None, None) is None
    assert reached.exists()


@pytest.mark.slow
def test_cancel_ends_the_search_for_a_hang(monkeypatch):
    monkeypatch.setattr(hang_replay, "LIMIT_S", float("inf"))
    cancel = threading.Event()
    never_loads = request("check", Source("new.py", "while True: pass"), device="cpu")
    assert hang_replay.find_hang(Runner(), never_loads, lambda event: cancel.set(), cancel) is None
