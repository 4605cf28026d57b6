"""Explain in the real window: the time from a click on a wrong cell to the marked line, and the docs' pictures."""

import argparse
import time
from pathlib import Path

from mutants import MUTANTS
from window_driver import Window, machine, pause, real_window, run, until

# isort: split
from PySide6.QtCore import QPointF, Qt
from PySide6.QtTest import QTest

from workbench import catalog
from workbench.core.request import Source
from workbench.core.result import Result
from workbench.formats import problems

PROBLEM = "conv_groupnorm_lse"
EXAMPLES = Path(__file__).parents[1] / "docs" / "examples"
BIAS_INDEX_LINE = 9


def wrong_kernels() -> dict[str, Source]:
    triton = next(kernel.source for kernel in catalog.kernels(PROBLEM) if kernel.is_triton)
    return {
        "CUDA starter": next(mutant for mutant in MUTANTS if mutant.problem == PROBLEM).source(),
        "Triton": Source(triton.name, triton.text.replace("peak + tl.log(total)", "tl.log(total)")),
    }


def click_wrong_cell(window: Window, checked: Result, rank: int) -> tuple[float, float]:
    """Click one of the worst elements. Returns the seconds until its line is marked, and until Explain has ended."""
    heatmap, editor, store = window.panels.heatmap, window.tabs.current.editor, window.store
    window.docks.reveal("heatmap")
    until(lambda: heatmap.coarse and heatmap.coarse[0].token == store.state.results.check.result.check.token, 30)
    row, column = heatmap.view.cell_of(checked.check.outputs[0].worst[rank].index)
    point = heatmap.figure.view.mapFromScene(heatmap.figure.plots[0].vb.mapViewToScene(QPointF(column, row)))
    before, started = store.state.results.latest, time.monotonic()
    QTest.mouseClick(heatmap.figure.view.viewport(), Qt.MouseButton.LeftButton, pos=point)
    if store.state.job is None:
        raise SystemExit("The click did not start Explain.")
    until(lambda: store.state.results.latest is not before)
    window.repaint()
    marked_s, first = time.monotonic() - started, store.state.results.latest.result
    line = first.explanation and first.explanation.origin.line
    if not line or first.explanation.element not in editor.message_under(line - 1):
        raise SystemExit(f"No line was marked. {first.summary} {first.explanation}")
    until(lambda: store.state.job is None)
    return marked_s, time.monotonic() - started


def time_clicks(window: Window, sizes: list[str]) -> None:
    print("| Kernel | Size | Click | Line marked | Steps done | Said |\n|---|---|---|---|---|---|")
    for name, source in wrong_kernels().items():
        window.files.open_copy(source, problems.shipped(PROBLEM))
        for size in sizes:
            window.store.set_options(size=size)
            checked = run(window, "check", "incorrect")
            for rank in range(2):
                marked_s, ended_s = click_wrong_cell(window, checked, rank)
                said = " ".join(window.store.state.results.latest.result.explanation.sentences)
                print(f"| {name} | {size} | {rank + 1} | {marked_s:.2f} s | {ended_s:.2f} s | {said} |", flush=True)


def take_pictures(window: Window, folder: Path) -> None:
    """Follows the example from its heatmap to its line, and into the thread."""
    folder.mkdir(parents=True, exist_ok=True)
    store, panel = window.store, window.panels.thread

    def picture(name: str) -> None:
        pause(0.5)
        window.grab().save(str(folder / f"explain-{name}.png"))

    def move(how: str) -> None:
        panel.buttons[how].click()
        until(lambda: not store.state.debugging.moving)
        print(f"{how}: {store.state.debugging.thread.message} {store.state.debugging.thread.variables}", flush=True)

    editor = window.files.open(EXAMPLES / "bias_relu_wrong.py").editor
    window.files.open_problem(str(EXAMPLES / "bias_relu.py"))
    store.set_options(size="full")
    marked_s, _ = click_wrong_cell(window, run(window, "check", "incorrect"), 0)
    print(f"The example's line was marked after {marked_s:.2f} s.", flush=True)
    picture("writer")

    window.panels.heatmap.explanation.text.linkActivated.emit("#debug")
    until(lambda: store.state.job is None)
    result = store.state.results.latest.result
    if not (result.debug and result.debug.active):
        raise SystemExit(f"The debugger did not start. {result.summary} {result.debug}")
    print(f"The debugger stopped after {result.elapsed_s:.1f} s: {result.debug.message}", flush=True)
    editor.mark_clicked.emit(BIAS_INDEX_LINE - 1)
    for how in ("continue", "step", "continue"):
        move(how)
    picture("thread")
    move("continue")


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Needs a GPU.")
    parser.add_argument("--sizes", nargs="*", default=["small", "full"], help="at which clicks are timed")
    parser.add_argument("--pictures", type=Path, help="take them, and save them in this folder")
    args = parser.parse_args()
    with real_window() as window:
        print(machine(window), flush=True)
        if args.pictures:
            take_pictures(window, args.pictures)
        if args.sizes:
            time_clicks(window, args.sizes)


if __name__ == "__main__":
    main()
