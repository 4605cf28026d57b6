import psutil
import pytest

from tests.worker.explain.kernels import cuda, line_of, request, triton
from workbench.core.debugging import DebugCommand

SUMS = cuda(
    """__shared__ float staged[128];
    float sum = 0;
    for (int k = 0; k < 2; ++k)
        sum += half_of(2 * x[i]);  // adds
    staged[threadIdx.x] = sum;
    __syncthreads();  // waits
    sum = staged[threadIdx.x] + (i == 307);  // spoils
    out[i] = sum;  // stores""",
    "__device__ float half_of(float value) {\n    return value / 2;  // halves\n}",
)


def values(state):
    return {each.name: each.value for each in state.variables}


@pytest.mark.gpu
def test_the_thread_is_stopped_at_a_smaller_size_and_can_be_stepped_to_its_store(engine):
    result = engine.run(request("debug", SUMS))
    state = result.debug
    assert (state.active, state.block, state.thread) == (True, (2, 0, 0), (51, 0, 0)), state
    assert result.summary.startswith("At ROWS=6")

    def move(how, *markers):
        breakpoints = tuple(("new.py", line_of(SUMS, marker)) for marker in markers)
        return engine.debug(DebugCommand(state.token, how, breakpoints))

    for k in "01":
        looping = move("continue", "// adds")
        assert (looping.line, values(looping)["k"], values(looping)["i"]) == (line_of(SUMS, "// adds"), k, "307")
    inside = move("step_into")
    assert (inside.function, inside.line) == ("half_of", line_of(SUMS, "// halves"))
    assert move("continue", "// waits").line == line_of(SUMS, "// waits")
    assert move("step").line == line_of(SUMS, "// spoils")
    stores = move("step")
    assert stores.line == line_of(SUMS, "// stores")
    assert float(values(stores)["sum"]) == pytest.approx(result.explanation.candidate)
    assert (move("continue").message, move("step").active) == ("The thread has ended.", False)


@pytest.mark.gpu
def test_the_debugger_can_die_without_harm(engine):
    state = engine.run(request("debug", SUMS)).debug
    assert state.active, state
    for process in psutil.Process().children(recursive=True):
        if process.name().startswith("cuda-gdb"):
            process.kill()
    ended = engine.debug(DebugCommand(state.token, "step"))
    assert (ended.active, ended.message[:18]) == (False, "cuda-gdb has ended")
    assert engine.run(request("check", SUMS)).status == "incorrect"


@pytest.mark.gpu
def test_a_triton_kernel_is_declined_with_the_reason(engine):
    state = engine.run(request("debug", triton("tl.store(out + i, y + 1, i < n)"))).debug
    assert not state.active and "not CUDA C++" in state.message


def test_without_a_gpu_there_is_nothing_to_debug(judge, engine):
    result = judge("x * 2", "x * 3", action="debug")
    assert (result.status, "needs an NVIDIA GPU" in result.summary) == ("not_checked", True)
    assert not engine.debug(DebugCommand("no such session", "step")).active
