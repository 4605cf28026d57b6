"""Whatever a candidate does to its process, it gets the right status, leaves nothing behind, and the next run works."""

import os
import subprocess
import sys
import threading
import uuid

import psutil
import pytest
from msgspec.structs import replace

from tests.waiting import wait_until
from workbench import catalog
from workbench.client.runner import LOG_LIMIT_BYTES
from workbench.core.events import Log, Stage
from workbench.core.request import Request, Source
from workbench.engine import Engine
from workbench.source import documents

PROBLEM = Source(
    "double.py",
    "import torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n        return x * 2\n"
    "def get_inputs():\n    return [torch.rand(5, 7)]\ndef get_init_inputs():\n    return []\n",
)
STATEMENT_LINE = 4


def doing(statement="pass", **fields):
    text = (
        "import ctypes, os, subprocess, sys, torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n"
        f"        {statement}\n        return x + x\n"
    )
    return Request("check", Source("mine.py", text), PROBLEM, device="cpu", **fields)


def descendants():
    return set(psutil.Process().children(recursive=True))


def running(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(
    ("statement", "status", "words", "line"),
    [
        ("ctypes.string_at(8)", "crashed", "segmentation fault", STATEMENT_LINE),
        ("os._exit(0)", "crashed", "exit code 0", None),
        ("sys.exit(3)", "crashed", "exit(3)", STATEMENT_LINE),
        ("x.view(4)", "runtime_error", "is invalid for input of size 35", STATEMENT_LINE),
        ("input()", "runtime_error", "EOFError", STATEMENT_LINE),
        ("raise KeyboardInterrupt", "runtime_error", "KeyboardInterrupt", STATEMENT_LINE),
        ("(", "compile_error", "Python cannot read line 4", STATEMENT_LINE),
    ],
)
def test_a_fault_is_a_result_and_the_next_run_works(engine, statement, status, words, line):
    request = doing(statement)
    result = engine.run(request)
    assert (result.status, result.source_hash) == (status, request.candidate.digest)
    assert words in result.summary
    if line:
        assert (result.diagnostics[0].file, result.diagnostics[0].line) == ("mine.py", line)
    assert engine.run(doing()).status == "ok"


def test_an_endless_loop_is_stopped_on_its_line_with_the_daemon_that_it_started(engine, tmp_path):
    assert engine.run(doing()).status == "ok"  # so that the limit is not spent on starting
    record = tmp_path / "pid"
    daemon = f"['sh', '-c', 'trap \"\" TERM; sleep 600 & echo $! > {record}'], start_new_session=True"
    # A call through PyDLL keeps the interpreter's lock, as a loop in C++ does.
    result = engine.run(doing(f"subprocess.run({daemon}); ctypes.PyDLL(None).sleep(600)", timeout_s=4))
    assert (result.status, result.diagnostics[0].line) == ("timeout", STATEMENT_LINE)
    assert not psutil.pid_exists(int(record.read_text()))


def test_a_flood_of_output_is_cut_short_and_does_not_touch_the_protocol(engine):
    heard = []
    result = engine.run(doing("os.write(1, b'\\xff\\x00noise' * 500_000); print('the end')"), heard.append)
    log = "".join(event.text for event in heard if isinstance(event, Log))
    assert result.status == "ok"
    assert len(log) < 2 * LOG_LIMIT_BYTES
    assert log.endswith("the end\n")


def test_a_candidate_leaves_no_setting_to_the_next(engine):
    assert engine.run(doing("os.environ['LEFT'] = '1'; os.chdir('/'); sys.stdout = None")).status == "ok"
    assert engine.run(doing("assert 'LEFT' not in os.environ and sys.stdout")).status == "ok"


def test_a_module_beside_the_candidate_is_imported_anew_for_each_job(engine, tmp_path):
    for factor, status in ((1, "ok"), (2, "incorrect")):
        (tmp_path / "helper.py").write_text(f"FACTOR = {factor}\n")
        request = doing("import helper; x = x * helper.FACTOR")
        files = documents.local_files(tmp_path / "mine.py", request.candidate.text)
        assert engine.run(replace(request, local_files=files)).status == status


def test_cuda_that_did_not_run_is_never_called_correct(engine):
    cuda = catalog.starter("separable_conv1d", gpu=True).source
    problem = catalog.problem("separable_conv1d").source
    result = engine.run(Request("check", cuda, problem, device="cpu"))
    assert (result.status, "compiles, but needs an NVIDIA GPU" in result.summary) == ("not_checked", True)

    lazy = cuda.text.replace("extension = load_inline(", "build = lambda: load_inline(")
    fallback = lazy.replace("return extension.", "return self.pointwise(self.depthwise(x)) if x.is_cpu else build().")
    result = engine.run(Request("check", Source(cuda.name, fallback), problem, device="cpu"))
    assert (result.status, len(result.builds)) == ("not_checked", 1)


def test_compile_says_when_a_build_is_out_of_reach(engine):
    text = (
        "from torch.utils.cpp_extension import load_inline\nclass ModelNew:\n"
        "    def forward(self, x):\n        load_inline('a', '', x.source())\n"
    )
    result = engine.run(Request("compile", Source("mine.py", text)))
    assert (result.status, result.diagnostics[0].line) == ("not_checked", 4)


def test_a_missing_class_and_swapped_files_are_explained(engine):
    result = engine.run(Request("check", Source("mine.py", "x = 1\n"), PROBLEM))
    assert (result.status, "ModelNew" in result.summary) == ("compile_error", True)
    misspelt = Source("mine.py", f"{PROBLEM.text}class Modelnew(Model): pass\n")
    assert "only Modelnew" in engine.run(Request("check", misspelt, PROBLEM)).summary
    swapped = engine.run(Request("check", PROBLEM, doing().candidate))
    assert (swapped.status, "wrong way round" in swapped.summary) == ("not_checked", True)


@pytest.mark.slow
def test_cancel_in_mid_build_ends_the_compilers_and_the_same_build_then_works():
    before = descendants()
    starter = catalog.starter("separable_conv1d", gpu=False).source
    fresh = Source(starter.name, starter.text.replace('r"""\n', f'r"""\nint fresh_{uuid.uuid4().hex};\n', 1))
    request = Request("check", fresh, catalog.problem("separable_conv1d").source, device="cpu")
    cancel, results, seen = threading.Event(), [], set()

    def compiling():
        seen.update(descendants() - before)
        return any(process.info["name"] == "cc1plus" for process in psutil.process_iter(["name"]) if process in seen)

    with Engine() as engine:
        thread = threading.Thread(target=lambda: results.append(engine.run(request, cancel=cancel)))
        thread.start()
        wait_until(lambda: compiling() or results)
        cancel.set()
        thread.join()
        assert results[0].status == "cancelled"
        assert not running(seen)

        built = engine.run(request)
        assert (built.status, built.builds[0].kind != "cached") == ("ok", True), built.summary
    with Engine() as restarted:
        edited = Source(fresh.name, fresh.text + "\nUNUSED = 1\n")
        assert restarted.run(Request("compile", edited)).builds[0].kind == "cached"
    assert not running(descendants() - before)


@pytest.mark.slow
def test_a_spare_takes_over_after_a_crash():
    before = descendants()
    with Engine() as engine:
        engine.warm()
        warm = wait_until(lambda: len(found := descendants() - before) == 4 and found)  # two, each with its supervisor
        assert engine.run(doing("os.abort()")).status == "crashed"
        heard = []
        assert engine.run(doing("print(os.getpid())"), heard.append).status == "ok"
        pid = int("".join(event.text for event in heard if isinstance(event, Log)).split()[0])
        assert pid in {process.pid for process in warm}
        assert any(isinstance(event, Stage) for event in heard)
    assert not running(descendants() - before)


@pytest.mark.slow
def test_killing_the_front_end_ends_the_worker_and_its_files(tmp_path):
    (tmp_path / "problem.py").write_text(PROBLEM.text)
    (tmp_path / "mine.py").write_text(doing("print('looping'); ctypes.PyDLL(None).sleep(600)").candidate.text)
    (scratch := tmp_path / "scratch").mkdir()
    # A user's file beside the candidate must not stand in for a library.
    (tmp_path / "torch.py").write_text("raise SystemExit")
    command = [sys.executable, "-m", "workbench", "check", "problem.py", "mine.py", "--verbose"]
    environment = os.environ | {"TMPDIR": str(scratch), "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True) as front_end:
        assert any("looping" in line for line in front_end.stderr)
        workers = psutil.Process(front_end.pid).children(recursive=True)
        front_end.kill()
    wait_until(lambda: not running(workers))
    assert not list(scratch.iterdir())


def test_what_a_candidate_holds_is_freed_although_its_extension_stays_loaded(engine, tmp_path):
    starter = catalog.starter("cvae_loss", gpu=False).source
    holding = f"import weakref\nheld = torch.ones(9)\nweakref.finalize(held, open, {str(tmp_path / 'freed')!r}, 'w')\n"
    result = engine.run(Request("compile", replace(starter, text=starter.text + holding)))
    assert (result.status, result.loaded, len(result.builds)) == ("ok", True, 1)
    assert (tmp_path / "freed").exists()
