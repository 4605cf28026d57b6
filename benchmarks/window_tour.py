"""Fills the panels with real runs of a starter and saves six pictures, for `window.py --tour`."""

import re
from pathlib import Path

from window_driver import Window, click, pause, until

from workbench import catalog
from workbench.ui.panels.profile import ROOFLINE, TIMELINE


def tour(window: Window, problem: str, folder: Path) -> None:
    """A step that fails is photographed as it is, and the tour goes on."""
    folder.mkdir(parents=True, exist_ok=True)
    window.resize(1366, 768)
    pause(0.2)
    window.docks.reset()
    gpu = window.store.state.gpu is not None

    def finish() -> None:
        until(lambda: window.store.state.job is None)
        result = window.store.state.results.latest.result
        print(f"{result.action}: {result.status} in {result.elapsed_s:.1f} s: {result.summary}", flush=True)

    def run(action: str) -> None:
        click(window, action)
        finish()

    def picture(name: str) -> None:
        pause(0.4)
        window.grab().save(str(folder / f"{name}.png"))

    window.files.open_starter(problem)
    editor = window.tabs.current.editor
    window.store.set_options(size="full" if gpu else "small", compile_modes=(), cuda_graph=gpu)
    run("bench")
    window.store.set_options(cuda_graph=False)
    picture("1-benchmark")

    run("profile")
    window.panels.profile.switches.button(TIMELINE).click()
    if rows := window.panels.profile.table.rows():
        window.panels.profile.table.itemClicked.emit(rows[0], 0)
    window.docks.reveal("samples")
    picture("2-timeline")
    window.panels.profile.switches.button(ROOFLINE).click()
    window.docks.reveal("timings")
    picture("3-roofline")

    window.store.set_options(size="small")
    if window.panels.profile.profile_chosen.isEnabled():
        window.panels.profile.profile_chosen.click()
        finish()
        picture("4-findings")
    else:
        run("sweep")
        picture("4-sweep")

    window.store.set_options(size="full" if gpu else "small")
    if gpu:
        editor.set_text(re.sub(r"(THREADS = \d+;).*", r"\1  // tune: 128, 256, 2048", editor.text(), count=1))
    else:
        editor.set_text(editor.text() + "\nUNUSED = 1  # tune: 1, 2, 1 / 0\n")
    run("tune")
    picture("5-tune")

    editor = window.files.open_kernel(catalog.starter(problem, gpu=True)).editor
    run("assembly")
    if listing := window.panels.assembly.listing:
        lines = [line.line for line in listing.lines if line.line]
        editor.go_to(lines[len(lines) // 2] if lines else 1)
    picture("6-assembly")
