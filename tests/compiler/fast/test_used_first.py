"""A check may start without the kernels that earlier checks did not use, and must end as if it had had them all."""

import ctypes
import os
import re
import subprocess
import warnings

import pytest

from workbench.compiler.base import toolchain
from workbench.compiler.base.recipe import File, read_call
from workbench.compiler.fast import usage
from workbench.compiler.split import kernel_groups
from workbench.compiler.split.flatten import FlatSource
from workbench.compiler.split.halves import Split
from workbench.core.protocol import BUILD_CORES_VARIABLE, LEFT_OUT_EXIT_CODE

SOURCE = """
template <int N> __global__ void scale(float* y) { BODY y[threadIdx.x] *= N + SEED; }
__global__ void finish(float* y) { y[threadIdx.x] += 1; }
extern "C" int run(int way) {
  cudaFuncAttributes attributes;
  cudaLaunchConfig_t config{};
  cudaKernelNodeParams node{};
  node.func = (void*)scale<3>;
  int blocks, error = cudaFuncSetAttribute(scale<3>, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000);
  scale<2><<<1, 32>>>(nullptr);
  if (way == 1) scale<3><<<1, 32>>>(nullptr);
  if (way == 2) finish<<<1, 32>>>(nullptr);
  if (way == 3) cudaLaunchKernelEx(&config, scale<3>, nullptr);
  if (way == 4) cudaFuncGetAttributes(&attributes, scale<3>);
  if (way == 5) cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, scale<3>, 32, 0);
  if (way == 6) cudaGraphAddKernelNode(nullptr, nullptr, nullptr, 0, &node);
  if (way == 7) cudaFuncSetAttribute(scale<3>, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
  return error;
}
"""
# Stands in for the CUDA runtime.
RUNTIME = """
#define OURS extern "C" __attribute__((visibility("hidden"))) int
OURS __cudaPushCallConfiguration() { return 0; }
OURS __cudaPopCallConfiguration() { return 0; }
OURS cudaLaunchKernel() { return 0; }
OURS cudaFuncSetAttribute() { return 0; }
"""


@pytest.fixture
def check(build, fresh, no_stock, monkeypatch):
    """Builds an edit of the kernel as a check does, after a check that launched only scale<2>."""
    monkeypatch.setattr(kernel_groups, "_FEWEST_TOKENS", 0)
    monkeypatch.setenv(BUILD_CORES_VARIABLE, "4")
    purpose = str(fresh)

    def edit(body, seed=fresh, **options):
        source = SOURCE.replace("BODY", body).replace("SEED", str(seed))
        bare = {"no_implicit_headers": True, "is_python_module": False, "purpose": purpose}
        return build("used", RUNTIME, source, **bare | options)

    first = edit("", seed=0)
    assert len(first.machine_code) == 3
    ctypes.CDLL(first.extension).run(0)
    first.builder.remember_usage(purpose)
    return edit


def names(built):
    return {re.sub(r"^\S+ (void )?|\(.*", "", name) for name in built.machine_code}


def exit_code_of(built, way):
    run = ctypes.CDLL(built.extension).run
    with warnings.catch_warnings(action="ignore"):  # of forking beside threads
        child = os.fork()
    if not child:
        os._exit(run(way))
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_an_edit_loads_only_what_was_used_and_ends_with_the_whole_library(check):
    early = check("")
    assert (early.kind, names(early)) == ("device", {"scale<2>"})
    assert ctypes.CDLL(early.extension).run(0) == 0

    assert [exit_code_of(early, way) for way in range(8)] == [0, *[LEFT_OUT_EXIT_CODE] * 7]

    asked = []
    assert early.builder.complete(
        lambda module, kernel, size: not asked.append((kernel.encode() in module, kernel, size))
    )
    assert asked == [(True, "_Z5scaleILi3EEvPf", 60000)]
    assert early.log.count("Compiling entry function") == 3
    whole = check("", purpose=None)
    assert (whole.kind, names(whole)) == ("cached", {"scale<2>", "scale<3>", "finish"})
    assert early.machine_code.items() < whole.machine_code.items()


def test_an_error_that_only_ptxas_finds_in_an_unused_instance_keeps_a_pass_from_standing(check):
    body = "__shared__ float row[N == 3 ? 99999 : 32]; row[threadIdx.x] = *y; __syncthreads(); *y = row[(int)y[1]];"
    early = check(body)
    assert names(early) == {"scale<2>"}
    assert not early.builder.complete(lambda *asked: True)
    again = check(body, purpose=None)
    assert again.kind == "failed"
    assert "too much shared data" in again.log


def test_shared_memory_that_an_unused_instance_cannot_have_keeps_a_pass_from_standing(check):
    early = check("")
    ctypes.CDLL(early.extension).run(0)
    assert not early.builder.complete(lambda *asked: False)
    assert len(names(check(""))) == 3


def test_an_unused_instance_that_needs_one_module_keeps_a_pass_from_standing(check):
    early = check("if constexpr (N == 3) { static float calls; *y = ++calls; }")
    assert names(early) == {"scale<2>"}
    assert early.builder.is_partial
    assert not early.builder.complete(lambda *asked: True)


def test_a_check_that_starts_again_notes_its_kernels_even_if_they_need_one_module(check):
    again = check("if constexpr (N == 3) { static float calls; *y = ++calls; }", builds_all=True)
    assert not again.builder.is_partial
    ctypes.CDLL(again.extension).run(1)
    again.builder.remember_usage(again.builder.purpose)
    assert names(check("")) == {"scale<2>", "scale<3>"}


def test_every_function_of_the_runtime_that_takes_a_kernel_is_watched_or_prevents_leaving_out():
    header = re.sub(r"/\*.*?\*/", "", (toolchain.cuda_include() / "cuda_runtime_api.h").read_text(), flags=re.DOTALL)
    kernel = r"const void ?\* ?(?:func|entryFuncAddr|symbolPtr)\b|struct cuda(?:Kernel|Graph)NodeParams"
    taking = set(re.findall(rf"\b(cuda\w+)\([^)]*(?:{kernel})", header))
    assert {"cudaLaunchKernel", "cudaGetFuncBySymbol", "cudaGraphAddKernelNode"} < taking
    unnoticed = {name for name in taking if name not in usage.watched_functions() and not usage.is_unwatched(name)}
    assert unnoticed <= {"cudaGraphKernelNodeGetParams", "cudaGraphNodeGetParams"}  # which only give one


@pytest.mark.parametrize(
    ("call", "options", "expected"),
    [
        ("cudaLaunchKernel", {"extra_ldflags": ["-lcuda -L/opt"]}, True),
        ("cudaGetKernel", {}, False),
        ("cudaLaunchKernel", {"extra_ldflags": ["-lmine"]}, False),
        ("cudaLaunchKernel", {"build_directory": "."}, False),
    ],
)
def test_nothing_is_left_out_where_a_use_could_go_unseen(tmp_path, call, options, expected):
    (tmp_path / "host.s").write_text(f".quad {call}\n")
    subprocess.run([toolchain.cxx(), "-c", "host.s"], cwd=tmp_path, check=True)
    recipe = read_call("load_inline", ("name", ""), options, tmp_path)
    assert usage.can_be_watched(recipe, [tmp_path / "host.o"]) == expected


TEXT = "__global__ void p() {} template <int> __global__ void t() {} template <int> __global__ void u() {}"


@pytest.mark.parametrize(
    ("text", "used", "expected"),
    [
        (TEXT, "2", (["tu2"], ["p", "t1", "t3"])),
        (TEXT, "p", (["pu"], ["t1", "t2", "t3"])),
        (TEXT, "p123", (["pu", "t1", "t2", "t3"], [])),
        (TEXT + "template <> __global__ void t<1>() {}", "2", (["tut123"], ["p"])),
        (TEXT + "__device__ auto address() { return p; }", "2", ([], [])),
    ],
)
def test_each_kernel_is_dealt_to_the_first_parts_or_to_the_later_ones(text, used, expected):
    flat = FlatSource(File("cuda.cu", text), lambda name, beside: None)
    groups = kernel_groups.deal_used_first(Split(flat).functions_on_device(""), {"t": list("123")}, set(used), 9)
    assert expected == tuple(
        ["".join(re.findall(r"void (\w)", flat.edited(part.removals)) + part.instances) for part in parts]
        for parts in groups
    )
