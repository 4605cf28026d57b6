"""Keeps the tests away from the user's files, shares what is slow to start, and skips what needs a GPU."""

import functools
import gc
import os
import subprocess
import sys

import pytest
from hypothesis import settings

from workbench.engine import Engine

os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
os.environ.setdefault("PYTEST_QT_API", "pyside6")

settings.register_profile("quick", max_examples=100, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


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


def pytest_collection_finish():
    """Collecting imports torch and Qt, whose objects every later garbage collection would otherwise walk through."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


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
