"""Times every CUDA rung of every shipped problem beside eager PyTorch, torch.compile and the floor.

    python benchmarks/kernels.py [PROBLEM ...] [--chart docs/images/kernels.svg]

It needs an NVIDIA GPU, and prints Markdown. A rung is checked before it is timed, and one that fails gets no time.
"""

import argparse
import sys
from pathlib import Path

from engines import map_with_engines
from kernels_report import Bar, Ladder, chart, table

from workbench import catalog
from workbench.core.environment import Gpu
from workbench.core.request import Request
from workbench.engine import Engine

COMPILE_MODES = ("default", "max-autotune")
BASELINES = {"eager": "eager", "compile": "torch.compile", "compile max-autotune": "max-autotune"}
BUILDS_AT_ONCE = 6


def suited_rungs(problem: str, gpu: Gpu) -> list[catalog.Kernel]:
    return [kernel for kernel in catalog.kernels(problem) if kernel.suits(gpu) and not kernel.is_triton]


def measure(engine: Engine, problem: str, gpu: Gpu) -> tuple[Ladder, list[str]]:
    """The problem's ladder, and a line for everything that went wrong. The baselines race the top rung."""
    rungs = suited_rungs(problem, gpu)
    bars, faults, floor_ms = [], [], None
    for rung in rungs:
        modes = COMPILE_MODES if rung is rungs[-1] else ()
        source = catalog.problem(problem).source
        result = engine.run(Request("bench", rung.source, source, device=gpu.device, size="full", compile_modes=modes))
        print(f"{problem}/{rung.name}: {result.summary}", file=sys.stderr, flush=True)
        if result.status != "ok":
            faults.append(f"{problem}/{rung.name}: {result.summary}")
            continue
        faults += [f"{problem}: {finding.message}" for finding in result.findings if finding.code == "baseline_failed"]
        times_ms = {timing.name: timing.median_ms for timing in result.timings}
        bars.append(Bar(rung.name, times_ms.pop("candidate"), baseline=False))
        if modes:
            bars[:0] = [Bar(BASELINES[name], time_ms, baseline=True) for name, time_ms in times_ms.items()]
            floor_ms = result.roofline.floor_ms if result.roofline else None
    return Ladder(problem, tuple(bars), floor_ms), faults


def main() -> int:
    names = [problem.name for problem in catalog.problems()]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("problems", nargs="*", metavar="PROBLEM", help="by default, all of them")
    parser.add_argument("--chart", type=Path, help="also draw the result, as SVG")
    arguments = parser.parse_args()
    if unknown := set(arguments.problems) - set(names):
        parser.error(f"no problem is called {', '.join(sorted(unknown))}; choose from {', '.join(names)}")
    problems = arguments.problems or names

    with Engine() as engine:
        gpus = engine.environment().gpus
        if not gpus:
            parser.error("no NVIDIA GPU was found; `kernel-workbench doctor` shows what is missing")
        # Builds run side by side. Timings do not, as they would disturb each other.
        builds = [Request("compile", rung.source) for problem in problems for rung in suited_rungs(problem, gpus[0])]
        map_with_engines(lambda builder, request: builder.run(request), builds, BUILDS_AT_ONCE)
        measured = [measure(engine, problem, gpus[0]) for problem in problems]

    ladders = [ladder for ladder, _ in measured if ladder.best_baseline_ms]
    faults = [fault for _, found in measured for fault in found]
    print(f"{gpus[0].name}\n\n{table(ladders)}")
    for fault in faults:
        print(fault, file=sys.stderr)
    if arguments.chart:
        arguments.chart.write_text(chart(ladders, gpus[0].name), encoding="utf-8")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
