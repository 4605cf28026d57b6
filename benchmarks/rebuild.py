"""How long a rebuild takes after each kind of edit, beside stock load_inline.

    python benchmarks/rebuild.py [CANDIDATE...] [--repeats 3] [--stock-jobs 1] [--errors-only]

The default candidates are the CUDA starters. Time runs from the request to its result, with a warm worker and
precompiled headers. Stock compiles cuda.cu whole after any of the edits, and main.cpp beside it, so one stock build
stands for all the rows but the error's. It needs two idle cores for each of --stock-jobs.
"""

import argparse
import math
import random
import re
import statistics
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workbench import catalog
from workbench.core.request import Request, Source
from workbench.engine import Engine
from workbench.source.embedded import static_calls

KERNEL_BODY = re.compile(r"__global__[^{;]*\{")
LAUNCH = re.compile(r"[\w:]+(?:<[^<>;]*>)?\s*<<<")
Candidate = tuple[str | None, str]  # its problem, if that is a shipped one, and its text


def unseen() -> int:
    return random.SystemRandom().randrange(2048, 2**31)


def edit_kernel(text: str) -> str:
    return KERNEL_BODY.sub(rf"\g<0> if (blockIdx.z == {unseen()}) return;", text, count=1)


def break_kernel(text: str) -> str:
    return KERNEL_BODY.sub(rf"\g<0> misspelt_{unseen()} = 0;", text, count=1)


def edit_host(text: str) -> str:
    return LAUNCH.sub(rf"(void){unseen()}, \g<0>", text, count=1)


def make_new(text: str) -> str:
    """Changes the kernel, the host code and the bindings, so that nothing of an earlier build can be used."""
    for call in static_calls.find_calls(Source("candidate.py", text)):
        for function in call.kwargs.get("functions") or ():
            text = re.sub(rf"\b{function}\b", f"{function}_{unseen()}", text)
    return edit_host(edit_kernel(text))


# The edit, and the kind of build that it must cause; None for a compile error.
ROWS: dict[str, tuple[Callable[[str], str], str | None]] = {
    "kernel body": (edit_kernel, "device"),
    "an error in a kernel": (break_kernel, None),
    "host code": (edit_host, "host"),
    "a file never seen before": (make_new, "full"),
}


def timed(engine: Engine, request: Request, kind: str | None) -> float:
    started = time.perf_counter()
    result = engine.run(request, lambda event: None, threading.Event())
    seconds = time.perf_counter() - started
    kinds = [build.kind for build in result.builds]
    if kinds != ([kind] if kind else []) or (kind is None and result.status != "compile_error"):
        raise SystemExit(f"Expected {kind or 'an error'}, but got {result.builds}: {result.summary}")
    return seconds


def compiling(text: str, stock: bool = False) -> Request:
    return Request("compile", Source("candidate.py", text), stock_build=stock)


def time_stock(text: str, errors_only: bool) -> tuple[float, float]:
    with Engine() as engine:
        engine.run(compiling("class ModelNew: pass"))
        built = math.nan if errors_only else timed(engine, compiling(edit_kernel(text), stock=True), "stock")
        # A build ends only when main.cpp is compiled too; the error shows in the log before that.
        cancel, started = threading.Event(), time.perf_counter()
        shown = []

        def listen(event: object) -> None:
            if "misspelt" in getattr(event, "text", ""):
                shown.append(time.perf_counter() - started)
                cancel.set()

        engine.run(compiling(break_kernel(text), stock=True), listen, cancel)
        print(f"stock: {built:.1f} s to build, {shown[0]:.1f} s to show an error", file=sys.stderr)
        return built, shown[0]


def time_fast(engine: Engine, candidate: Candidate, repeats: int, errors_only: bool) -> dict[str, float]:
    problem, text = candidate
    engine.run(compiling(text), lambda event: None, threading.Event())
    times = {
        row: [timed(engine, compiling(edit(text)), kind) for _ in range(repeats)]
        for row, (edit, kind) in ROWS.items()
        if kind is None or not errors_only
    }
    for row, edit in [("a typo's mark", break_kernel)] + [("marks while typing", edit_kernel)] * (not errors_only):
        lint = [Request("lint", Source("candidate.py", edit(text))) for _ in range(repeats + 1)]
        times[row] = [plainly_timed(engine, request) for request in lint][1:]
    if problem and not errors_only and engine.environment().gpus:
        source = catalog.problem(problem).source
        checks = [
            Request("check", Source("candidate.py", edit_kernel(text)), source, size="small")
            for _ in range(repeats + 1)
        ]
        times["kernel edit to verdict"] = [timed(engine, request, "device") for request in checks][1:]
    print(problem, {row: [round(one, 2) for one in seconds] for row, seconds in times.items()}, file=sys.stderr)
    return {row: statistics.median(seconds) for row, seconds in times.items()}


def plainly_timed(engine: Engine, request: Request) -> float:
    started = time.perf_counter()
    engine.run(request, lambda event: None, threading.Event())
    return time.perf_counter() - started


def read_candidates(paths: list[Path]) -> list[Candidate]:
    names = [problem.name for problem in catalog.problems()]
    if not paths:
        return [(name, catalog.starter(name, gpu=True).source.text) for name in names]
    return [(next((name for name in names if name in str(path)), None), path.read_text()) for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("candidates", nargs="*", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--stock-jobs", type=int, default=1, help="stock builds at once; 0 leaves stock out")
    parser.add_argument("--errors-only", action="store_true", help="time only how soon an error shows")
    arguments = parser.parse_args()
    candidates = read_candidates(arguments.candidates)
    with Engine() as engine, ThreadPoolExecutor(max(arguments.stock_jobs, 1)) as pool:
        texts = [text for _, text in candidates if arguments.stock_jobs]
        pending = pool.map(lambda text: time_stock(text, arguments.errors_only), texts)
        engine.prepare(lambda event: None, threading.Event())
        stock = list(pending)
        engine.warm()
        fast = [time_fast(engine, candidate, arguments.repeats, arguments.errors_only) for candidate in candidates]
    print("| Change | Workbench, s | Stock, s | Ratio | Each candidate, s |\n|---|---|---|---|---|")
    for row in dict.fromkeys(row for times in fast for row in times):
        ours = [times[row] for times in fast if row in times]
        beside = " | "
        if stock and row in ROWS:
            theirs = [times[ROWS[row][1] is None] for times in stock]
            ratio = statistics.median(slow / quick for slow, quick in zip(theirs, ours, strict=True))
            beside = f"{statistics.median(theirs):.1f} | {ratio:.0f}×"
        print(f"| {row} | {statistics.median(ours):.2f} | {beside} | {', '.join(f'{one:.2f}' for one in ours)} |")


if __name__ == "__main__":
    main()
