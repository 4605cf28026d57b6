"""The fast build against the stock build: the same machine code and, on a GPU, the same bits.

The edit sequences use no torch header, so that stock takes seconds. The expert file has them all.
"""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest
import torch

from workbench.compiler.base import flags, toolchain
from workbench.compiler.fast import machine_code, symbols

EXPERT = Path(__file__).with_name("expert.cu").read_text()
# With CUDA 13.2, torch's headers bring it into every file.
CUBS_EMPTY_KERNEL = re.compile(r"void cub::\w+::detail::EmptyKernel<void>\(\)")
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


def cubins_of(built, folder):
    """As files. A large unit is compiled in several parts."""
    folder.mkdir()
    for number, (_, cubin) in enumerate(machine_code.cubins(Path(built.extension.__file__))):
        (folder / f"{number}.cubin").write_bytes(cubin)
    return list(folder.iterdir())


def instructions(cubins):
    """Each with the cubin that has it, by its kernel and its address."""
    return {
        (name, address): (code[address : address + 16], cubin)
        for cubin in cubins
        for name, code in machine_code.in_cubin(cubin.read_bytes()).items()
        if not CUBS_EMPTY_KERNEL.fullmatch(name)
        for address in range(0, len(code), 16)
    }


def with_variable_named(instruction, cubin):
    """An instruction that reads a `__device__` variable's address from constant bank 4, with the name for the slot."""
    word = int.from_bytes(instruction, "little")
    bank, offset = word >> 54 & 0x1F, word >> 38 & 0xFFFF
    listing = subprocess.run(["readelf", "-rW", cubin], capture_output=True, text=True, check=True).stdout
    table = listing.partition(".nv.constant4'")[2].partition("\n\n")[0]
    slots = {int(slot, 16): name for slot, name in re.findall(r"(?m)^(\w{16}) .* \w{16} +(\S+)", table)}
    slot = offset - offset % 8
    return (word - (slot << 38), symbols.readable(slots[slot])) if bank == 4 and slot in slots else word


def differences(one, other):
    """Where the kernels in two lists of cubins differ in any bit, but for the slot of one and the same variable.

    CUDA 12.8 and 13.2 give slots to the unused variables that come with torch's headers, such as `thrust::seq`.
    """
    ours, theirs = instructions(one), instructions(other)
    assert ours.keys() == theirs.keys()
    unequal = [place for place in ours if ours[place][0] != theirs[place][0]]
    return [place for place in unequal if with_variable_named(*ours[place]) != with_variable_named(*theirs[place])]


@pytest.mark.slow
def test_a_variable_in_another_slot_is_no_difference_but_another_variable_is(tmp_path):
    def cubin(name, variables, read):
        source = f"__device__ int {variables};\n__global__ void copy(int* y) {{ *y = {read}; }}\n"
        (tmp_path / f"{name}.cu").write_text(source)
        nvcc = [toolchain.toolkit().nvcc, *flags.default_device(), "-arch=sm_90", "-cubin", f"{name}.cu"]
        subprocess.run(nvcc, cwd=tmp_path, check=True)
        return tmp_path / f"{name}.cubin"

    first, moved, other = cubin("first", "a, c", "c"), cubin("moved", "a, b, c", "c"), cubin("other", "a, b, c", "b")
    assert machine_code.in_cubin(first.read_bytes()) != machine_code.in_cubin(moved.read_bytes())
    assert (len(differences([first], [moved])), len(differences([moved], [other]))) == (0, 1)


def test_expert_file_has_the_machine_code_that_nvcc_makes_with_all_of_torch(build, no_stock, tmp_path):
    fast = build_expert(build)
    assert fast.kind != "failed", fast.log
    arch = next(iter(fast.machine_code)).split()[0]
    (tmp_path / "cuda.cu").write_text(fast.attempt.transcript.units[1].text)
    nvcc = [toolchain.cuda_home() / "bin" / "nvcc", *flags.system_flags(True), *flags.default_device()]
    subprocess.run(
        [*nvcc, *flags.nvcc_spare_includes(), f"-arch={arch}", "-cubin", "cuda.cu"], cwd=tmp_path, check=True
    )
    assert len(fast.machine_code) >= 12
    assert not differences(cubins_of(fast, tmp_path / "fast"), [tmp_path / "cuda.cubin"])


@pytest.mark.gpu
def test_expert_file_computes_the_same_bits_and_fails_in_the_same_words(build, tmp_path):
    fast, stock = build_expert(build), build_expert(build, stock=True)
    assert fast.attempt.build.note is None
    assert not differences(cubins_of(fast, tmp_path / "fast"), cubins_of(stock, tmp_path / "stock"))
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
