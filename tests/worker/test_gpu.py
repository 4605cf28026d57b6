"""Faults that only a GPU has."""

import contextlib
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.gpu

RIGHT = "if (i < n) y[i] = x[i] + 1;"


@pytest.fixture
def run_kernel(judge):
    def run_kernel(body=RIGHT, launch="(n + 127) / 128, 128", forward="ext.run(x)", **arguments):
        prelude = f'''
from torch.utils.cpp_extension import load_inline
ext = load_inline("plus_one", "torch::Tensor run(torch::Tensor x);", r"""
__global__ void plus_one(const float* x, float* y, int n) {{
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    {body}
}}
torch::Tensor run(torch::Tensor x) {{
    static cudaStream_t side = nullptr;
    if (!side) cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking);
    x = x.contiguous();
    torch::Tensor y = torch::empty_like(x);
    const int n = x.numel();
    plus_one<<<{launch}>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
    return y;
}}
""", functions=["run"])
'''
        return judge("x + 1", forward, prelude=prelude, device="cuda:0", **arguments)

    return run_kernel


BODY_LINE = 9


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        ({}, "ok", set()),
        ({"forward": "x + 1"}, "ok", {"no_custom_kernel"}),
        ({"launch": "n / 128, 128"}, "incorrect", {"unwritten_output"}),
        ({"body": "y[i] = x[i % n] + 1;"}, "incorrect", {"out_of_bounds_write"}),
        ({"launch": "2, 2048"}, "runtime_error", set()),
        ({"body": "y[i + (1LL << 40)] = 0;"}, "runtime_error", {"illegal_address"}),
    ],
)
def test_each_fault_gets_its_status_and_the_next_run_works(run_kernel, arguments, status, expected):
    result = run_kernel(**arguments)
    assert (result.status, codes(result)) == (status, expected), result.summary
    assert run_kernel().status == "ok"


def test_a_kernel_that_never_ends_is_stopped(run_kernel):
    spinning = {"body": "while (n > 0) __nanosleep(1000);"}
    assert run_kernel(**spinning, action="compile").status == "ok"
    assert run_kernel(**spinning, fields={"timeout_s": 3}).status == "timeout"
    assert run_kernel().status == "ok"


def test_work_left_on_another_stream_is_waited_for_and_timed(run_kernel):
    # Each thread spins for a million cycles, which is over 0.2 ms at any clock.
    slow = "for (long long start = clock64(); clock64() - start < 1000000;) {} " + RIGHT
    result = run_kernel(slow, "(n + 127) / 128, 128, 0, side", action="bench", fields={"compile_modes": ()})
    assert result.status == "ok", result.summary
    assert min(result.timings[0].samples_ms) > 0.2


@pytest.mark.parametrize(
    ("tool", "body"),
    [
        ("memcheck", "if (i < n) y[i] = x[i + 4] + 1;"),
        ("racecheck", "__shared__ float s[128]; s[i % 128] = i; if (i < n) y[i] = s[(i + 32) % 128];"),
        ("synccheck", "if (i % 32 < 17) __syncwarp(0xffff); " + RIGHT),
        ("initcheck", "if (i < n) y[i] += x[i];"),
    ],
)
def test_sanitize_marks_the_line(run_kernel, tool, body):
    result = run_kernel(body, action="sanitize", fields={"sanitizer_tools": (tool,)})
    assert result.status == "runtime_error", result.summary
    assert (tool, BODY_LINE) in [(mark.tool, mark.line) for mark in result.diagnostics]


def test_sanitize_passes_a_clean_kernel(run_kernel):
    result = run_kernel(action="sanitize")
    assert result.status == "ok", result.summary


def test_an_exact_kernel_passes_although_the_tf32_reference_does_not_agree(judge):
    result = judge(
        "self.c(x)",
        "F.conv2d(x.double(), self.c.weight.double(), self.c.bias.double()).float()",
        init="self.c = nn.Conv2d(128, 128, 3)",
        inputs="torch.rand(B, 128, 32, 32)",
        device="cuda:0",
    )
    assert (result.status, result.check.tightest, result.check.allclose.passed) == ("ok", "fp32", False)
    assert "closer to the truth" in result.check.allclose.disagreement


def test_random_draws_match_in_float64(judge):
    result = judge("F.dropout(x, 0.3) + torch.randn_like(x)", device="cuda:0")
    assert (result.status, result.check.truth) == ("ok", "float64")


def test_a_problem_too_large_for_float64_falls_back(judge):
    limit = "torch.cuda.set_per_process_memory_fraction({} / torch.cuda.get_device_properties(0).total_memory)"
    # Six GB of temporaries in float64, and half of that in float32.
    wide = "x.repeat(25_000, 1, 1).sum(0).T"  # transposed, so that it cannot be sliced
    try:
        result = judge(wide, constants=f"B, L = 100, 300\n{limit.format(5e9)}", device="cuda:0")
    finally:
        judge("x + 1", constants="B, L = 1, 1\ntorch.cuda.set_per_process_memory_fraction(1.0)", device="cuda:0")
    assert (result.status, result.check.truth) == ("ok", "float32")
    assert "truth_fallback" in codes(result)


def test_profile_places_the_kernel_and_reads_its_counters(run_kernel):
    result = run_kernel(action="profile", fields={"counters_for": "plus_one"})
    (span,) = result.timelines[0].spans
    assert (span.line, span.grid, span.block) == (BODY_LINE - 2, (19, 1, 1), (128, 1, 1))
    assert span.registers > 0 and 0 < span.occupancy < 1
    assert [span.line for span in result.timelines[1].spans] == [None]
    if unavailable := [finding.message for finding in result.findings if finding.code == "counters_unavailable"]:
        pytest.skip(unavailable[0])
    assert {counter.name: counter.value for counter in result.counters.counters}["Block Size"] == "128"
    assert os.path.getsize(result.counters.report_path) > 0


def test_a_launch_that_a_graph_would_miss_is_not_timed_as_one(run_kernel, judge):
    fields = {"cuda_graph": True, "compile_modes": ()}
    on_default_stream = run_kernel(action="bench", fields=fields)
    assert (on_default_stream.status, on_default_stream.graph_timings) == ("ok", ())
    assert "graph_unavailable" in codes(on_default_stream)
    captured = judge("x + torch.randn_like(x)", device="cuda:0", action="bench", fields=fields)
    assert [timing.name for timing in captured.graph_timings] == ["candidate", "eager"]


@pytest.mark.recent_triton
def test_a_triton_candidate_runs_and_its_error_lands_on_its_line(judge):
    prelude = (
        "import triton\nimport triton.language as tl\n@triton.jit\ndef plus_one(x, y):\n"
        "    at = tl.program_id(0) * 8 + tl.arange(0, 8)\n    tl.store(y + at, tl.load(x + at) + 1)\n"
    )
    forward = "y = torch.empty_like(x)\nplus_one[(x.numel() // 8,)](x, y)\nreturn y"
    right = judge("x + 1", forward, prelude=prelude, device="cuda:0")
    assert (right.status, right.findings) == ("ok", ())
    wrong = judge("x + 1", forward, prelude=prelude.replace("load(x + at)", "load(x + where)"), device="cuda:0")
    assert (wrong.status, wrong.diagnostics[0].line) == ("compile_error", 9)
    assert "where" in wrong.summary
    assert codes(judge("x + 1", prelude=prelude, device="cuda:0")) == {"no_custom_kernel"}


def test_a_benchmark_warns_of_other_processes_on_the_gpu(judge):
    hold = (
        "import ctypes, sys; cuda = ctypes.CDLL('libcuda.so.1'); cuda.cuInit(0)\n"
        "print(cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0), flush=True); sys.stdin.read()"
    )
    with contextlib.ExitStack() as stack:
        # Three, because inside a container they can only be counted, and two could be a worker and its spare.
        for _ in range(3):
            other = subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            assert stack.enter_context(other).stdout.readline() == b"0\n"
        result = judge("x + 1", device="cuda:0", action="bench", fields={"compile_modes": ()})
    assert {"gpu_shared", "launch_bound"} <= codes(result)


@pytest.mark.parametrize(
    ("own_init", "forward"),
    [
        ("self.a, self.b = (nn.Linear(L, L, False) for _ in 'ab')", "torch.cat([self.a(x), self.b(x)], 1)"),
        ("self.both = nn.Linear(L, 2 * L, False)", "self.both(x)"),
    ],
)
def test_one_seed_gives_both_models_the_same_large_weights(judge, own_init, forward):
    init = "self.a, self.b = (nn.Linear(L, L, False) for _ in 'ab')"
    reference = "torch.cat([self.a(x), self.b(x)], 1)"
    result = judge(reference, forward, init=init, own_init=own_init, constants="B, L = 4, 4096", device="cuda:0")
    assert (result.status, result.check.allclose.passed) == ("ok", True), result.summary


def test_l2_cache_that_a_job_sets_aside_is_given_back(judge):
    prelude = (
        "import ctypes\nruntime = ctypes.CDLL(f'libcudart.so.{torch.version.cuda.partition(\".\")[0]}')\n"
        "size = ctypes.c_size_t()\nruntime.cudaDeviceGetLimit(ctypes.byref(size), 6)\n"
    )
    reports = "raise ValueError(size.value)\nreturn x"
    before = judge("x + 1", reports, prelude=prelude, device="cuda:0").summary
    sets_aside = f"{prelude}runtime.cudaDeviceSetLimit(6, ctypes.c_size_t(size.value + (4 << 20)))"
    assert judge("x + 1", prelude=sets_aside, device="cuda:0").status == "ok"
    assert "ValueError" in before and judge("x + 1", reports, prelude=prelude, device="cuda:0").summary == before
