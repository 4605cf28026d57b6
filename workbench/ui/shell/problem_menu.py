"""The Problem menu: each shipped problem with its ladder of kernels."""

import textwrap
from functools import partial

from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QMenu

from workbench import catalog
from workbench.ui import appearance, widgets
from workbench.ui.documents.files import Files
from workbench.ui.model.state import State, Store


def _need(kernel: catalog.Kernel) -> str:
    known = {"cpu": "for the CPU", "cuda": "needs a GPU"}
    return known.get(kernel.requires, f"needs {kernel.requires}" + ("" if kernel.requires[-1] == "a" else " or later"))


class ProblemMenu:
    """Adds a submenu for each shipped problem, which lists its kernels when it is opened."""

    def __init__(self, menu: QMenu, store: Store, files: Files) -> None:
        self._store, self._files = store, files
        self.ladders: dict[str, QMenu] = {}
        self._problems = {problem.name: problem for problem in catalog.problems()}
        for name in self._problems:
            ladder = self.ladders[name] = QMenu(widgets.menu_text(name), menu)
            ladder.setToolTipsVisible(True)
            ladder.aboutToShow.connect(partial(self._fill, name))
            menu.addMenu(ladder)
        store.watch(lambda state: (state.problem, state.theme), self._mark_current)

    def _mark_current(self, state: State) -> None:
        for name, ladder in self.ladders.items():
            current = state.problem is not None and state.problem.key == name
            ladder.setIcon(appearance.icon("passed", state.theme, "accent") if current else QIcon())

    def _fill(self, name: str) -> None:
        state, ladder = self._store.state, self.ladders[name]
        ladder.clear()
        ladder.addAction(widgets.menu_text(self._problems[name].description)).setEnabled(False)
        ladder.addSeparator()
        ladder.addAction("Open the &Starter for This Device").triggered.connect(lambda: self._files.open_starter(name))
        keep = ladder.addAction("&Use for the Current File")
        keep.triggered.connect(lambda: self._files.open_problem(name))
        keep.setEnabled(state.candidate is not None)
        ladder.addSeparator()
        for kernel in catalog.kernels(name):
            suits = kernel.suits(state.gpu)
            note = ""
            if state.environment:
                note = "suits this device" if suits else _need(kernel)
                note = "runs in the interpreter" if kernel.is_triton and state.gpu is None else note
            idea = textwrap.shorten(kernel.description, 80, placeholder="…")
            action = ladder.addAction(f"{widgets.menu_text(f'{kernel.name}:  {idea}')}\t{note}")
            action.setToolTip(widgets.tooltip(kernel.description))
            action.setIcon(appearance.icon("chip", state.theme, "good" if suits and state.environment else "muted"))
            action.triggered.connect(lambda _=False, kernel=kernel: self._files.open_kernel(kernel))
