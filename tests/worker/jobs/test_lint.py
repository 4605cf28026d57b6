"""Diagnostics from the text alone, and sources that are compiled on their own."""

import pytest

from workbench.core.events import Interim
from workbench.core.request import Request, Source
from workbench.diagnostics.fixes import fixes_for

CANDIDATE = '''\
from torch.utils.cpp_extension import load_inline
open(MARKER, "w")
CUDA = r"""
template <int N>
__global__ void fill(float* values) { values[threadIdx.x] = N; }
void run(torch::Tensor x) {
    fill<3><<<1, x.numel()>>>(x.data_ptr<float>());
}
"""
extension = load_inline("m", "void run(torch::Tensor x);", CUDA, functions=["run"])
'''
KERNEL = "__global__ void fill(float* values) {\n    values[threadIdx.x] = 1;\n}\n"


@pytest.fixture(scope="module")
def prepared(engine):
    engine.prepare()
    return engine


def mended(text, diagnostic):
    [fix] = fixes_for(text, diagnostic)
    return fix.apply(text)


def test_host_code_gets_errors_and_fixes_and_nothing_is_executed(prepared, tmp_path):
    right = CANDIDATE.replace("MARKER", repr(str(tmp_path / "executed")))
    wrong = right.replace("numel", "nummel")

    result = prepared.run(Request("lint", Source("c.py", wrong)))

    [error] = result.diagnostics
    assert (result.status, error.tool, error.line, error.column) == ("compile_error", "g++", 7, 20)
    assert mended(wrong, error) == right
    result = prepared.run(Request("lint", Source("c.py", right)))
    assert (result.status, [kernel.name for kernel in result.kernels]) == ("ok", ["fill<3>"])
    assert not (tmp_path / "executed").exists()


def test_registers_do_not_wait_for_the_host_code(prepared):
    # The same device code comes from the cache, while the host's error makes g++ run again.
    text = f'load_inline("m", "", {KERNEL + "void host() { oops(); }"!r})'
    request = Request("lint", Source("c.py", f"from torch.utils.cpp_extension import load_inline\n{text}\n"))
    prepared.run(request)
    events = []

    assert prepared.run(request, events.append).status == "compile_error"

    [early] = (event.result for event in events if isinstance(event, Interim))
    assert [kernel.name for kernel in early.kernels] == ["fill"]


def test_an_undefined_python_name_is_reported_without_any_build(engine):
    [warning] = engine.run(Request("lint", Source("c.py", "def f(x):\n    return F.relu(x)\n"))).diagnostics
    assert (warning.severity, warning.line, warning.mistake.code) == ("warning", 2, "missing_import")


def test_a_cuda_file_compiles_alone_with_its_errors_and_registers(engine):
    wrong = KERNEL.replace("threadIdx", "thredIdx")
    result = engine.run(Request("compile", Source("k.cu", wrong)))
    [error] = result.diagnostics
    assert (result.status, error.file, error.line, error.column) == ("compile_error", "k.cu", 2, 12)
    assert mended(wrong, error) == KERNEL

    result = engine.run(Request("compile", Source("k.cu", KERNEL)))
    assert (result.status, [(k.name, k.file, k.line) for k in result.kernels]) == ("ok", [("fill", "k.cu", 1)])


def test_a_file_compiled_alone_is_never_loaded_or_checked(engine, tmp_path):
    text = f'#include <cstdio>\nstatic FILE* opened = fopen("{tmp_path / "executed"}", "w");\n'
    assert engine.run(Request("compile", Source("k.cpp", text))).status == "ok"
    refused = engine.run(Request("check", Source("k.cpp", text)))
    assert refused.status == "not_checked" and "can only be compiled" in refused.summary
    assert not (tmp_path / "executed").exists()


def test_a_file_that_is_written_for_load_inline_gets_its_implicit_headers(prepared):
    text = "int64_t count(torch::Tensor x) {\n    return x.nummel();\n}\n"
    [error] = prepared.run(Request("lint", Source("k.cu", text))).diagnostics
    assert (error.file, error.line, error.mistake.replacement) == ("k.cu", 2, "numel")


def test_what_the_quick_compilers_cannot_judge_is_compiled_whole(engine):
    unsplittable = "#define OPEN {\n__global__ void k(float* y) OPEN y[0] = 1; }\nvoid host() { oops(); }\n"
    result = engine.run(Request("compile", Source("k.cu", unsplittable)))
    assert (result.status, [(d.file, d.line) for d in result.diagnostics]) == ("compile_error", [("k.cu", 3)])
