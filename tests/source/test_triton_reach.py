"""Which of a package's Triton kernels are the candidate's."""

import pytest

from tests.projects import candidate, problem, request_for, write
from workbench.source import triton_reach

KERNEL = "@triton.jit\ndef {0}_kernel(x):\n    pass\ndef {0}(x):\n    {0}_kernel[(1,)](x)\n    return x * 2\n"
FUNCTION = """
class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return norm(x)
    @staticmethod
    def backward(ctx, x):
        return grad(x)
"""
LIBRARY = {
    "lib/__init__.py": "from .norms import Norm\nfrom .more import *\nimport lib\n",
    "lib/norms.py": "import torch, triton\n" + "".join(map(KERNEL.format, ("norm", "grad", "other"))) + FUNCTION,
    "lib/more.py": "import triton\n" + KERNEL.format("large"),
    "problem.py": problem(),
}


def request_with(folder, imports, answer, action="check"):
    return request_for(write(folder, LIBRARY | {"mine.py": candidate(imports, answer)}), action=action)


@pytest.mark.parametrize(
    ("imports", "answer", "expected"),
    [
        ("import lib", "lib.Norm.apply(x)", {"norm_kernel", "grad_kernel"}),
        ("from lib import large as run", "run(x)", {"large_kernel"}),
        ("from lib import norms", "norms.other(x)", {"other_kernel"}),
        ("import lib.norms as n; TABLE = [n.norm]", "TABLE[0](x)", {"norm_kernel"}),
        ("import lib", "x", set()),
    ],
)
def test_names_are_followed_through_a_package(tmp_path, imports, answer, expected):
    reached = triton_reach.kernels_reached(request_with(tmp_path, imports, answer), through_backward=True)
    assert {kernel.name for kernel in reached} == expected


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        ("lib.norms.norm(x)", "ok", "Compiled 1 Triton kernel."),
        ("lib.large(x) if len(x) > 99 else x", "not_checked", "large_kernel was not compiled"),
        ("lib.Norm.apply(x)", "not_checked", "grad_kernel was not compiled. Only the backward pass"),
    ],
)
@pytest.mark.recent_triton
def test_compile_answers_for_the_kernels_in_reach_and_no_others(engine, tmp_path, answer, status, words):
    result = engine.run(request_with(tmp_path, "import lib", answer, "compile"))
    assert result.status == status and words in result.summary, result.summary


@pytest.mark.recent_triton
def test_compile_gives_real_tensors_to_an_extension_that_a_helper_builds(engine, tmp_path):
    helper = """import ctypes
from torch.utils.cpp_extension import load_inline
SOURCE = 'extern "C" int first(int* x) { return *x; }'
LIBRARY = ctypes.CDLL(load_inline("first", SOURCE, no_implicit_headers=True, is_python_module=False))
def touched(x):
    LIBRARY.first(ctypes.c_void_p(x.new_empty(4).data_ptr()))
    return x
"""
    write(tmp_path, {"native.py": helper})
    result = engine.run(request_with(tmp_path, "import lib, native", "lib.large(native.touched(x))", "compile"))
    assert (result.status, result.summary) == ("ok", "Compiled 1 extension and 1 Triton kernel.")
