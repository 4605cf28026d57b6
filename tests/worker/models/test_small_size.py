"""What "small" means for a problem without such a preset, and what follows it in the candidate."""

import pytest

from workbench.core.request import Request, Source
from workbench.core.result import Suggestion

STATE = {"init": "self.register_buffer('state', torch.randn(B, L))"}
LARGE = "B, L = 4096, 1024"


def shape(result):
    return result.check.outputs[0].shape


def test_a_cpu_runs_a_large_problem_small(judge):
    result = judge("x + 1", constants=LARGE)
    assert (result.status, result.size, shape(result)) == ("ok", "small", (32, 32))


def test_a_problem_that_is_small_already_keeps_its_size(judge):
    result = judge("x + 1", constants="B, L = 5, 100_003")
    assert (result.size, shape(result)) == ("small", (5, 100_003))


def test_thin_inputs_with_a_huge_product_are_not_small(judge):
    assert shape(judge("x @ x.T", constants="B, L = 30_000, 8")) == (32, 32)


def test_sizes_that_the_model_is_built_for_are_halved_only_as_far_as_needed(engine):
    text = """import torch
B, C, H, W = 16, 64, 256, 256
class Model(torch.nn.LayerNorm): pass
def get_inputs(): return [torch.rand(B, C, H, W)]
def get_init_inputs(): return [(C, H, W)]
"""
    result = engine.run(Request("check", Source("new.py", text), Source("problem.py", text), device="cpu"))
    assert (result.status, shape(result)) == ("ok", (2, 32, 32, 32))


def test_a_value_that_the_user_sets_stays_and_moves_no_other(judge):
    assert shape(judge("x + 1", constants=LARGE, fields={"overrides": {"L": "100"}})) == (32, 100)


def test_a_kernel_with_fixed_sizes_is_told_of_the_full_size(judge):
    result = judge("x + 1", "x.view(4096, 1024) + 1", constants=LARGE)
    assert result.status == "runtime_error"
    assert "B=32, L=32" in next(finding.message for finding in result.findings if finding.code == "small_size")
    assert Suggestion("size", "full") in result.suggestions


@pytest.mark.parametrize(
    ("copies", "status"),
    [
        (f"{LARGE}\nCOUNT = B * L", "ok"),
        ("B = 4096\nL = 2**10\nCOUNT = 4194304", "ok"),
        ("B, L = 4096, 1024\nCOUNT = 7", "runtime_error"),  # another value is the candidate's own
    ],
)
def test_a_candidates_copies_follow_the_problem(judge, copies, status):
    body = "(x + self.state).view(COUNT)"
    assert judge(body, constants=f"{LARGE}\nCOUNT = B * L", prelude=copies, **STATE).status == status


def test_check_shapes_moves_only_the_copies_that_the_reference_reads_too(judge):
    tiny = "B, L = 3, 5"
    follows = judge("x + self.state", constants=tiny, prelude=tiny, action="shapes", **STATE)
    assert {case.outcome for case in follows.shapes} == {"ok"}
    fixed = judge("x + 1", "x[:B] + 1", constants=tiny, prelude=tiny, action="shapes")
    assert fixed.status == "incorrect"
