"""Hangs, faults and refused launches on a real GPU."""

import threading

import pytest

from tests.worker.explain.kernels import LAUNCH, cuda, line_of, request, triton
from workbench.core.events import Stage

pytestmark = pytest.mark.gpu

# It ends by itself after about 20 s.
HANGS = cuda("""long long start = clock64();
    if (i < 32) while (clock64() - start < 40000000000LL) {}  // spins
    __syncthreads();  // waits
    out[i] = 1;""")


def marks(result):
    return [(mark.line, mark.severity) for mark in result.diagnostics]


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (cuda("out[i == 900 ? (size_t)i << 30 : i] = 1;  // here"), "Invalid __global__ write"),
        (cuda("assert(i != 900);  // here\nout[i] = 1;"), "Assertion `i != 900` failed"),
        (triton("tl.store(out + tl.where(i == 900, i.to(tl.int64) << 30, i), y, i < n)  # // here"), "Invalid"),
    ],
    ids=["address", "assert", "triton"],
)
def test_a_fault_lands_on_its_line_with_its_thread(engine, candidate, words):
    result = engine.run(request("check", candidate))
    assert (result.status, marks(result)[:1]) == ("runtime_error", [(line_of(candidate, "// here"), "error")]), result
    assert result.summary.startswith("Block (7, 0, 0), thread (4, 0, 0) faulted") and words in result.summary


def test_of_two_launches_the_refused_one_is_marked_with_its_number_and_the_limit(engine):
    candidate = cuda("out[i] = 1;", launches=f"{LAUNCH}\ntwice<<<9, 128, 60000>>>(x, out, n);")
    result = engine.run(request("check", candidate))
    assert (result.status, marks(result)[0]) == ("runtime_error", (line_of(candidate, "60000"), "error")), result
    assert "60,000 bytes of shared memory, and the limit is 49,152 without opting in" in result.summary


@pytest.mark.recent_triton
def test_a_triton_kernel_that_hangs_gets_its_line(engine):
    candidate = triton("while tl.atomic_add(out, 0.0) < 1:  # spins\n        pass")
    assert engine.run(request("compile", candidate)).status == "ok"
    result = engine.run(request("check", candidate, timeout_s=12))  # it includes building the launcher
    assert (result.status, marks(result)[:1]) == ("timeout", [(line_of(candidate, "# spins"), "error")]), result.summary


@pytest.mark.parametrize(("status", "severity"), [("timeout", "error"), ("cancelled", "note")])
def test_a_hang_says_where_each_group_of_threads_stands(engine, status, severity):
    built = engine.run(request("compile", HANGS))
    assert built.status == "ok", built.summary
    cancel = threading.Event()
    timer = threading.Timer(6, cancel.set)

    def cancel_in_the_kernel(event):
        if status == "cancelled" and isinstance(event, Stage) and event.fraction == 0:
            timer.start()

    result = engine.run(request("check", HANGS, timeout_s=10), cancel_in_the_kernel, cancel)
    spins, waits = line_of(HANGS, "// spins"), line_of(HANGS, "// waits")
    assert (result.status, marks(result)[:2]) == (status, [(spins, severity), (waits, "note")]), result.summary
    assert f"32 threads are running on line {spins}; 96 threads are waiting at the barrier on line" in result.summary
