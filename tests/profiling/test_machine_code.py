"""What is found without counters, in SASS that nvcc made of the planted kernels."""

import re

import pytest

from tests.profiling import planted
from workbench.core.performance import AssemblyLine, Listing, Span
from workbench.core.request import Request, Source
from workbench.parsers.trace import Multiprocessor
from workbench.profiling import kernel_code, launches, occupancy, report

H100 = Multiprocessor((9, 0), 2048, 65536, 233472, 132)


@pytest.fixture(scope="module")
def profiles(engine):
    result = engine.run(planted.request("any", "assembly", device="cpu", arch="sm_90"))
    texts = {planted.CANDIDATE.name: planted.CANDIDATE.text}
    spilled = {kernel.name: kernel.spill_bytes for kernel in result.kernels}
    codes = (
        kernel_code.KernelCode(each, kernel_code.instructions_of(each), texts, None, spilled[each.kernel])
        for each in result.listings
        if each.language == "sass"
    )
    return {code.listing.kernel: report.from_machine_code(code, None) for code in codes}


def of_sass(source, *instructions, launch=None):
    listing = Listing("k", "sass", "sm_90", tuple(AssemblyLine(text, "k.cu", 1) for text in instructions))
    code = kernel_code.KernelCode(listing, kernel_code.instructions_of(listing), {"k.cu": source})
    return [found.cause for found in report.from_machine_code(code, launch).bottlenecks]


def test_faults_are_found_on_their_lines_and_nothing_in_the_mended_kernels(profiles):
    causes = {
        "spill": "spill",
        "local_array": "local_array",
        "float64_literal": "float64",
        "narrow_loads": "narrow_loads",
    }
    for kernel, cause in causes.items():
        (found,) = profiles[kernel].bottlenecks
        assert found.cause == cause and found.line in planted.lines_to_blame(kernel)
    assert not [kernel for kernel in planted.MENDED if profiles[kernel].bottlenecks or profiles[kernel].lines]


@pytest.mark.parametrize(
    ("source", "causes"),
    [
        ("y = x * 0.5;", ["float64"]),
        ("y = x * 1e-3;", ["float64"]),
        ("y = double(x) * 0.5;", []),
        ("y = double_buffer[i] * 0.5;  /* double buffering */", ["float64"]),
        ("y = x *\n  z\n  * 0.5;", ["float64"]),
        ("sum += x;\n*out = 0.5;", []),
        ("sum += x * 0.5f;", []),
        ("y = x * 0.5 * mean;\ndouble mean = 0;", []),
        ("y = x * 0.5 * eps;\nvoid f(double eps);", ["float64"]),
    ],
)
def test_float64_that_the_line_asks_for_is_no_accident(source, causes):
    assert of_sass(source, "F2F.F64.F32 R2, R0", "DMUL R2, R2, 0.5") == causes


@pytest.mark.parametrize(
    ("source", "first", "last"),
    [("y = 1.0 / n;", "I2F.F64", "F2F.F32.F64"), ("half y = x * SCALE;", "F2F.F64.F32", "F2F.F16.F64")],
)
def test_float64_is_an_accident_from_an_integer_and_into_a_half_too(source, first, last):
    assert of_sass(source, f"{first} R2, R0", "DMUL R2, R2, R4", f"{last} R0, R2") == ["float64"]


SINES = """
__global__ void array(const float* x, float* y, int n) {
  float v[64];
  for (int i = 0; i < n; ++i) v[i] = sinf(x[i * n + threadIdx.x]);
  for (int i = 0; i < n; ++i) y[i * n + threadIdx.x] = cosf(v[n - 1 - i]);
}
__global__ void array_of_doubles(const double* x, double* y, int n) {
  double v[64];
  for (int i = 0; i < n; ++i) v[i] = sin(x[i * n + threadIdx.x]);
  for (int i = 0; i < n; ++i) y[i * n + threadIdx.x] = cos(v[n - 1 - i]);
}
__global__ void one_double(double* y) {
  y[threadIdx.x] = sin(y[threadIdx.x]);
}
__global__ void unrolled(float* y) {
  float s, c;
  for (int i = 0; i < 4; ++i) sincosf(y[threadIdx.x + i * 64], &s, &c), y[threadIdx.x + i * 64] = s * tanf(c);
}
"""


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_an_array_is_told_from_the_stack_of_the_sines_on_its_lines(engine, arch):
    call = f'load_inline("sines", "", """{SINES}""", no_implicit_headers=True, is_python_module=False)'
    source = Source("k.py", f"from torch.utils.cpp_extension import load_inline; {call}\nclass ModelNew: pass\n")
    result = engine.run(Request("assembly", source, device="cpu", arch=arch))
    noted = {}
    for listing in (each for each in result.listings if each.language == "sass"):
        code = kernel_code.KernelCode(listing, kernel_code.instructions_of(listing), {"k.py": source.text})
        costs = report.from_machine_code(code, None).lines
        noted[listing.kernel] = {cost.line: re.sub(r"\d+ |s\b", "", cost.note) for cost in costs}
    store, load = "local memory: store", "local memory: load"
    arrays = {"array": {4: store, 5: load}, "array_of_doubles": {9: store, 10: load}}
    assert noted == arrays | {"one_double": {}, "unrolled": {}}


def test_the_stack_of_a_sine_is_no_array():
    assert (of_sass("y = sinf(x);", "STL [R1], R2"), of_sass("a[i] = x;", "STL [R1], R2")) == ([], ["local_array"])
    assert of_sass("y = sinf(x);", "@!P0 BRA 0x40", "STL [R0], R2", "I2F.F64.S64 R2, R2") == []
    assert of_sass('printf("%f", x);', "STL [R0], R2") == []
    assert of_sass("y = tl.sin(x * 2.0)", "I2F.F64.S64 R2, R2", "F2F.F32.F64 R0, R2") == []


def test_loads_are_adjacent_only_behind_one_pointer():
    loads = [f"LDG.E R{8 + i}, desc[UR4][R2.64+0x{4 * i:x}]" for i in range(4)]
    assert of_sass("", *loads) == ["narrow_loads"]
    assert of_sass("", *loads[:2], "IMAD.WIDE R2, R5, 0x4, R2", *loads[2:]) == []


@pytest.mark.parametrize(
    ("blocks", "threads", "registers", "shared_bytes", "limit", "causes"),
    [
        (4096, 256, 32, 0, None, []),
        (4096, 256, 200, 0, "registers", ["occupancy"]),
        (4096, 64, 32, 44000, "shared memory", ["occupancy"]),
        (9999, 32, 32, 0, "block size", []),
        (9999, 1, 32, 0, "block size", ["small_block"]),
        (16, 256, 32, 0, "grid", ["small_grid"]),
    ],
)
def test_a_launch_says_what_limits_its_occupancy(blocks, threads, registers, shared_bytes, limit, causes):
    launch = occupancy.Launch.planned(H100, Span("k", 0, 1, 0, (blocks,), (threads,), registers, shared_bytes))
    assert (launch.limited_by, of_sass("", "EXIT", launch=launch)) == (limit, causes)


def test_the_longest_launch_of_the_users_costliest_kernel_is_chosen():
    times = [
        ("void k<1>(int)", 3, "k.cu"),
        ("gemm", 9, None),
        ("void k<2>(int)", 1, "k.cu"),
        ("void k<2>(int)", 2.5, "k.cu"),
    ]
    spans = [Span(name, start, time, grid=(1,), file=file) for start, (name, time, file) in enumerate(times)]
    chosen = launches.choose(spans, None)
    assert (chosen.span, chosen.skipped, chosen.time_ms) == (spans[3], 2, 3.5)
    assert [launches.choose(spans, name).span for name in ("k<1>", "gemm")] == spans[:2]
    assert launches.choose(spans, "absent") is None


@pytest.mark.recent_triton
def test_without_a_gpu_a_triton_kernel_is_read_and_its_loads_are_on_their_line(engine):
    overrides = {"KERNEL": "'strided_load'", "SIDE": "256"}
    result = engine.run(
        Request("profile", planted.TRITON_CANDIDATE, planted.PROBLEM, device="cpu", overrides=overrides)
    )
    (found,) = result.profile.bottlenecks
    assert (result.status, found.cause) == ("not_checked", "narrow_loads")
    assert [found.line] == planted.lines_to_blame("strided_load", planted.TRITON_CANDIDATE)
