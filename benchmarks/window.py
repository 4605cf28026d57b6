"""Times the real window from a kernel edit to the verdict on screen, on whatever device there is.

python benchmarks/window.py [--problem NAME] [--edits N] [--screenshot PATH [--kernel NAME] [--theme light]]
    [--tour FOLDER] [--triton] [--size full] [--wait SECONDS]
"""

import argparse
import re
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from window_driver import Window, machine, pause, real_window, run, until
from window_tour import tour

from workbench import catalog
from workbench.core.request import Source
from workbench.core.result import KernelResources
from workbench.source import triton_text

# The opening brace of the first kernel, or in a C++ file of the first function.
BODY = re.compile(r"__global__[^{;]*\{"), re.compile(r"^torch::Tensor \w+\([^{;]*\{", re.MULTILINE)


def edit_kernel(window: Window, original: str, kernels: Sequence[KernelResources]) -> None:
    """Add a line that changes the machine code but not the answer, with a number that no cache has seen."""
    number = 10**9 + time.time_ns() // 1000 % 10**9
    if in_triton := triton_text.entry_points([Source("candidate.py", original)]):
        heaviest = max(kernels, key=lambda kernel: kernel.registers)
        first = next(kernel for kernel in in_triton if kernel.line == heaviest.line).node.body[0]
        lines = original.split("\n")
        lines.insert(first.end_lineno, f"    if tl.num_programs(2) == {number}: return")
        window.tabs.current.editor.set_text("\n".join(lines))
        return
    cuda = BODY[0].search(original)
    end = (cuda or BODY[1].search(original)).end()
    line = f"if (gridDim.x == {number}u) return;" if cuda else f"volatile int edit = {number}; (void)edit;"
    window.tabs.current.editor.set_text(f"{original[:end]}\n    {line}{original[end:]}")


def time_edits(window: Window, problem: str, edits: int, triton: bool, size: str, wait_s: float) -> None:
    if triton:
        window.files.open_kernel(next(kernel for kernel in catalog.kernels(problem) if kernel.is_triton))
    else:
        window.files.open_starter(problem)
    window.store.set_options(size=size)
    original = window.tabs.current.editor.text()
    kernels = run(window, "check").kernels
    verdicts, pictures, builds = [], [], []
    for _ in range(edits):
        pause(0.5)
        started = time.perf_counter()
        edit_kernel(window, original, kernels)
        if wait_s:
            pause(wait_s)
            started = time.perf_counter()
        result = run(window, "check")
        verdicts.append(time.perf_counter() - started)
        until(lambda: window.panels.heatmap.settled)
        window.repaint()
        pictures.append(time.perf_counter() - started)
        builds.append(max(result.builds, key=lambda build: build.seconds))
    window.tabs.current.editor.load(original)
    median = statistics.median
    print(
        f"{problem:20} verdict {median(verdicts):5.2f} s ({min(verdicts):.2f} to {max(verdicts):.2f})"
        f"   with heatmap {median(pictures):5.2f} s"
        f"   build {median(b.seconds for b in builds):5.2f} s ({', '.join(sorted({b.kind for b in builds}))})",
        flush=True,
    )


def time_triton_errors(window: Window, problem: str, edits: int) -> None:
    """From an edit that only the compiler can fault to its mark in the editor."""
    editor = window.files.open_kernel(next(kernel for kernel in catalog.kernels(problem) if kernel.is_triton)).editor
    original, times = editor.text(), []
    run(window, "compile")
    for _ in range(edits):
        editor.set_text(original)
        until(lambda: not window.store.state.results.marks.diagnostics)
        pause(1)
        started = time.perf_counter()
        editor.set_text(original.replace("tl.arange(0, ", "tl.arange(0, 3 * ", 1))
        until(lambda: window.store.state.results.marks.diagnostics)
        times.append(time.perf_counter() - started)
    editor.load(original)
    print(f"{problem:20} error as you type {statistics.median(times):5.2f} s (worst {max(times):.2f})", flush=True)


def time_zoom(window: Window) -> None:
    """From a step of zoom to the finer tile on screen."""
    heatmap, times = window.panels.heatmap, []
    for _ in range(8 if heatmap.view else 0):
        before, started = heatmap.fine, time.perf_counter()
        heatmap.figure.plots[0].vb.scaleBy((0.6, 0.6))
        until(lambda: heatmap.settled)
        heatmap.repaint()
        if heatmap.fine is not before:
            times.append(1000 * (time.perf_counter() - started))
    if times:
        print(f"zoom to finer tile   median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")
    heatmap.whole.click()
    until(lambda: heatmap.settled)


def screenshot(window: Window, problem: str, kernel_name: str | None, path: Path) -> None:
    gpu = window.store.state.gpu
    suited = {kernel.name: kernel for kernel in catalog.kernels(problem) if kernel.suits(gpu)}
    top = [kernel for kernel in suited.values() if not kernel.is_triton][-1]
    editor = window.files.open_kernel(suited[kernel_name] if kernel_name else top).editor
    window.store.set_options(size="full" if gpu else "small")
    run(window, "check")
    until(lambda: window.panels.heatmap.settled)
    time_zoom(window)
    result = run(window, "bench")
    if result.kernels:
        line = min((kernel.line for kernel in result.kernels), key=lambda line: len(editor.line_text(line - 1)))
        editor.go_to(line + 3)
        editor.scroll_to(line - 4)
    until(lambda: window.panels.heatmap.settled)
    pause(0.3)
    if not window.grab().save(str(path)):
        raise SystemExit(f"Could not write {path}.")
    print(f"{path}: {result.summary}")


def main() -> None:
    names = [problem.name for problem in catalog.problems()]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--problem", choices=names, action="append", help="all five by default; may be repeated")
    parser.add_argument("--edits", type=int, default=5, help="for each problem; 0 measures nothing")
    parser.add_argument("--triton", action="store_true", help="edit the Triton rung's kernel with most registers")
    parser.add_argument("--size", choices=("small", "full"), default="small", help="at which the edits are checked")
    parser.add_argument("--wait", type=float, default=0, help="seconds between an edit and the click, not counted")
    parser.add_argument("--screenshot", type=Path, help="save a picture of a check and a benchmark at full size")
    parser.add_argument("--tour", type=Path, metavar="FOLDER", help="save pictures of the other panels, filled")
    parser.add_argument("--kernel", help="for the picture; by default the top rung that suits the device")
    parser.add_argument("--theme", choices=("dark", "light"), default="dark")
    arguments = parser.parse_args()
    measuring = arguments.edits > 0  # a picture alone need not wait for what only speeds up editing
    background = {"precompile_headers": measuring, "suggest_while_typing": measuring}
    with real_window((1920, 1080), theme=arguments.theme, **background) as window:
        print(machine(window), flush=True)
        until(lambda: not window.tasks.running)  # headers are precompiled once, and are no part of an edit
        for problem in (arguments.problem or names) if arguments.edits else ():
            time_edits(window, problem, arguments.edits, arguments.triton, arguments.size, arguments.wait)
            if arguments.triton:
                time_triton_errors(window, problem, arguments.edits)
        for buffer in window.tabs.buffers:
            window.tabs.remove(buffer)
        if arguments.screenshot:
            screenshot(window, (arguments.problem or ["deconv2d_softmax"])[0], arguments.kernel, arguments.screenshot)
        if arguments.tour:
            tour(window, (arguments.problem or ["deconv2d_softmax"])[0], arguments.tour)


if __name__ == "__main__":
    main()
