"""A candidate may use the problem's names as in KernelBench, without becoming or changing the reference."""

import pytest

from workbench.core.request import Request, Source

PROBLEM = Source(
    "problem.py",
    """\
import torch
import torch.nn.functional as F
from torch import nn

ROWS = 6
GAINS = [2.0]
SHIFT = torch.rand(8)

class Model(nn.Module):
    slope = 0.1

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(16, 8)

    def activate(self, y):
        return F.leaky_relu(y, self.slope)

    def forward(self, x):
        return self.activate(self.layer(x.reshape(ROWS, 16))) * GAINS[0] + SHIFT

def get_inputs():
    return [torch.randn(ROWS, 16)]
""",
)
OWN_ACTIVATION = "class ModelNew(Model):\n    def activate(self, y):\n        return torch.maximum(y, y * self.slope)\n"


@pytest.fixture
def run(engine):
    return lambda text, action="check": engine.run(
        Request(action, Source("new.py", text), PROBLEM, (PROBLEM,), device="cpu", size="full")
    )


def test_a_subclass_uses_the_problems_class_imports_and_data_at_every_size(run):
    result = run(OWN_ACTIVATION)
    assert result.status == "ok", result.summary
    assert any("uses Model, torch from the problem" in finding.message for finding in result.findings)
    assert {case.outcome for case in run(OWN_ACTIVATION, "shapes").shapes} == {"ok"}


@pytest.mark.parametrize("change", ["Model.slope = 0.5", "GAINS[0] = 3.0", "SHIFT.zero_()"])
def test_what_a_candidate_changes_is_its_own_copy(run, change):
    assert run(f"{change}\n{OWN_ACTIVATION}").status == "incorrect"


@pytest.mark.parametrize(
    "text",
    [
        "print(Model)",
        "ModelNew = Model",
        "class ModelNew(Model): pass",
        "class ModelNew(Model):\n    def forwad(self, x): return x",
        "class Model_New(Model):\n    def forward(self, x): return x",
        "from problem import Model",
        "from problem import Model as ModelNew",
    ],
)
def test_the_reference_never_passes_for_a_candidate(run, text):
    result = run(text)
    assert result.status == "compile_error" and "ModelNew" in result.diagnostics[0].hint
