import json
import subprocess
import sys

import psutil
import pytest

from tests.waiting import wait_until

PROBLEM = """\
import torch
N = 2000
class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2
def get_inputs():
    return [torch.rand(N)]
def get_init_inputs():
    return []
"""


def answer(forward="x * 2", prelude=""):
    model = f"class ModelNew(torch.nn.Module):\n    def forward(self, x):\n        return {forward}\n"
    return f"import torch\n{prelude}\n{model}"


class Bench:
    """A folder of candidates beside their problem, and the real command."""

    def __init__(self, root):
        self.root = root
        self.folder = root / "answers"
        self.folder.mkdir()
        self.results = root / "answers.results.jsonl"
        self.log = root / "loads.log"
        (root / "double.py").write_text(PROBLEM)
        self.started = []

    def add(self, name, forward="x * 2", prelude=""):
        """Each load of the candidate is logged, with the process that made it."""
        note = f"import os\nwith open({str(self.log)!r}, 'a') as log: print({name!r}, os.getpid(), file=log)\n"
        (self.folder / f"{name}.py").write_text(answer(forward, note + prelude))

    def add_waiting(self, name):
        """Loads only once `release` has been called."""
        self.add(name, prelude=f"import time\nwhile not os.path.exists({str(self.root / 'go')!r}): time.sleep(0.02)")

    def release(self):
        (self.root / "go").touch()

    def loads(self):
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [(line.split()[0], int(line.split()[1])) for line in lines]

    def rows(self):
        return [json.loads(line) for line in self.results.read_text().splitlines()]

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "workbench", "batch", "answers", "--problem", "double.py", "--device", "cpu"]
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [*command, *arguments], cwd=self.root, stdout=pipe, stderr=pipe, text=True, **options
        )
        self.started.append(process)
        return process

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        out, errors = process.communicate()
        return subprocess.CompletedProcess(arguments, process.returncode, out, errors)

    def until(self, condition):
        wait_until(condition, limit_s=180)

    def until_workers_are_gone(self):
        def gone(pid):
            try:
                return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        self.until(lambda: all(gone(pid) for _, pid in self.loads()))


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    yield bench
    for process in bench.started:
        process.kill()
        process.communicate()
