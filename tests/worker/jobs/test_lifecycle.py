"""When a job leaves its worker unfit for another."""

import pytest
import torch

from workbench.core.request import Request, Source
from workbench.worker.check.kept.reuse import Reuse
from workbench.worker.explain.witness import Witness
from workbench.worker.jobs.lifecycle import _Job
from workbench.worker.runtime.isolation import kept_settings
from workbench.worker.runtime.workspace import workspace

MODEL = "import torch\nclass {}(torch.nn.Module):\n    def forward(self, x):\n        return x * 2\n"
PROBLEM = Source("double.py", MODEL.format("Model") + "def get_inputs():\n    return [torch.rand(64)]\n")
CANDIDATE = Source("mine.py", MODEL.format("ModelNew"))


@pytest.mark.parametrize(("action", "retires"), [("compile", False), ("check", False), ("bench", True)])
def test_cuda_graphs_retire_a_worker_only_after_a_capture_that_failed(tmp_path, action, retires):
    request = Request(action, CANDIDATE, PROBLEM, device="cpu", cuda_graph=True)
    with workspace(request, tmp_path) as space, kept_settings(), Witness(request, tmp_path) as witness:
        job = _Job(request, space, lambda reply: None, witness, Reuse())
        assert job.run().status == "ok"
    assert not job.taints_process
    job._device = torch.device("cuda", 0)  # the rule holds on a GPU only; on the CPU, every capture fails
    assert job.taints_process == retires
