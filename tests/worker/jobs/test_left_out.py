"""A check that starts before all of its kernels are built ends as one that waited for them."""

import random
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from workbench.core.events import Interim, Log, Stage
from workbench.core.protocol import BUILD_CORES_VARIABLE, LEAVE_OUT_VARIABLE, LEFT_OUT_EXIT_CODE
from workbench.core.published import FormatVerdict
from workbench.core.report import AllcloseVerdict, CheckReport
from workbench.core.request import Request, Source, WorkloadChoice
from workbench.core.result import Result
from workbench.engine import Engine
from workbench.worker.jobs import left_out

PROBLEM = """
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2
def get_inputs():
    return [torch.randn(256)]
def get_init_inputs():
    return []
"""
CANDIDATE = '''
import torch
from torch.utils.cpp_extension import load_inline

CUDA = """
#include <cstdio>
template <int N> __global__ void twice(const float* x, float* y) {
  if (blockIdx.z == EDIT) return;
  __shared__ float row[N == 4 ? FLOATS : 256];
  row[threadIdx.x] = x[threadIdx.x];
  __syncthreads(); BODY
  y[255 - threadIdx.x] = row[255 - threadIdx.x] * FACTOR;
}
torch::Tensor run(torch::Tensor x, int64_t which) {
  auto y = torch::empty_like(x);
  void (*kernels[])(const float*, float*) = {twice<1>, twice<2>, twice<3>, twice<4>};
  for (auto kernel : kernels) {
    TORCH_CHECK(!cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, MOST), "too much");
  }
  kernels[which]<<<1, 256>>>(x.data_ptr<float>(), y.data_ptr<float>());
  return y;
}
"""
extension = load_inline("left_out", "torch::Tensor run(torch::Tensor x, int64_t which);", CUDA, functions=["run"])

class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.run(x, WHICH) AFTER
'''


def test_a_check_whose_worker_ends_for_a_left_out_kernel_is_run_again(engine, tmp_path):
    marker = tmp_path / "ran"
    ends_once = f"""
import os, pathlib
if not (marker := pathlib.Path({str(marker)!r})).exists():
    marker.touch()
    os._exit({LEFT_OUT_EXIT_CODE})
"""
    candidate = Source("mine.py", ends_once + PROBLEM.replace("class Model", "class ModelNew"))
    assert engine.run(Request("check", candidate, Source("problem.py", PROBLEM), device="cpu")).status == "ok"
    assert marker.exists()


def judged(status, allclose=False, by_format=False):
    report = CheckReport("", "tf32", None, "float64", "none", (), 0, (), AllcloseVerdict(allclose, 0, 0))
    return Result(status, "", check=report, format_verdict=FormatVerdict("GPU MODE", by_format, ""))


@pytest.mark.parametrize(
    ("result", "stages"),
    [
        (judged("ok"), [Stage("Correct so far. Compiling the 3 kernels that did not run", trials_passed=True)]),
        (judged("incorrect", allclose=True), [Stage("Compiling the 3 kernels that did not run")]),
        (judged("incorrect", by_format=True), [Stage("Compiling the 3 kernels that did not run")]),
        (judged("incorrect"), []),
        (Result("incorrect", ""), []),
    ],
)
def test_no_judges_pass_is_sent_or_stands_when_the_other_kernels_do_not_compile(result, stages):
    events, failing = [], SimpleNamespace(kernels_compiling=3, complete=lambda allows: False)
    assert left_out.stands(result, failing, events.append) == (not stages)
    assert events == stages


def test_the_kernels_that_were_used_are_remembered_when_the_candidate_raises():
    remembered, events = [], []
    builder = SimpleNamespace(remember_usage=remembered.append, is_partial=True)
    with pytest.raises(ZeroDivisionError), left_out.allowed(builder, "purpose", False, events.append):
        raise ZeroDivisionError
    assert remembered == ["purpose"]
    assert "were not built" in events[0].text


def test_workloads_start_with_the_same_kernels_and_sizes_do_not():
    request = Request("check", Source("mine.py", ""), Source("problem.py", PROBLEM))
    one, other = (left_out.purpose_of(replace(request, workloads=WorkloadChoice((name,)))) for name in "ab")
    assert one == other != left_out.purpose_of(replace(request, size="small"))


def test_leaving_out_can_be_turned_off(monkeypatch):
    request = Request("check", Source("mine.py", ""), Source("problem.py", PROBLEM))
    assert left_out.purpose_of(request)
    monkeypatch.setenv(LEAVE_OUT_VARIABLE, "0")
    assert left_out.purpose_of(request) is None


@pytest.fixture
def check():
    """Checks a new edit against a problem that no earlier check has had. `check.result` is the last result."""
    import torch

    unseen = random.SystemRandom().randrange
    problem = Source("problem.py", f"{PROBLEM}# {unseen(2**40)}\n")
    most = torch.cuda.get_device_properties(0).shared_memory_per_block_optin - 2048
    usual = {"FLOATS": 256, "FACTOR": 2, "MOST": most, "WHICH": 0, "BODY": "", "AFTER": ""}
    with Engine(variables={BUILD_CORES_VARIABLE: "6"}) as engine:

        def check(**values):
            text, events = CANDIDATE, []
            for name, value in (usual | {"EDIT": unseen(1, 2**30)} | values).items():
                text = text.replace(name, str(value))
            check.result = engine.run(Request("check", Source("mine.py", text), problem), events.append)
            assert not any(isinstance(event, Interim) for event in events)
            started_again = any(isinstance(event, Log) and "starts again" in event.text for event in events)
            return check.result.status, len(check.result.kernels), started_again

        yield check


@pytest.mark.gpu
def test_edits_get_the_verdicts_of_whole_builds(check):
    assert check() == ("ok", 4, False)
    assert check(FACTOR=3) == ("incorrect", 1, False)
    assert check() == ("ok", 4, False)
    assert check(WHICH=1) == ("ok", 4, True)
    assert check(WHICH=1, FACTOR="(N == 2 ? 3 : 2)") == ("incorrect", 2, False)
    assert check(FLOATS=99999)[::2] == ("compile_error", True)
    assert check(FLOATS=4096)[::2] == ("runtime_error", True)


@pytest.mark.gpu
def test_allclose_never_passes_a_file_that_does_not_compile(check):
    wrong_if_large, raises_if_large = "(fabsf(row[255 - threadIdx.x]) > 20 ? 3 : 2)", "if x.max() < 20 else 1 / 0"
    assert check() == ("ok", 4, False)
    assert check(FACTOR=wrong_if_large) == ("incorrect", 4, False)
    assert check.result.allclose_passed
    assert check(FLOATS=99999, FACTOR=wrong_if_large)[::2] == ("compile_error", True)
    assert check(FLOATS=99999, AFTER=raises_if_large) == ("runtime_error", 1, False)
    assert check.result.allclose_passed is None


@pytest.mark.gpu
def test_a_kernel_that_becomes_used_starts_only_one_check_again(check):
    assert check() == ("ok", 4, False)
    assert [check(WHICH=1, AFTER="[1 / 0]")[2] for _ in range(2)] == [True, False]
    needs_one_module = 'if (N == 3 && blockIdx.y) printf("never");'
    assert [check(WHICH=2, BODY=needs_one_module) for _ in range(2)] == [("ok", 4, True), ("ok", 4, False)]
