import os
import subprocess
import sys
from pathlib import Path

import pytest

from workbench.compiler.base import cache


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))


def start(script):
    opening = "import sys\nfrom workbench.compiler.base import cache\nlease = cache.Lease()\n"
    # -B: under a limit on file size, Python would leave a cut-off .pyc for every later import.
    return subprocess.Popen([sys.executable, "-Buc", opening + script], stdin=-1, stdout=-1, text=True)


def store(name, size=10):
    with cache.Lease() as lease:
        return lease.store(name, {"data": bytes(size)})


def has(name):
    with cache.Lease() as lease:
        return lease.find(name) is not None


def test_processes_that_want_one_entry_make_it_once():
    script = """
def make(folder):
    print("made")
    return {"data": b"x" * 5_000_000}
print("ready"); input()
print((lease.obtain("shared", make) / "data").stat().st_size)"""
    processes = [start(script) for _ in range(3)]
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        print(file=process.stdin, flush=True)
    printed = [word for process in processes for word in process.communicate()[0].split()]
    assert sorted(printed) == ["5000000"] * 3 + ["made"]


def test_a_lock_that_is_given_up_at_the_moment_of_asking_is_no_error(monkeypatch):
    refused, mkdir = [], os.mkdir

    def mkdir_as_the_holder_leaves(path, *arguments):
        if "making-" in str(path) and not refused:
            refused.append(path)
            raise FileExistsError
        mkdir(path, *arguments)

    monkeypatch.setattr(os, "mkdir", mkdir_as_the_holder_leaves)
    with cache.Lease() as lease:
        assert (lease.obtain("contended", lambda folder: {"data": b"whole"}) / "data").read_bytes() == b"whole"
    assert refused


def test_a_kill_in_mid_write_leaves_no_entry_no_lock_and_no_litter():
    with start("""
def make(folder):
    (folder / "half").write_bytes(b"x")
    print(folder); input()
lease.obtain("slow", make)""") as process:
        scratch = Path(process.stdout.readline().strip())
        cache.clear()
        assert scratch.exists()
        process.kill()
    assert not has("slow")
    with cache.Lease() as lease:
        assert (lease.obtain("slow", lambda folder: {"data": b"whole"}) / "data").read_bytes() == b"whole"
    assert not scratch.exists()


def test_a_damaged_entry_is_made_again():
    (store("entry") / "data").write_bytes(b"")
    assert not has("entry")
    assert (store("entry") / "data").stat().st_size == 10


def test_the_cap_drops_the_least_recently_used_but_nothing_in_use(monkeypatch):
    monkeypatch.setenv(cache.LIMIT_VARIABLE, "1")
    with cache.Lease() as lease:
        for age, name in enumerate(["in use", "unused", "used again"]):
            os.utime(store(name, 300_000), (age, age))
        os.utime(lease.find("in use"), (0, 0))
        assert has("used again")
        store("new", 300_000)
        assert [has(name) for name in ("in use", "unused", "used again", "new")] == [True, False, True, True]
    assert cache.usage().size_bytes == 900_000


def test_what_another_machine_may_be_using_stays_until_it_is_old(monkeypatch):
    """On NFS, the other machine's locks cannot be seen. Here they are let go, which looks the same."""
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(cache, "_machine", lambda: "other")
        with cache.Lease() as lease:
            scratch = lease.scratch()
    scratch.mkdir()
    store("used lately")
    os.utime(store("old"), (0, 0))
    cache.clear()
    assert (scratch.exists(), has("used lately"), has("old")) == (True, True, False)
    os.utime(scratch, (0, 0))
    cache.clear()
    assert (scratch.exists(), has("used lately")) == (False, False)


def test_usage_counts_and_clear_empties():
    assert cache.usage().entries == 0
    store("a"), store("b")
    assert (cache.usage().entries, cache.usage().size_bytes) == (2, 20)
    cache.clear()
    assert cache.usage().entries == 0


@pytest.mark.slow
def test_a_full_disk_is_named_and_the_next_build_works(tmp_path):
    """A limit on file size fails writes as a full disk does: first the compiler's, then our own."""
    with start("""
import pathlib, resource
from workbench.compiler.builder import Builder
for limit in (20_000, 10, resource.RLIM_INFINITY):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    builder = Builder(pathlib.Path.cwd(), pathlib.Path("c.py"), "sm_90", False, lambda event: None, lambda *_: None)
    call = {"no_implicit_headers": True, "is_python_module": False}
    builder.build_unreached("load_inline", ["m", "char big[100000] = {1};"], call, 1)
    print(builder.missing_tool, [attempt.build.kind for attempt in builder.attempts])""") as process:
        *full, mended = process.stdout.read().splitlines()
    assert [line.startswith("The disk is full") and line.endswith("[]") for line in full] == [True, True]
    assert mended == "None ['host']"
