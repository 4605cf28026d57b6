"""Puts one window through mixed runs, cancels and crashes, and fails if processes, descriptors or memory grow.

python benchmarks/window_soak.py [--runs 300]
"""

import argparse
import gc
import random
from collections import Counter

import psutil
from window_driver import Window, click, machine, pause, real_window, run, until

from workbench.core.request import Source
from workbench.formats.problems import OpenedProblem

PROBLEM = """import torch
N = 8
class Model(torch.nn.Module):
    def forward(self, x): return x.relu()
def get_inputs(): return [torch.randn(N, 48, 64)]
def get_init_inputs(): return []
"""
CANDIDATE = """import torch
class ModelNew(torch.nn.Module):
    def forward(self, x):
        y = x.clamp(min=0)  # run {number}
        {line}
        return y
"""
# The action, the line that decides how it ends, the status, and the share of the runs.
KINDS = {
    "pass": ("check", "pass", "ok", 30),
    "wrong": ("check", "y[..., -1] += 1", "incorrect", 25),
    "raise": ("check", "raise ValueError('planted')", "runtime_error", 10),
    "syntax": ("compile", "y +", "compile_error", 8),
    "flood": ("check", "print('noise\\n' * 20000)", "ok", 5),
    "bench": ("bench", "pass", "ok", 4),
    "shapes": ("shapes", "pass", "ok", 2),
    "cancel": ("check", "print('spinning', flush=True); __import__('time').sleep(600)", "cancelled", 8),
    "crash": ("check", "__import__('ctypes').string_at(0)", "crashed", 8),
}
MEMORY_SLACK_MIB = 15  # the allocator's own ups and downs


def step(window: Window, kind: str, number: int) -> None:
    action, line, status, _ = KINDS[kind]
    text, old = CANDIDATE.format(number=number, line=line), window.tabs.current
    if number % 10 == 0:
        window.files.open_copy(Source("soak.py", text), OpenedProblem("relu", Source("relu.py", PROBLEM)))
        if old in window.tabs.buffers:
            window.tabs.remove(old)
    else:
        old.editor.set_text(text)
    if kind != "cancel":
        run(window, action, status)
    else:
        click(window, action)
        until(lambda: "spinning" in window.panels.log.view.toPlainText())
        click(window, "cancel")
        until(lambda: window.store.state.job is None)
        assert window.store.state.results.latest.result.status == status
    until(lambda: window.panels.heatmap.settled)


def census(window: Window, number: int) -> dict[str, int]:
    """Taken at rest after a passing run, so that each is of the same state."""
    step(window, "pass", number + 1)
    pause(6)
    until(lambda: not window.tasks.running and not window.plot_preload.busy)
    gc.collect()
    own = psutil.Process()
    counts = {
        "processes": len(own.children(recursive=True)),
        "descriptors": own.num_fds(),
        "threads": own.num_threads(),
        "memory MiB": own.memory_info().rss >> 20,
        "workers MiB": sum(child.memory_info().rss for child in own.children(recursive=True)) >> 20,
    }
    print(f"after {number:4} runs: " + ", ".join(f"{count} {name}" for name, count in counts.items()), flush=True)
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    plan = random.Random(0).choices(list(KINDS), [kind[3] for kind in KINDS.values()], k=runs)
    with real_window(precompile_headers=False) as window:
        print(machine(window), dict(Counter(plan)), sep="\n", flush=True)
        window.store.set_options(compile_modes=())
        for number, kind in enumerate([*KINDS, *KINDS]):  # whatever is made once is made before the first count
            step(window, kind, number)
        counts = [census(window, 0)]
        for number, kind in enumerate(plan, 1):
            step(window, kind, number)
            if number % 100 == 0 or number == runs:
                counts.append(census(window, number))
    first, last = {name: min(count[name] for count in counts) for name in counts[0]}, counts[-1]
    slack = {"memory MiB": MEMORY_SLACK_MIB, "workers MiB": first["workers MiB"] // 10}
    if grown := [name for name in first if last[name] > first[name] + slack.get(name, 0)]:
        raise SystemExit(f"Grew: {', '.join(grown)}.")
    print("No growth.")


if __name__ == "__main__":
    main()
