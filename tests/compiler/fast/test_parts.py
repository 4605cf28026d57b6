"""A large device unit is compiled in parts, which must stand in for the whole or give way to it."""

import ctypes
import re
from pathlib import Path

import pytest
import torch

from workbench.compiler import line_tables
from workbench.compiler.base.recipe import File, read_call
from workbench.compiler.fast import error_triage, independence
from workbench.compiler.fast.device import DeviceCompiler
from workbench.compiler.split import kernel_groups
from workbench.compiler.split.flatten import FlatSource
from workbench.compiler.split.halves import Split
from workbench.core.protocol import BUILD_CORES_VARIABLE

BARE = {"no_implicit_headers": True, "is_python_module": False}
SOURCE = """
static __device__ float twice(float v) { return 2 * v; }
template <int N> __global__ void scale(float* y) {
  extern __shared__ float row[];
  row[threadIdx.x] = y[threadIdx.x];
  __syncthreads();
  y[threadIdx.x] = row[31 - threadIdx.x] * N + SEED;
}
__global__ void finish(float* y) { y[threadIdx.x] = twice(y[threadIdx.x]) + 1; }
extern "C" int run(float* y, cudaStream_t stream) {
  int blocks = 0;
  cudaFuncSetAttribute(scale<3>, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
  cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, scale<3>, 32, 60000);
  scale<2><<<1, 32, 128, stream>>>(y);
  scale<3><<<1, 32, 60000, stream>>>(y);
  finish<<<1, 32, 0, stream>>>(y);
  return blocks ? cudaGetLastError() : -1;
}
"""
# Stands in for the CUDA runtime, and notes the module in which each launched kernel was registered.
RECORDER = r"""
#include <cuda_runtime.h>
#include <cstring>
#include <map>
#include <string>
static std::map<const void*, std::string>& known() { static std::map<const void*, std::string> names; return names; }
static std::string heard;
#define OURS extern "C" __attribute__((visibility("hidden")))
OURS void* __cudaRegisterFatBinary(char** wrapper) { return wrapper[1]; }
OURS void __cudaRegisterFatBinaryEnd(void*) {}
OURS void __cudaUnregisterFatBinary(void*) {}
OURS void __cudaRegisterFunction(long* fatbin, const void* host, const char*, const char* name) {
  known()[host] = name + std::string(memmem(fatbin, fatbin[1], name, strlen(name)) ? " " : " elsewhere ");
}
OURS unsigned __cudaPushCallConfiguration() { return 0; }
OURS int __cudaPopCallConfiguration() { return 0; }
OURS cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void**, size_t, cudaStream_t) {
  heard += known()[kernel];
  return cudaSuccess;
}
extern "C" const char* recorded() { return heard.c_str(); }
"""


@pytest.fixture
def in_parts(build, fresh, monkeypatch):
    monkeypatch.setattr(kernel_groups, "_FEWEST_TOKENS", 0)

    def run(source, cpp="", cores=4, seed=fresh, **options):
        monkeypatch.setenv(BUILD_CORES_VARIABLE, str(cores))
        return build("parts", cpp, source.replace("SEED", str(seed)), **BARE, **options)

    return run


def modules(built):
    return Path(built.extension).read_bytes().count(bytes.fromhex("50ed55ba"))


def test_parts_have_the_code_of_the_whole_and_only_the_edited_one_is_compiled_again(in_parts, monkeypatch):
    first = in_parts(SOURCE, RECORDER)
    assert modules(first) == 3
    assert "warning" not in first.log
    assert first.log.count("Compiling entry function") == 3
    library = ctypes.CDLL(first.extension)
    library.run(None, None)
    library.recorded.restype = ctypes.c_char_p
    assert library.recorded() == b"_Z5scaleILi2EEvPf _Z5scaleILi3EEvPf _Z6finishPf "

    stored, store = [], DeviceCompiler.store
    monkeypatch.setattr(DeviceCompiler, "store", lambda *given: stored.append(given[1].text) or store(*given))
    edited = SOURCE.replace("+ 1;", "+ SEED;")
    second = in_parts(edited, RECORDER)
    assert (second.kind, modules(second)) == ("device", 3)
    assert sum("void finish" in text and "void scale" not in text for text in stored) == 1
    assert not any("void scale" in text and "void finish" not in text for text in stored)
    assert second.machine_code == in_parts(edited, stock=True).machine_code != first.machine_code


def test_every_part_can_be_extracted_with_its_line_tables(in_parts, fresh, monkeypatch, tmp_path):
    monkeypatch.setenv(BUILD_CORES_VARIABLE, "4")
    recipe = read_call("load_inline", ("lines", "", SOURCE.replace("SEED", str(fresh))), BARE, tmp_path)
    listings = line_tables.device_code(recipe, "9.0", "ptx", lambda event: None)
    assert [listing.count(b".entry") for listing in listings] == [1, 1, 1]


def test_kernels_that_share_a_variable_stay_in_one_module(in_parts, no_stock):
    counts = "__device__ int count() { static int calls; return ++calls; }\n"
    assert modules(in_parts(counts + SOURCE.replace("* N", "* N * count()"))) == 1


def test_kernels_that_share_shared_memory_are_one_part_from_the_second_build_on(in_parts, no_stock, fresh):
    swap = "__device__ float swap(float v) { __shared__ float s[32]; s[threadIdx.x] = v; return s[(int)v]; }\n"
    source = swap + SOURCE.replace("* N", "* swap(N)").replace("finish", f"finish{fresh}")
    assert modules(in_parts(source, seed=1)) == 1
    in_two = in_parts(source, seed=2)
    assert modules(in_two) == 2
    assert in_two.machine_code == in_parts(source + "struct Other {};", seed=2, cores=1).machine_code


def test_an_error_in_one_instance_is_reported_once(in_parts, no_stock):
    built = in_parts(SOURCE.replace("  __syncthreads();", '  static_assert(N != 3, "not three");'))
    assert built.kind == "failed"
    assert len(re.findall(r'cuda\.cu\(6\): error: .*"not three"', built.log)) == 1


@pytest.mark.gpu
def test_parts_are_launched_configured_and_captured_like_the_whole(in_parts, fresh):
    built = in_parts(SOURCE + f"__global__ void other(int* y) {{ *y = {fresh}; }}", seed=5, cores=5)
    assert modules(built) == 4
    library, y = ctypes.CDLL(built.extension), torch.arange(32.0, device="cuda")

    def run():
        return library.run(ctypes.c_void_p(y.data_ptr()), ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))

    def expected(x):
        return ((x * 2 + 5) * 3 + 5) * 2 + 1

    # The modules are first loaded during the capture.
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        assert run() == 0
    graph.replay()
    assert run() == 0
    assert torch.equal(y.cpu(), expected(expected(torch.arange(32.0))))


def dealt(text, instances, most, ties=()):
    """The kernels that each part defines, with its instances."""
    flat = FlatSource(File("cuda.cu", text), lambda name, beside: None)
    parts = kernel_groups.deal(Split(flat).functions_on_device(""), instances, most, ties)
    return ["".join(re.findall(r"void (\w)", flat.edited(part.removals)) + part.instances) for part in parts]


PLAIN = "__global__ void p() {} __global__ void q() {}"
TEMPLATES = "template <int> __global__ void t() {} template <int> __global__ void u() {}"


@pytest.mark.parametrize(
    ("text", "most", "expected"),
    [
        (PLAIN + TEMPLATES, 4, ["pu", "q", "t13", "t2"]),
        (PLAIN + TEMPLATES, 9, ["pu", "q", "t1", "t2", "t3"]),
        (PLAIN + TEMPLATES, 2, ["ptu123", "q"]),
        (PLAIN + TEMPLATES + "template __global__ void t<1>();", 9, ["pu", "q", "tt123"]),
        (PLAIN + TEMPLATES + "template <> __global__ void t<1>() {}", 9, ["pu", "q", "tt123"]),
        (PLAIN + TEMPLATES + "__device__ auto address() { return p; }", 9, []),
        (PLAIN + TEMPLATES + "\n#define P p\n__global__ void r(void** y) { *y = (void*)P; }", 9, []),
    ],
)
def test_each_kernel_and_instance_goes_to_one_part(text, most, expected):
    assert dealt(text, {"t": ["1", "2", "3"]}, most) == expected


def test_tied_kernels_go_to_one_part():
    assert dealt(PLAIN + TEMPLATES, {"t": ["1", "2", "3"]}, 9, [{"q", "1"}, {"1", "3"}]) == ["pu", "t2", "qt31"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (".global .align 1 .b8 _Z6unused[1];", ".global .align 1 .b8 _Z6unused[1];", True),
        (".const .align 4 .b8 table[8];\nld.const.f32 %f1, [table];", "", False),
        (".global .align 1 .b8 $str[2] = {65};\nmov.u64 %rd1, $str;", "", False),
        (".func _Z1fv()", "", False),
        ("\t.shared .align 4 .b8 _ZZ1fvE1s[8];", "\t.shared .align 4 .b8 _ZZ1gvE1s[8];", True),
        ("\t.shared .align 4 .b8 _ZZ1fvE1s[8];", ".shared .align 4 .b8 _ZZ1fvE1s[8];", False),
        (".extern .shared .align 16 .b8 s[];", ".extern .shared .align 16 .b8 s[];", True),
        (".extern .shared .align 16 .b8 s[];", ".extern .shared .align 1024 .b8 s[];", False),
    ],
)
def test_parts_are_independent_only_if_they_use_nothing_of_their_module(first, second, expected):
    needs = [independence.needs_of([ptx]) for ptx in (first, second)]
    assert independence.are_independent(needs, [["a"], ["b"]]) == expected
    assert not independence.are_independent(needs, [["a"], ["a"]])


def test_a_warning_that_several_parts_give_is_shown_once():
    warning = 'cuda.cu(3): warning #177-D: variable "i" was declared but never referenced\n  int i;\n  in k<@>\n\n'
    logs = [f"{warning.replace('@', part)}ptxas info    : {part}\n" for part in "12"] + [""]
    assert error_triage.joined_logs(logs, {"k"}) == logs[0] + "ptxas info    : 2\n"


def test_a_declaration_is_unused_only_if_no_part_uses_it():
    a, b = (f'cuda.cu(1): warning #177-D: variable "{name}" was declared but never referenced\n' for name in "ab")
    assert error_triage.joined_logs([a + b, b], {"a", "b"}) == b


@pytest.mark.parametrize(
    ("instances", "statements", "expected"),
    [("123", 1, False), ("1234", 1, True), ("1", 2000, True), ("", 2000, False)],
)
def test_a_small_unit_is_left_to_one_compiler(instances, statements, expected):
    text = f"__device__ void helper() {{ {';' * statements} }}" + PLAIN + TEMPLATES
    functions = Split(FlatSource(File("cuda.cu", text), lambda name, beside: None)).functions_on_device("")
    assert kernel_groups.is_large(functions, {"t": list(instances)}) == expected
