"""Jobs on a host end as they do here, and a link that fails is never blamed on the kernel.

A worker with torch takes seconds to start, so the first test runs everything that leaves it alive.
"""

import os
import shutil
import threading
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from tests.client.ssh.conftest import running
from tests.projects import TRAINED, TWO_SIDES, request_for, write
from tests.waiting import wait_until
from workbench import catalog
from workbench.client.runner import Interrupted, Runner
from workbench.client.ssh import link
from workbench.core.events import Log
from workbench.core.protocol import LOG_LIMIT_BYTES, CountCores
from workbench.core.request import Request, Source
from workbench.core.tiles import TileQuery
from workbench.engine import PARSED_HERE_CHARACTERS, Engine
from workbench.history import History
from workbench.paths import data_dir

PROBLEM = Source(
    "double.py",
    "import torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n        return x * 2\n"
    "def get_inputs():\n    return [torch.rand(300, 400)]\ndef get_init_inputs():\n    return []\n",
)
LINE = 4
# A call through PyDLL keeps the interpreter's lock, as a loop in C++ does. The daemon shrugs off SIGTERM.
HANG = (
    "subprocess.run(['sh', '-c', 'trap \"\" TERM; sleep 600 &'], start_new_session=True); "
    "print('hanging'); ctypes.PyDLL(None).sleep(600)"
)


def doing(statement="pass", action="check", **fields):
    text = (
        "import ctypes, os, subprocess, sys, torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n"
        f"        {statement}\n        return x + x\n"
    )
    return Request(action, Source("mine.py", text), PROBLEM, device="cpu", **fields)


def log_of(events):
    return "".join(event.text for event in events if isinstance(event, Log))


def daemons(processes):
    """Those of `processes` that HANG started, and that still run."""
    commands = {process: process.info["cmdline"] for process in psutil.process_iter(["cmdline"])}
    return [process for process in running(processes) if commands.get(process) == ["sleep", "600"]]


def when_hanging(box, act):
    """A listener that acts once the candidate hangs, and the list in which it notes what then runs over there."""
    there, events = [], []

    def hear(event):
        events.append(event)
        if not there and "hanging" in log_of(events):
            there.extend(box.processes())
            wait_until(lambda: daemons(there))
            act()

    return hear, there


def test_a_host_judges_prints_zooms_and_crashes_as_this_machine_does(box, tmp_path):
    history = History(tmp_path / "runs.sqlite")
    with Engine(history, box.host("wired"), {"GIVEN": "it's é"}) as engine:
        there = "os.environ['GIVEN'] == \"it's é\" and 'SSH_CONNECTION' in os.environ and 'DISPLAY' not in os.environ"
        large = Source("data.h", "x" * 3_000_000)
        wrong = engine.run(doing(f"assert {there}; x = x.clone(); x[123, 321] += 1", local_files=(large,)))
        assert (wrong.status, wrong.device_name.endswith(" on wired")) == ("incorrect", True), wrong.summary
        assert history.run(wrong.run_id).entry.device_name == wrong.device_name
        assert not (box.home / ".local" / "share").exists()

        whole = TileQuery(wrong.check.token, 0, 0, 1)
        errors = memoryview(engine.tile(whole).error).cast("d").tolist()
        assert (len(errors), errors.index(max(errors))) == (300 * 400, 123 * 400 + 321)
        zoomed = engine.tile(replace(whole, rows=(123, 124), columns=(320, 322)))
        assert memoryview(zoomed.error).cast("d").tolist() == pytest.approx([0, max(errors)], abs=1e-6)

        project = request_for(write(tmp_path / "project", TWO_SIDES), "work/mine.py", "task/problem.py")
        shutil.rmtree(tmp_path / "project")  # the host shares this disk
        judged = engine.run(project)
        assert (judged.status, len(judged.sent)) == ("ok", 6), judged.summary

        project = request_for(write(tmp_path / "project", TRAINED), "work/mine.py", "task/problem.py")
        shutil.rmtree(tmp_path / "project")
        trained = engine.run(
            replace(project, problem=replace(project.problem, entry="double"), size="auto", backward=True)
        )
        assert [(row.name, row.status) for row in trained.workloads] == [("few", "ok"), ("many", "incorrect")]
        gradient = engine.tile(TileQuery(trained.check.token, 1, 0, 1))
        assert [error > 0 for error in memoryview(gradient.error).cast("d")] == [False] * 32 + [True] * 16

        heard, before = [], box.wire.carried_bytes
        flood = engine.run(doing("os.write(1, b'\\xff\\x00noise' * 1_000_000); print('the end')"), heard.append)
        assert (flood.status, log_of(heard).endswith("the end\n")) == ("ok", True)
        assert "mail" not in log_of(heard)
        assert len(log_of(heard)) < 2 * LOG_LIMIT_BYTES
        assert box.wire.carried_bytes - before < 7_000_000  # what one of the trials printed

        # Nsight Compute needs a GPU, so the candidate stands in for it. Its report is a file on this side.
        counters = "sys.modules['workbench.core.performance'].Counters('../k', (), report=b'ncu' * 99_999)"
        actions = "sys.modules['workbench.worker.jobs.actions']"
        stand_in = f"{actions}.with_kernel_profile = lambda result, *_: {actions}.replace(result, counters={counters})"
        report = Path(engine.run(doing(stand_in, "profile", counters_for="k")).counters.report_path)
        assert (report.parent, report.read_bytes()) == (data_dir() / "reports", b"ncu" * 99_999)

        heard = []
        crash = engine.run(doing("print('last words'); ctypes.string_at(8)"), heard.append)
        assert (crash.status, crash.diagnostics[0].line) == ("crashed", LINE)
        assert "segmentation fault" in crash.summary
        assert log_of(heard).startswith("last words\nFatal Python error")


def test_cancel_and_the_time_limit_end_all_that_runs_there_and_the_spare_takes_over(box):
    with Engine(host=box.host()) as engine:
        engine.warm()
        assert engine.environment().components  # so that the limit is not spent on starting
        long = engine.run(doing("(" + " " * PARSED_HERE_CHARACTERS))  # a warm engine leaves it to the worker
        assert (long.status, long.diagnostics[0].line) == ("compile_error", LINE)
        cancel = threading.Event()
        hear, there = when_hanging(box, cancel.set)
        assert engine.run(doing(HANG), hear, cancel).status == "cancelled"
        assert not daemons(there)

        heard = []
        assert engine.run(doing("print(os.getpid())"), heard.append).status == "ok"
        assert int(log_of(heard).split()[0]) in {process.pid for process in there}

        late = engine.run(doing(HANG, timeout_s=4))
        assert (late.status, late.diagnostics[0].line) == ("timeout", LINE)
    wait_until(lambda: not box.processes())


def test_a_link_that_goes_silent_is_noticed_at_both_ends(box, monkeypatch):
    monkeypatch.setattr(link, "SILENCE_S", 5.0)
    with Engine(host=box.host("wired")) as engine:
        hear, there = when_hanging(box, box.wire.silence)
        result = engine.run(doing(HANG), hear)
        assert (result.status, result.findings[-1].code, result.diagnostics) == ("not_checked", "link_dropped", ())
        assert "nothing was heard" in result.summary
        wait_until(lambda: not running(there))  # while sshd still believes in the connection
        assert not list(box.scratch.iterdir())


def test_tune_builds_there_and_keeps_what_it_has_when_the_link_is_cut(box):
    hear, there = when_hanging(box, box.wire.cut)
    request = doing(f"if FACTOR == 2: {HANG}", "tune")
    marked = replace(request.candidate, text=request.candidate.text + "FACTOR = 1  # tune: 1, 2, 3\n")
    with Engine(host=box.host("wired")) as engine:
        result = engine.run(replace(request, candidate=marked), hear)
        assert (result.status, result.findings[-1].code) == ("not_checked", "link_dropped"), result.summary
        assert [(variant.values, variant.status) for variant in result.variants] == [({"FACTOR": "1"}, "ok")]
        assert result.variants[0].timing
        wait_until(lambda: not running(there))
        assert engine.cache().path  # the next job connects again


def test_lint_runs_there(box):
    starter = catalog.starter("separable_conv1d", gpu=True).source
    text = starter.text.replace("threadIdx.x", "threadIdx.w", 1)
    with Engine(host=box.host()) as engine:
        result = engine.run(Request("lint", replace(starter, text=text)))
    line = text.count("\n", 0, text.index("threadIdx.w")) + 1
    assert (result.status, result.diagnostics[0].line) == ("compile_error", line)


@pytest.fixture
def runner(box):
    runner = Runner(host=Engine(host=box.host("wired")).host)
    yield runner
    runner.close()


def count(runner, limit_s=60):
    return runner.ask(CountCores(), lambda reply: None, None, limit_s).cores


def test_the_heartbeat_keeps_an_idle_worker_for_longer_than_the_silence(box, runner, monkeypatch):
    monkeypatch.setattr(link, "BEAT_S", 0.1)
    monkeypatch.setattr(link, "SILENCE_S", 2.0)
    assert count(runner) == len(os.sched_getaffinity(0))
    connections = box.wire.connections
    threading.Event().wait(1.5 * link.SILENCE_S)  # nothing is to happen, so there is no condition to wait for
    assert (count(runner), box.wire.connections) == (len(os.sched_getaffinity(0)), connections)


def test_a_time_limit_that_passes_on_a_dead_link_is_the_links_fault(box, runner, monkeypatch):
    monkeypatch.setattr(link, "PARTING_SILENCE_S", 0.5)
    assert count(runner)
    box.wire.silence()
    with pytest.raises(Interrupted) as end:
        count(runner, limit_s=0.2)
    assert end.value.fault.code == "link_dropped"
    box.wire.cut()


def test_a_relay_that_is_killed_is_no_crash_and_takes_its_worker_along(box, runner):
    wait_until(lambda: not box.processes())
    assert count(runner)
    there = box.processes()
    relay = next(process for process in there if process.parent().name().startswith("sshd"))
    relay.suspend()
    threading.Timer(0.2, relay.kill).start()
    with pytest.raises(Interrupted) as end:
        count(runner)
    assert end.value.fault.code == "link_dropped"
    wait_until(lambda: not running(there))
