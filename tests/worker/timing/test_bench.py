"""A benchmark's figures are consistent, and only a right kernel's count."""

import threading

import filelock

from workbench.core.events import Stage
from workbench.paths import cache_dir


def test_candidate_and_eager_are_both_sampled(judge):
    result = judge("x.softmax(1)", action="bench")
    assert result.status == "ok"
    assert [timing.name for timing in result.timings] == ["candidate", "eager"]
    for timing in result.timings:
        assert 0 < min(timing.samples_ms) <= timing.low_ms <= timing.median_ms <= timing.high_ms
    candidate, eager = result.timings
    assert eager.speedup.low <= eager.speedup.ratio == eager.median_ms / candidate.median_ms <= eager.speedup.high
    assert result.check.trials[-1].name.endswith("after timing")
    assert result.check.seconds > 0


def test_a_wrong_kernels_time_is_marked(judge):
    result = judge("x + 1", "x + 2", action="bench")
    assert (result.status, len(result.timings)) == ("incorrect", 2)
    assert "time of a wrong kernel" in result.summary


def test_a_kernel_that_goes_wrong_while_it_is_timed_fails(judge):
    result = judge("x + 1", "x + (next(calls) < 10)", prelude="calls = iter(range(10**6))", action="bench")
    assert result.status == "incorrect"
    assert "after timing" in result.summary


def test_no_input_is_timed_twice(judge):
    counting = "seen.append(x.numpy().tobytes())\nassert seen.count(seen[-1]) == 1 or len(seen) == 2\nreturn x + 1"
    assert judge("x + 1", counting, prelude="seen = []", constants="B, L = 2, 3", action="bench").status == "ok"


def test_the_floor_counts_the_problems_arithmetic_and_bytes(judge):
    result = judge("self.a(x)", init="self.a = nn.Linear(100, 10)", action="profile", fields={"counters_for": "any"})
    assert (result.roofline.flops, result.roofline.moved_bytes) == (2 * 24 * 100 * 10, 4 * (2400 + 240 + 1010))
    assert "above the floor" in result.summary
    assert [[span.name for span in line.spans] for line in result.timelines] == [["aten::linear"]] * 2
    assert "counters_unavailable" in [finding.code for finding in result.findings]


def test_a_sweep_checks_and_times_each_size(judge):
    fields = {"sweep": "B", "sweep_values": (8, 1, 3)}
    result = judge("x + 1", "assert len(x) != 3\nreturn x + (len(x) < 8)", action="sweep", fields=fields)
    points = [(point.value, point.status, len(point.timings)) for point in result.sweep]
    assert points == [(1, "ok", 2), (3, "not_checked", 0), (8, "incorrect", 2)]
    assert (result.status, result.summary[:6]) == ("incorrect", "At B=8")


def test_a_benchmark_waits_for_the_device_and_says_so(judge):
    lock = filelock.FileLock(cache_dir() / "devices" / "cpu.lock", thread_local=False)
    stages = []

    def hear(event):
        if isinstance(event, Stage):
            stages.append(event.text.split()[0])
            if event.waiting:
                lock.release()

    lock.acquire()
    assert judge("x + 1", action="bench", on_event=hear).status == "ok"
    assert stages.index("Waiting") < stages.index("Timing")


def test_cancelling_a_baselines_compile_keeps_the_first_figures(judge):
    cancel = threading.Event()

    def hear(event):
        if isinstance(event, Stage) and event.after_first_result:
            cancel.set()

    result = judge("x + 1", action="bench", fields={"compile_modes": ("default",)}, on_event=hear, cancel=cancel)
    assert (result.status, [timing.name for timing in result.timings]) == ("cancelled", ["candidate", "eager"])


def test_a_cache_that_cannot_be_written_costs_only_the_lock(tmp_path, monkeypatch):
    import torch

    from workbench.worker.timing.stopwatch import exclusive

    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    findings = []
    with exclusive(torch.device("cpu"), print, findings.append):
        assert [finding.code for finding in findings] == ["not_exclusive"]
