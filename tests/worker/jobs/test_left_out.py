"""A check that starts before all of its kernels are built ends as one that waited for them."""

import random

import pytest

from workbench.core.events import Log
from workbench.core.protocol import BUILD_CORES_VARIABLE, LEFT_OUT_EXIT_CODE
from workbench.core.request import Request, Source
from workbench.engine import Engine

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
template <int N> __global__ void twice(const float* x, float* y) {
  if (blockIdx.z == EDIT) return;
  __shared__ float row[N == 4 ? FLOATS : 256];
  row[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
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
        return extension.run(x, WHICH)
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


@pytest.mark.gpu
def test_edits_get_the_verdicts_of_whole_builds():
    import torch

    unseen = random.SystemRandom().randrange
    problem = Source("problem.py", f"{PROBLEM}# {unseen(2**40)}\n")
    most = torch.cuda.get_device_properties(0).shared_memory_per_block_optin - 2048
    with Engine(variables={BUILD_CORES_VARIABLE: "6"}) as engine:

        def check(**values):
            text, events = CANDIDATE, []
            usual = {"EDIT": unseen(1, 2**30), "FLOATS": 256, "FACTOR": 2, "MOST": most, "WHICH": 0}
            for name, value in (usual | values).items():
                text = text.replace(name, str(value))
            result = engine.run(Request("check", Source("mine.py", text), problem), events.append)
            started_again = any(isinstance(event, Log) and "starts again" in event.text for event in events)
            return result.status, len(result.kernels), started_again

        assert check() == ("ok", 4, False)
        assert check(FACTOR=3) == ("incorrect", 1, False)
        assert check() == ("ok", 4, False)
        assert check(WHICH=1) == ("ok", 4, True)
        assert check(WHICH=1, FACTOR="(N == 2 ? 3 : 2)") == ("incorrect", 2, False)
        assert check(FLOATS=99999)[::2] == ("compile_error", True)
        assert check(FLOATS=4096)[::2] == ("runtime_error", True)
