"""The fast build against the stock build: the same machine code and, on a GPU, the same bits.

The edit sequences use no torch header, so that stock takes seconds. The expert file has them all.
"""

import ctypes
import subprocess
from pathlib import Path

import pytest
import torch

from workbench.compiler.base import flags, toolchain
from workbench.compiler.fast import machine_code

EXPERT = Path(__file__).with_name("expert.cu").read_text()
SOURCE = """
#include "activation.cuh"
#define THREADS 64
struct Affine { float scale; float shift; };
static __device__ int calls;
template <int POWER>
__global__ void raise_to(const float* x, float* y, Affine affine) {
  float v = 1.0f;
  for (int i = 0; i < POWER; ++i) v *= x[threadIdx.x];
  y[threadIdx.x] = activate(v) * affine.scale / THREADS + affine.shift + calls + SEED;
}
__global__ void count() { ++calls; }
extern "C" int run(const float* x, float* y) {
  raise_to<2><<<1, THREADS>>>(x, y, Affine{1.5f, 0.25f});
  count<<<1, 1>>>();
  return cudaDeviceSynchronize();
}
"""
HEADER = "#pragma once\n__device__ inline float activate(float v) { return expf(v); }\n"
# Each step edits the original, and names the halves that must be compiled again.
EDITS = [
    ("the original", "", "", "full"),
    ("a kernel body", "float v = 1.0f;", "float v = 1.25f;\n", "device"),
    ("the original again", "", "", "cached"),
    ("a shared #define", "THREADS 64", "THREADS 32", "full"),
    ("a struct passed to a kernel", "float scale; float shift;", "float shift; double scale;", "full"),
    ("a template argument", "raise_to<2>", "raise_to<3>", "full"),
    ("a flag", "-O2", "--use_fast_math", "full"),
    ("a local header", "expf(v)", "tanhf(v)", "device"),
    ("host code", "1.5f", "2.5f", "host"),
]


def output_of(library):
    x, y = torch.linspace(-1, 1, 64, device="cuda"), torch.zeros(64, device="cuda")
    assert ctypes.CDLL(library).run(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr())) == 0
    return y.cpu().numpy().tobytes()


def steps_like_the_original(results):
    return [step for step, result in results.items() if result == results["the original"]]


def test_every_edit_under_one_name_gives_what_stock_gives(build, fresh, gpu_present):
    codes, outputs = {}, {}
    for step, old, new, kind in EDITS:
        source, header, flag = (text.replace(old, new) if old else text for text in (SOURCE, HEADER, "-O2"))
        call = {
            "cuda_sources": source,
            "files": {"activation.cuh": header},
            "extra_include_paths": ["."],
            "extra_cuda_cflags": [flag, f"-DSEED={fresh}e-7f"],
            "no_implicit_headers": True,
            "is_python_module": False,
        }
        fast, stock = build("same_name", "", **call), build("same_name", "", stock=True, **call)
        assert fast.kind == kind, step
        assert len(fast.machine_code) == 2
        assert fast.machine_code == stock.machine_code, step
        ours, theirs = (output_of(built.extension) if gpu_present else None for built in (fast, stock))
        assert ours == theirs, step
        codes[step], outputs[step] = fast.machine_code, ours
    assert steps_like_the_original(codes) == ["the original", "the original again", "host code"]
    if gpu_present:
        del outputs["a flag"]  # fast math may round to the same 64 values
        # Going back also shows that `calls` starts at zero again.
        assert steps_like_the_original(outputs) == ["the original", "the original again"]


def build_expert(build, source=EXPERT, **options):
    declaration = "std::vector<torch::Tensor> run(torch::Tensor x);"
    return build("expert", declaration, source, functions=["run"], extra_ldflags=["-lcublas"], **options)


def test_expert_file_has_the_machine_code_that_nvcc_makes_with_all_of_torch(build, no_stock, tmp_path):
    fast = build_expert(build)
    assert fast.kind != "failed", fast.log
    arch = next(iter(fast.machine_code)).split()[0]
    (tmp_path / "cuda.cu").write_text(fast.attempt.transcript.units[1].text)
    nvcc = [toolchain.cuda_home() / "bin" / "nvcc", *flags.system_flags(True), *flags.default_device()]
    subprocess.run(
        [*nvcc, *flags.nvcc_spare_includes(), f"-arch={arch}", "-cubin", "cuda.cu"], cwd=tmp_path, check=True
    )
    whole = machine_code.in_cubin((tmp_path / "cuda.cubin").read_bytes())
    assert len(whole) >= 12
    assert {name.partition(" ")[2]: code for name, code in fast.machine_code.items()} == whole


@pytest.mark.gpu
def test_expert_file_computes_the_same_bits_and_fails_in_the_same_words(build):
    fast, stock = build_expert(build), build_expert(build, stock=True)
    assert fast.attempt.build.note is None
    assert fast.machine_code == stock.machine_code
    x = torch.randn(256, device="cuda")
    ours, theirs = fast.extension.run(x), stock.extension.run(x)
    assert len(ours) == len(theirs) == 12
    for one, other in zip(ours, theirs, strict=True):
        assert one.any()
        assert torch.equal(one, other)
    assert fast.extension.run.__doc__ == stock.extension.run.__doc__
    for arguments in [(), (1,), (x.double(),)]:
        errors = []
        for extension in (fast.extension, stock.extension):
            with pytest.raises((TypeError, RuntimeError)) as caught:
                extension.run(*arguments)
            errors.append(repr(caught.value))
        assert errors[0] == errors[1]
