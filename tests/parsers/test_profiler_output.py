import pytest

from workbench.parsers import ncu_output, trace

H100 = trace.Multiprocessor((9, 0), 2048, 65536, 228 * 1024, 132)


@pytest.mark.parametrize(
    ("blocks", "threads", "registers", "shared_bytes", "warps"),
    [
        (9999, 256, 32, 0, 64),
        (9999, 256, 44, 0, 40),
        (9999, 128, 32, 100 * 1024, 8),
        (9999, 32, 16, 0, 32),
        (1, 256, 32, 0, 8),
    ],
    ids=["threads", "registers", "shared memory", "blocks", "grid"],
)
def test_occupancy_follows_the_tightest_limit(blocks, threads, registers, shared_bytes, warps):
    assert H100.occupancy(blocks, threads, registers, shared_bytes) == warps / 64


def test_shared_memory_is_given_out_in_units_of_128_bytes():
    # With the reserved 1024, 13 blocks of 17,959 bytes would fit 228 KiB. Rounded up to 18,048, only 12 do.
    assert H100.occupancy(10**6, 32, 16, 16_935) == 12 / 64


@pytest.mark.parametrize("capability", [(11, 0), (12, 0), (12, 1)])
def test_the_smaller_blackwells_hold_24_blocks(capability):
    assert trace.Multiprocessor(capability, 1536, 65536, 102400, 20).occupancy(10**6, 32, 16, 0) == 24 / 48


def test_the_counters_permission_is_set_in_windows_under_wsl():
    log = "==ERROR== ERR_NVGPUCTRPERM - no permission"
    assert "Control Panel" in ncu_output.explain_failure(log, "k", under_wsl=True)
    assert "modprobe" in ncu_output.explain_failure(log, "k")


def test_gpu_spans_are_in_order_from_the_first():
    launch = {"grid": [2, 1, 1], "block": [64, 1, 1], "registers per thread": 20, "shared memory": 0, "stream": 7}
    events = [
        {"cat": "kernel", "name": "scale(float*)", "ts": 1500, "dur": 250, "args": launch},
        {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": 10, "dur": 5},
        {"cat": "gpu_memset", "name": "Memset", "ts": 1000, "dur": 2},
    ]
    memset, kernel = trace.gpu_spans(events, H100)
    assert (memset.start_ms, memset.occupancy) == (0, None)
    assert (kernel.start_ms, kernel.duration_ms, kernel.grid, kernel.stream) == (0.5, 0.25, (2, 1, 1), 7)


def test_counters_leave_out_advice_and_progress():
    table = (
        '==PROF== Connected\n"Section Name","Metric Name","Metric Unit","Metric Value","Rule Name"\n'
        '"Launch Statistics","Grid Size","","12,800",""\n"Occupancy","","","","AchievedOccupancy"\n'
    )
    assert [(counter.name, counter.value) for counter in ncu_output.parse(table)] == [("Grid Size", "12,800")]


@pytest.mark.parametrize(
    ("log", "words"),
    [
        ("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", "NVreg_RestrictProfilingToAdminUsers=0"),
        ("==WARNING== No kernels were profiled.", "did not reach that launch of scale"),
        ("==ERROR== Profiling failed because a driver resource was unavailable.", "Another tool"),
        ("==ERROR== An error was reported by the driver:\n==ERROR== Out of memory.", "failed: Out of memory."),
        ("==ERROR== An error was reported by the driver\n==ERROR== ResourceUnavailable", "Another tool"),
        ("==ERROR== ... a driver resource was unavailable or the user ... /ERR_NVGPUCTRPERM", "Another tool"),
        ("==ERROR== ... a driver resource was unavailable or the user ...", "modprobe"),
        ("==ERROR== InterprocessLockFailed", "TMPDIR"),
        ("==ERROR== Failed to prepare kernel for profiling\n==ERROR== Unknown Error on device 0.", "failed: Unknown"),
        ("==ERROR== The application returned an error code (1).", "error code (1). Its output"),
        ("==ERROR== LibraryNotLoaded", "failed: LibraryNotLoaded"),
    ],
)
def test_a_failure_names_its_cause(log, words):
    assert words in ncu_output.explain_failure(log, "scale")


def test_a_run_that_fails_between_passes_is_a_failure_although_it_wrote_a_report():
    log = '==PROF== Profiling "k": 0%....50%\n==ERROR== LaunchFailed\n==PROF== Report: counters.ncu-rep\n'
    assert ncu_output.failed(log) and not ncu_output.failed(log.replace("==ERROR== LaunchFailed\n", ""))
    assert ncu_output.parse_metrics('"a","b"\n"%","%"\n"nan","1,200"\n') == {"b": 1200}
