"""Batches on a real two-node Ray cluster, which is bound to loopback and reports no usage."""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest


@pytest.fixture
def cluster():
    # Short, because Ray's sockets are in it.
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as folder:
        environment = os.environ | {
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which, on any system, keeps Ray to loopback
            "RAY_TMPDIR": folder,
            "HOME": folder,
        }
        command = [sys.executable, str(Path(__file__).with_name("ray_nodes.py"))]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as holder:
            yield json.loads(holder.stdout.readline()) | {"environment": environment}


def node_of(pid, cluster):
    ancestors = {process.pid for process in psutil.Process(pid).parents()}
    return next(node for node, raylet in cluster["raylets"].items() if raylet in ancestors)


def test_the_jobs_of_a_killed_node_are_judged_on_the_other(bench, cluster):
    problem = bench.root / "double.py"
    problem.write_text(
        "import factor\nWORKLOADS = {'few': {'N': 5}}\n" + problem.read_text().replace("x * 2", "x * factor.TWO")
    )
    (bench.root / "factor.py").write_text("TWO = 2")
    (bench.folder / "factor.py").write_text("THREE = 3")
    for name in "ab":
        bench.add_waiting(name)
    threads = os.environ.get("OMP_NUM_THREADS")
    prelude = f"import factor\nassert os.environ.get('OMP_NUM_THREADS') == {threads!r}, 'not as in a local batch'"
    bench.add("c", "x * factor.THREE", prelude)
    bench.add("d", "os.abort()")
    options = "--ray", cluster["address"], "--builders", "0", "--no-timing", "--backward", "--json"
    process = bench.start(*options, env=cluster["environment"])
    bench.until(lambda: len(bench.loads()) == 2 or process.poll() is not None)
    assert process.poll() is None, process.communicate()
    head, other = cluster["raylets"]
    held = {node_of(pid, cluster): name for name, pid in bench.loads()}
    assert set(held) == {head, other}

    os.kill(cluster["raylets"][other], signal.SIGKILL)
    assert any("was lost" in line for line in process.stderr)
    bench.release()
    out, errors = process.communicate()

    assert (process.returncode, json.loads(out)["correct"]) == (0, 2), errors
    rows = sorted(bench.rows(), key=lambda row: row["id"])
    assert [row["status"] for row in rows] == ["ok", "ok", "incorrect", "crashed"]
    assert rows[0]["workloads"][0]["name"] == "few" and "with the gradient of x" in rows[0]["summary"]
    assert all(head in row["place"] for row in rows)
    assert [row["id"] for row in rows if row["attempts"] == 2] == [f"{held[other]}.py"]
    assert sorted(name for name, _ in bench.loads()) == sorted(["a", "b", "c", "d", held[other]])
    bench.until_workers_are_gone()
