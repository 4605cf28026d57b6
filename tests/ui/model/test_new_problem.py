import contextlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from workbench.core.request import Source
from workbench.source import functions
from workbench.ui.model import new_problem
from workbench.ui.model.function_skeleton import function_skeleton
from workbench.ui.model.new_problem import KIND_TITLES, Argument, Draft, DraftError

LOSS = "def loss(logits, target, out, smoothing=0.0, *, dim: int):\n    return logits\n"
MODULE = """\
from __future__ import annotations
from torch import nn

class Norm(nn.Module):
    def __init__(self, hidden_size, eps=1e-6): ...
    def forward(self, hidden_states): ...
"""


def written(code, arguments=None, sizes=None, dtypes=("float32",)):
    function = functions.obvious(code)
    arguments = arguments or new_problem.guessed_arguments(code, function)
    return new_problem.problem_text(
        Draft(code, function, arguments, sizes or {"ROWS": "3", "WIDTH": "5"}, dtypes), "p.py"
    )


def executed(text):
    exec(text, names := {})
    return names


def test_the_arguments_are_guessed_and_those_after_a_default_become_keywords():
    (logits, target, out), keywords = executed(written(LOSS))["get_inputs"]()
    assert (logits.shape, out.shape, target.shape, target.dtype) == ((3, 5), (3, 5), (3,), torch.int64)
    assert keywords == {"dim": -1}


def test_sizes_pair_up_and_each_dtype_gets_them_all():
    names = executed(written(LOSS, sizes={"ROWS": "3, 7 9", "WIDTH": "5, 6"}, dtypes=("bfloat16", "float16")))
    assert list(names["WORKLOADS"]) == ["3x5 bf16", "7x6 bf16", "9x6 bf16", "3x5 fp16", "7x6 fp16", "9x6 fp16"]
    assert names["WORKLOADS"]["9x6 fp16"] == {"ROWS": 9, "WIDTH": 6, "DTYPE": torch.float16}
    assert names["get_inputs"]()[0][0].dtype == torch.bfloat16


def test_a_class_gets_its_constructors_arguments_and_the_dtype():
    names = executed(written(MODULE, dtypes=("bfloat16",)))
    assert names["get_init_inputs"]() == {"hidden_size": 5} and names["MODEL_DTYPE"] == torch.bfloat16


@given(st.sampled_from(list(KIND_TITLES)), st.text("ROWS x2*,<()#;'\n-", max_size=12))
def test_any_description_gives_a_file_that_python_reads_or_a_message(kind, text):
    argument = Argument("x", kind, text)
    sizes = dict.fromkeys(new_problem.size_names(LOSS, [argument]), "2")
    with contextlib.suppress(DraftError):
        compile(written(LOSS, [argument], sizes), "p.py", "exec")


def test_an_excerpt_has_what_the_function_needs_and_no_more():
    text = "import os, torch\nA = 1\nB = 2\ndef helper(x): return x + A\ndef f(x): return torch.abs(helper(x))"
    excerpt = new_problem.excerpt(text, "f")
    assert {"A", "helper", "f", "torch"} == executed(excerpt).keys() - {"__builtins__"}


@pytest.mark.parametrize(
    ("code", "entry", "expected"),
    [
        ("@torch.library.custom_op('lib::f', mutates_args=())\ndef f(x): return x", "f", "'lib_candidate::f'"),
        ("class F(Function):\n def forward(ctx, x): return x\nf = F.apply", "f", "return through_kernel(x)"),
        ("from torch import relu", "relu", "return through_kernel(relu(*args, **kwargs))"),
    ],
)
def test_a_new_candidate_answers_any_kind_of_reference(code, entry, expected):
    candidate = function_skeleton(Source("ops.py", code, entry), "triton")
    assert expected in candidate.text and functions.find(candidate.text, candidate.entry)


@pytest.mark.parametrize(
    ("others", "likely"),
    [
        ("def softmax(x): return k[1](x)\ndef triton_rms_norm(x): return k[1](x)", "triton_rms_norm"),
        ("class RMSNorm:\n  def forward(ctx, x): ...\ndef my_rms_norm(x): return RMSNorm.apply(x)", "my_rms_norm"),
        ("def plot(x): ...\ndef fused(x): return k[1](x)", "fused"),
        ("def fused(x): return k[1](x)\ndef benchmark_rms_norm(x): return fused(x)", "fused"),
        ("def fused(x): return k[1](x)\ndef rms_norm_flops(n): return 3 * n", "fused"),
        ("def plot(x): ...", None),
    ],
)
def test_the_first_candidate_is_named_after_the_reference_or_launches_a_kernel(others, likely):
    text = f"def rms_norm_ref(x): return rms_norm_part(x)\ndef rms_norm_part(x): ...\n{others}"
    reference, *rest = functions.functions_in(text)
    found = new_problem.likely_candidate(text, reference, rest)
    assert (found and found.name) == likely
