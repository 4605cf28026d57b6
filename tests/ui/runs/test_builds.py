"""What the compilers say, in the window: as you type, in local files, with fixes, and from the stock build."""

import uuid

import pytest

KERNEL = """\
import torch
from torch.utils.cpp_extension import load_inline

open({witness!r}, "w").close()
CUDA = r'''
__global__ void scale(float* x) {{
    __shared__ float tile[64];
    tile[threadIdx.x] = x[threadIdx.x];
    __syncthreads();
    x[threadIdx.x] = tile[63 - threadIdx.x];
}}
void run(torch::Tensor x) {{ scale<<<1, 64>>>(x.data_ptr<float>()); }}
'''
extension = load_inline("typed", "void run(torch::Tensor x);", CUDA, functions=["run"])
class ModelNew(torch.nn.Module): pass
"""

# Without torch's headers the stock build takes seconds, not a minute.
BARE_CPP = """\
import torch
from torch.utils.cpp_extension import load_inline

extension = load_inline("bare", '''
#include <Python.h>
static PyObject* relu(PyObject*, PyObject* args) {
    unsigned long long address, count;
    if (!PyArg_ParseTuple(args, "KK", &address, &count)) return nullptr;
    for (float* x = reinterpret_cast<float*>(address); count--; ++x) *x = *x > 0 ? *x : 0;
    Py_RETURN_NONE;
}
static PyMethodDef methods[] = {{"relu", relu, METH_VARARGS, ""}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "bare", "", -1, methods};
#define INIT2(name) PyInit_##name
#define INIT(name) INIT2(name)
PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() { return PyModule_Create(&module); }
''', no_implicit_headers=True)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = x.contiguous().clone()
        extension.relu(y.data_ptr(), y.numel())
        return y
"""


@pytest.fixture
def typing(live, tmp_path):
    live.window.store.set_settings(live_diagnostics=True)
    live.open(KERNEL.format(witness=str(tmp_path / "executed")))
    return live


def test_marks_and_registers_follow_the_typing_and_nothing_is_executed(typing, tmp_path):
    editor = typing.editor
    typing.until(lambda: editor.note_after(5))
    assert "registers · 256 B shared · no spills" in editor.note_after(5)

    typing.place("tile[63 - thread")
    typing.type("Z")
    typing.until(lambda: "threadZIdx" in editor.message_under(9))

    typing.place("import torch")
    typing.type("\n")
    typing.window.tabs.publish()
    assert [d.line for d in typing.state.results.marks.diagnostics] == [11]

    typing.edit("threadZIdx", "threadIdx")
    typing.edit("tile[64]", "tile[128]")
    typing.until(lambda: "512 B shared" in editor.note_after(6))
    assert typing.window.panels.diagnostics.is_empty() and not editor.message_under(10)
    assert typing.state.results.latest is None and not (tmp_path / "executed").exists()


def test_lint_goes_on_while_a_run_is_busy(typing):
    typing.edit("CUDA =", "while True: pass\nCUDA =")
    typing.start("compile")

    typing.edit("__syncthreads", "__sync_threads")

    typing.until(lambda: "__sync_threads" in typing.editor.message_under(9))
    assert typing.state.job is not None
    typing.click(typing.window.toolbar.buttons["cancel"])
    typing.finish()


def test_a_click_on_a_fix_mends_the_text_as_one_undo_step(typing):
    typing.edit("__syncthreads();", "__syncthreads(); #pragma unroll\n    for (int i = 0; i < 2; ++i) x[i] = 0;")
    broken, table = typing.editor.text(), typing.window.panels.diagnostics.table

    def fixes():
        return [number for number, row in enumerate(table.rows()) if row.text(0).startswith("Fix:")]

    typing.until(fixes)
    typing.click_row(table, fixes()[0])

    assert "\n    #pragma unroll\n" in typing.editor.text()
    typing.until(lambda: typing.editor.note_after(5) and typing.window.panels.diagnostics.is_empty())
    typing.keys("Ctrl+Z")
    assert typing.editor.text() == broken


def test_a_local_header_opens_in_a_tab_and_is_compiled_as_it_stands_there(live, tmp_path):
    live.window.store.set_settings(live_diagnostics=True)
    live.write("half.cuh", "#pragma once\n__device__ inline float halve(float x) { return x / 2; }\n")
    text = KERNEL.format(witness=str(tmp_path / "executed")).replace("__global__", '#include "half.cuh"\n__global__')
    candidate = live.open(text.replace('["run"]', '["run"], extra_include_paths=["."]'))
    header = live.window.tabs.buffer_for(tmp_path / "half.cuh")
    assert header and live.buffer is candidate

    header.editor.set_text(header.editor.text().replace("x / 2", "y / 2"))

    live.until(lambda: header.editor.message_under(1))
    live.keys("F8")
    assert live.buffer is header and header.editor.caret_place() == (2, 49)
    assert live.state.candidate.key == candidate.key


def test_the_stock_build_switch_reaches_the_build(live):
    live.open_relu()
    live.editor.set_text(BARE_CPP.replace("#include", f"// {uuid.uuid4()}: no cache has this\n#include"))
    live.command("stock_build")

    result = live.run("check", "ok")

    assert [build.kind for build in result.builds] == ["stock"] and "standard build" in live.window.banner.detail.text()
    assert live.state.results.latest.request.stock_build
    assert "Standard build" in live.window.status.modes.text()


def test_a_new_candidate_passes_as_it_comes(live):
    live.choose_kernel("cvae_loss", "Open the Starter")

    live.keys("Ctrl+N")

    assert live.buffer.name == "cvae_loss_candidate.py"
    result = live.run("check", "ok")
    assert result.builds and "no_custom_kernel" not in [finding.code for finding in result.findings]


@pytest.mark.recent_triton
def test_a_new_triton_candidate_passes_and_shows_its_registers(live):
    live.choose_kernel("conv_groupnorm_lse", "Open the Starter")

    live.command("new_triton")

    assert [kernel.name for kernel in live.run("check", "ok").kernels] == ["my_kernel"]


def test_sanitize_without_a_gpu_says_why_it_cannot(live):
    live.open_relu()

    result = live.run("sanitize", "not_checked")

    assert live.window.banner.summary.text() == result.summary and live.window.panels.verdict.isVisible()
