"""Keeps the tests away from the user's files, shares what is slow to start, and skips what this machine cannot run."""

import functools
import gc
import os
import re
import subprocess
import sys

import pytest
from hypothesis import settings

from workbench.core.request import Request, Source
from workbench.engine import Engine
from workbench.worker.languages.table import OLDEST_TRITON, why_triton_is_too_old

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("PYTEST_QT_API", "pyside6")

settings.register_profile("quick", max_examples=100, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# Fixtures that start a worker, a compiler, sshd or Ray. A test is slow if it uses one, even through another fixture.
SLOW_FIXTURES = {"engine", "build", "nvcc", "server", "cluster", "bench", "agent"}
SLOW_COMMAND = re.compile(
    r"workbench\.worker|-m workbench\b|\b(?:nvcc|ninja|cc1plus|sshd)\b|\+\+ .*(?:-c|-E|-fsyntax-only) "
)
# Asking for a version, or preprocessing a few lines from standard input, takes milliseconds.
QUICK_ENDINGS = ("--version", "-xc++ -")
slow_commands_started = []


@functools.cache
def has_gpu():
    """Asks another process: this one stands in for the window's, which never imports torch."""
    if not os.path.exists("/dev/nvidiactl"):
        return False
    probe = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    return subprocess.run([sys.executable, "-c", probe], check=False).returncode == 0


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since a test often waits: on a lock, a timer or another process."""
    return len(os.sched_getaffinity(0)) + 1


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the slow tests, and fail one that is not marked")


def pytest_configure(config):
    if config.getoption("quick"):
        sys.addaudithook(note_slow_command)


def note_slow_command(event, arguments):
    if event == "subprocess.Popen":
        command = " ".join(map(str, arguments[1]))
        if SLOW_COMMAND.search(command) and not command.endswith(QUICK_ENDINGS):
            slow_commands_started.append(command)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("gpu"):
            item.add_marker(pytest.mark.slow)
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(autouse=True)
def stays_quick():
    """Keeps `--quick` quick as tests are added. Without that option nothing is noted."""
    yield
    started = slow_commands_started[:]
    slow_commands_started.clear()
    assert not started, "Mark this test with @pytest.mark.slow, or add its fixture to SLOW_FIXTURES."


def pytest_collection_finish():
    """Collecting imports torch and Qt, whose objects every later garbage collection would otherwise walk through."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")
    if item.get_closest_marker("recent_triton") and why_triton_is_too_old():
        pytest.skip("needs Triton {}.{} or later".format(*OLDEST_TRITON))


@pytest.fixture(scope="session")
def gpu_present():
    return has_gpu()


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """One build cache for the whole run, so that headers are precompiled once. WORKBENCH_TEST_CACHE keeps it."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", os.environ.get("WORKBENCH_TEST_CACHE", str(shared / "cache")))
        patch.setenv("XDG_DATA_HOME", str(own / "data"))
        patch.setenv("XDG_CONFIG_HOME", str(own / "config"))
        yield


@pytest.fixture(scope="session")
def engine(private_folders):
    """For every test that needs no engine of its own, since a worker takes seconds to start."""
    with Engine() as shared:
        yield shared


RESET_JOB_COUNT = """
import traceback
owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))
next(each for each in owners if type(each).__name__ == "JobRunner")._count = 0
class ModelNew: pass
"""


@pytest.fixture
def lasting_worker(engine):
    """For a test whose jobs need what earlier ones kept: the shared worker does not reach its last job meanwhile."""
    result = engine.run(Request("compile", Source("reset.py", RESET_JOB_COUNT), device="cpu"))
    assert result.status == "ok", result.summary
