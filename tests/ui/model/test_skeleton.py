"""The first candidate that New Candidate writes for a problem."""

import ast

import pytest

from workbench import catalog
from workbench.ui.model.skeleton import SkeletonError, skeleton


@pytest.mark.parametrize("problem", catalog.problems(), ids=lambda problem: problem.name)
def test_a_skeleton_has_the_model_and_nothing_of_the_inputs(problem):
    tree = ast.parse(skeleton(problem.name, problem.source.text, "cuda"))
    assert [node.name for node in tree.body if hasattr(node, "name")] == ["through_kernel", "ModelNew"]


def test_a_skeleton_brings_along_what_the_model_needs():
    text = """import torch.nn as nn
WIDTH, unused = 3, 4
batch = 9
def helper(x): return x * WIDTH
class Model(nn.Module):
    def __init__(self, batch):
        super(Model, self).__init__()
    def forward(self, x):
        def inner(): return x
        return helper(inner()), "é", x
def get_inputs(): return [batch]
"""
    written = skeleton("7 odd$name", text, "cpp")
    assert "WIDTH, unused" in written and "batch = 9" not in written and "super(ModelNew, self)" in written
    assert 'return through_kernel((helper(inner()), "é", x))' in written and "def inner(): return x" in written
    with pytest.raises(SkeletonError, match="no class Model"):
        skeleton("p", "x = 1", "cpp")


@pytest.mark.parametrize(
    ("result", "made", "element"),
    [
        ("x.float().exp().to(x.dtype)", "torch.randn(4, dtype=DTYPE)", "at::BFloat16"),
        ("x.sum().float()", "torch.randn(4, dtype=DTYPE)", "float"),
        ("x", "torch.randn(4).half()", "at::Half"),
        ("x", "torch.randn(4)", "float"),
    ],
)
def test_a_skeleton_is_optimised_and_has_the_results_element_type(result, made, element):
    text = f"DTYPE = torch.bfloat16\nclass Model:\n def forward(self, x): return {result}\n"
    for language in ("cuda", "cpp"):
        written = skeleton("p", f"{text}def get_inputs(): return [{made}]\n", language)
        assert f"out.data_ptr<{element}>()" in written and '"-O3"' in written
