"""The split build: what it compiles again, what it refuses, and what it hands over to the stock build."""

import ctypes
import re

import pytest
import torch

DECLARATION = "int launch(torch::Tensor x);"
SOURCE = """#include <torch/extension.h>
__global__ void fill(float* y, int n) {
  y[threadIdx.x] = n + 1.0f;
}
int launch(torch::Tensor x) {
  if (x.is_cuda()) fill<<<1, 32>>>(x.data_ptr<float>(), 3);
  return 5;
}
"""
BARE = {"no_implicit_headers": True, "is_python_module": False}


def build_cuda(build, source, declaration=DECLARATION, **options):
    return build("fill", declaration, source, functions=["launch"], **options)


def test_only_the_half_that_changed_is_compiled(build, no_stock, fresh):
    source = SOURCE.replace("1.0f", f"{fresh}.0f").replace("return 5", f"return {fresh}")
    first = build_cuda(build, source, extra_cuda_cflags=[""])
    assert first.kind == "full"
    assert "Used" in first.log and "registers" in first.log
    kernel_edit = build_cuda(build, source.replace("  y[", "  // more\n\n  n *= 2;\n  y["))
    assert kernel_edit.kind == "device"
    assert kernel_edit.machine_code != first.machine_code
    host_edit = build_cuda(build, source.replace(f"return {fresh}", f"return -{fresh}"))
    assert host_edit.kind == "host"
    assert (first.extension.launch(torch.ones(1)), host_edit.extension.launch(torch.ones(1))) == (fresh, -fresh)


def test_host_code_that_reads_its_line_number_follows_a_kernel_that_grows(build, no_stock):
    source = '__global__ void k() {\n}\nextern "C" int line() { return __LINE__; }'
    texts = (source, source.replace("{\n}", "{\n\n}"))
    assert [ctypes.CDLL(build("lines", "", text, **BARE).extension).line() for text in texts] == [3, 4]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n + 1.0f", "idx + 1.0f", r'cuda\.cu\(6\): error: identifier "idx" is undefined'),
        ("n + 1.0f;", "n + 1.0f", r'cuda\.cu\(7\): error: expected a ";"'),
        ("1.0f;\n}", "1.0f;\n", r"cuda\.cu:5:39: error: this '\{' is never closed"),
        ("  y[", "  __shared__ float big[1 << 20]; big[n] = 1; n = big[threadIdx.x];\n  y[", "too much shared data"),
        ("<float>(), 3)", "<float>(), three)", r"cuda\.cu:9:57: error: 'three' was not declared"),
        ("<<<1, 32>>>", "<<<1, thirty>>>", r"cuda\.cu:9:30: error: 'thirty' was not declared"),
        # Stock has no such function without ATen/cuda/CUDAContext.h, so no precompiled header may supply it.
        ("return 5", "at::cuda::getCurrentCUDAStream(); return 5", r"cuda\.cu:10:13: error: 'getCurrentCUDAStream'"),
        ("int launch(", "int lunch(", "undefined symbol: _Z6launch"),
    ],
)
def test_a_genuine_error_is_placed_without_the_stock_build(build, no_stock, old, new, message):
    built = build_cuda(build, SOURCE.replace(old, new))
    assert built.kind == "failed"
    assert re.search(message, built.log), built.log


def test_cpp_sources_do_not_see_the_headers_of_cuda_sources(build, no_stock):
    built = build_cuda(build, SOURCE, DECLARATION + "\ncudaStream_t stream;")
    assert "main.cpp:3:1: error: 'cudaStream_t' does not name a type" in built.log


def test_cuda_sources_do_not_see_the_include_path_of_cpp_sources(build, no_stock, tmp_path):
    (tmp_path / "mine.h").write_text("")
    built = build("paths", "", '#include "mine.h"', extra_cflags=[f"-I{tmp_path}"], **BARE)
    assert "mine.h: No such file" in built.log


def test_headers_are_found_where_the_environment_tells_torch_to_look(build, no_stock, tmp_path, monkeypatch):
    (tmp_path / "include").mkdir()
    (tmp_path / "include" / "cudnn_mine.h").write_text("")
    monkeypatch.setenv("CUDNN_HOME", str(tmp_path))
    assert build("cudnn", "", "#include <cudnn_mine.h>", **BARE).kind != "failed"


def test_a_macro_that_only_kernels_use_is_a_kernel_edit(build, no_stock, fresh):
    source = f"#define STEP 1\n__global__ void k(int* y) {{ *y = STEP + {fresh}; }}\nvoid f() {{ k<<<1, 1>>>(0); }}"
    first, second = (build("step", "", text, **BARE) for text in (source, source.replace("STEP 1", "STEP 2")))
    assert second.kind == "device"
    assert second.machine_code != first.machine_code


def test_cudas_host_math_does_not_depend_on_the_macros_of_pythons_header(build, no_stock):
    source = 'extern "C" int half_turn() { return sinpi(0.5); }'
    built = build("math", "", source, extra_cuda_cflags=["-D__STDC_WANT_IEC_60559_FUNCS_EXT__"], **BARE)
    assert ctypes.CDLL(built.extension).half_turn() == 1


def test_a_mistake_in_a_condition_is_the_users_own(build, no_stock):
    assert "cuda.cu:2:" in build("condition", "", "int a;\n#if WIDTH >\n#endif", **BARE).log


def test_a_switch_of_the_users_own_picks_its_branch_in_both_halves(build, no_stock):
    source = """#include <cfloat>
    #define WIDE @
    #if WIDE && defined(__CUDA_ARCH__)
    __global__ void wide() {}
    #elif WIDE
    __global__ void wide() {}
    extern "C" int width() { return 8; }
    #else
    __global__ void narrow() {}
    extern "C" int width() { return 4; }
    #endif"""
    built = [build("switch", "", source.replace("@", value), **BARE) for value in "01"]
    assert [ctypes.CDLL(one.extension).width() for one in built] == [4, 8]
    assert [[name.split()[1] for name in one.machine_code] for one in built] == [["narrow()"], ["wide()"]]


def test_macros_of_flags_mean_what_they_do_in_the_whole_file(build, no_stock):
    source = """#undef WIDE
    #include <cfloat>
    #define FOUR 4
    constexpr int width(double) { return 0; }
    #define ON 1
    #if defined(WIDE) || !MODE
    constexpr int NAME(int) { return 8; }
    #else
    constexpr int NAME(int) { return NARROW; }
    #endif
    __global__ void k(int* y) { *y = NAME(1); }
    extern "C" int f() { return width(1); }"""
    flags = ["-DWIDE", "-DNAME=width", "-DNARROW=FOUR", "-DMODE=ON"]
    assert ctypes.CDLL(build("removed", "", source, extra_cuda_cflags=flags, **BARE).extension).f() == 4


@pytest.mark.parametrize("value", ["__constant__", "HIDDEN"])
def test_a_flag_that_hides_where_a_thing_lives_is_not_split(value):
    from workbench.compiler.base.errors import Unsplittable
    from workbench.compiler.base.recipe import File
    from workbench.compiler.fast.preprocessing import StockPreprocessor
    from workbench.compiler.split.flatten import FlatSource

    flat = FlatSource(File("cuda.cu", "#define HIDDEN __constant__\nPLACE int table[4];"), lambda name, beside: None)
    with pytest.raises(Unsplittable, match="holds '__constant__'"):
        StockPreprocessor(None, flat, [f"PLACE={value}"]).prepare()


@pytest.mark.slow
def test_generated_programs_have_the_values_of_a_whole_file_build(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath / "benchmarks")
    import split_agreement
    import split_programs

    seeds = list(range(len(split_programs.FEATURES)))
    assert split_agreement.compare(seeds, with_torch=False) == dict.fromkeys(seeds, "same")


def test_each_file_has_its_own_instances_of_a_kernel_template(build, no_stock):
    text = 'template <int N> __global__ void k(int* y) { *y = @; }\nextern "C" void* get@() { return (void*)k<1>; }'
    files = {f"{number}.cu": text.replace("@", number) for number in "12"}
    library = ctypes.CDLL(build("two", list(files), function="load", files=files, is_python_module=False).extension)
    assert library.get1() != library.get2()


def test_device_code_must_be_valid_in_the_host_pass_too(build, no_stock):
    source = (
        "#ifdef __CUDA_ARCH__\n__device__ int one() { return 1; }\n#endif\n__global__ void k(int* y) { *y = one(); }"
    )
    assert 'cuda.cu(4): error: identifier "one" is undefined' in build("pass", "", source, **BARE).log


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("fill<<<1, 32>>>(", "fill(", "called without <<<"),
        ("__global__ void fill", "void fill", "not a kernel"),
        ("return 5;", "auto f = [] __device__() {}; return 5;", "__device__ lambda"),
        ("return 5;", "thrust::sort(&x, &x); return 5;", "thrust::sort"),
        ("__global__", "__managed__ int shared;\n__global__", "__managed__"),
        ("#include", "#define size 4\n#include", "macro size is defined before"),
        # Valid, but only with torch's headers, so the device half's error is not the user's.
        ("n + 1.0f", "n + int(c10::ScalarType::Float)", "without torch's headers"),
        ("n + 1.0f", "n + TORCH_VERSION_MAJOR", "TORCH_VERSION_MAJOR"),
        # Invalid, but only nvcc would say so.
        (
            "int launch(torch::Tensor x) {",
            "__device__ int d() { return 1; }\nint launch(torch::Tensor x) { d();",
            "device",
        ),
    ],
)
def test_what_cannot_be_vouched_for_goes_to_the_stock_build_with_a_reason(build, no_stock, old, new, why):
    with pytest.raises(no_stock, match=re.escape(why)):
        build_cuda(build, SOURCE.replace(old, new))


def test_a_handed_over_file_builds_and_keeps_its_note_in_the_cache(build, fresh):
    source = f"__managed__ int shared = {fresh};\n__global__ void k() {{ ++shared; }}"
    first, second = (build("managed", "", source, **BARE) for _ in range(2))
    assert (first.kind, second.kind) == ("stock", "cached")
    assert "__managed__" in first.attempt.build.note
    assert second.attempt.build.note == first.attempt.build.note


def test_files_of_load_are_split_with_their_headers_and_own_module(build, no_stock):
    files = {
        "src/bind.cpp": "#include <torch/extension.h>\nint launch(torch::Tensor x);\n"
        'PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.doc() = "mine"; m.def("go", &launch, "starts it"); }',
        "src/host.cu": '#include "kernel.cuh"\n#include "kernel.cuh"\n' + SOURCE[SOURCE.index("int launch") :],
        "src/kernel.cuh": "#pragma once\n" + SOURCE[: SOURCE.index("int launch")],
    }
    call = {"function": "load", "name": "files", "sources": ["src/bind.cpp", "src/host.cu"]}
    built = build(files=files, **call)
    assert (built.extension.go(torch.ones(1)), built.extension.__doc__) == (5, "mine")
    broken = build(files=files | {"src/kernel.cuh": files["src/kernel.cuh"].replace("n + 1", "m + 1")}, **call)
    assert 'src/kernel.cuh(4): error: identifier "m" is undefined' in broken.log


RECORDER = r"""
#include <cuda_runtime.h>
#include <map>
#include <string>
static std::map<const void*, std::string>& known() { static std::map<const void*, std::string> names; return names; }
static std::string heard;
#define OURS extern "C" __attribute__((visibility("hidden")))
OURS void __cudaRegisterFunction(void**, const void* host, const char*, const char* name) { known()[host] = name; }
OURS void __cudaRegisterVar(void**, const void*, const char*, const char* name, int, size_t size, int constant) {
  known()[name] = name + (" " + std::to_string(size)) + (constant ? " constant;" : " global;");
}
OURS cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** args, size_t shared, cudaStream_t) {
  heard += known()[kernel];
  for (long value : {long(grid.y), long(block.x), long(shared), long(*(short*)args[0]), *(long*)args[1]})
    heard += " " + std::to_string(value);
  heard += ";";
  return cudaSuccess;
}
static dim3 grid_set, block_set;
static size_t shared_set;
OURS unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void*) {
  grid_set = grid, block_set = block, shared_set = shared;
  return 0;
}
OURS cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void*) {
  *grid = grid_set, *block = block_set, *shared = shared_set;
  return cudaSuccess;
}
extern "C" const char* recorded() {
  for (auto& [host, name] : known()) if (name.back() == ';') heard += name;
  return heard.c_str();
}
"""


def test_launches_reach_the_runtime_with_their_kernel_configuration_and_arguments(build, no_stock):
    """The C++ source stands in for the CUDA runtime, so this needs no GPU."""
    source = """
    __constant__ float table[3];
    static __global__ void plain(short a, long) { }
    template <class... T> __global__ void pack(T... values) { }
    #define GO(k) k<<<dim3(1, 2), 3, 4>>>(5, 6)
    extern "C" void* run() { GO(plain); pack<<<1, 256 >> 1>>>(short(7), 8L); return table; }
    """
    library = ctypes.CDLL(build("launches", RECORDER, source, **BARE).extension)
    library.run()
    library.recorded.restype = ctypes.c_char_p
    assert library.recorded() == b"_Z5plainsl 2 3 4 5 6;_Z4packIJslEEvDpT_ 1 128 0 7 8;table 12 constant;"


def test_the_driver_library_links_and_loads_with_or_without_a_driver(build, no_stock, gpu_present):
    source = '#include <cuda.h>\nextern "C" int start() { return cuInit(0); }'
    library = build("driver", "", source, extra_ldflags=["-lcuda"], **BARE).extension
    assert (ctypes.CDLL(library).start() == 0) == gpu_present
