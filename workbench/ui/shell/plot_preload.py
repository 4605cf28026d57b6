"""Makes the panels' figures ahead of need, without holding the window up.

pyqtgraph takes most of a second to load. Half of that is PySide building the classes that pyqtgraph names, which
belongs on the window's thread and is done here in short slices. The rest makes no Qt object, and goes to a thread.
"""

import gc
import importlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from PySide6.QtCore import QObject, QTimer

from workbench.ui.tasks import Tasks

_PAUSE_MS = 700  # since the last key
_SLICE_S = 0.003
_PLOTS = "workbench.ui.plots.canvas"
_QT_MODULES = ("QtCore", "QtGui", "QtWidgets", "QtOpenGL", "QtOpenGLWidgets", "QtTest")


def _load_plots() -> None:
    gc.disable()  # a collection would hold the interpreter, and with it the keyboard
    try:
        importlib.import_module(_PLOTS)
        gc.freeze()
    finally:
        gc.enable()


class PlotPreload(QObject):
    """Loads pyqtgraph and makes the usual figures in short steps, while the user is not typing."""

    def __init__(self, parent: QObject, tasks: Tasks, make_figures: Sequence[Callable[[], object]]) -> None:
        """Each of `make_figures` is one step, which a key press cannot interrupt."""
        super().__init__(parent)
        self._tasks, self._make_figures = tasks, make_figures
        self._steps: Iterator[bool] | None = None
        self._waiting: list[Callable[[], object]] = []
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self._work)

    @property
    def busy(self) -> bool:
        return self._steps is not None

    def start(self) -> None:
        if not self.busy:
            self._steps = self._all_steps()
            self._timer.start(_PAUSE_MS)

    def when_loaded(self, then: Callable[[], object]) -> None:
        """Call `then` once a figure can be made without waiting for an import."""
        if hasattr(sys.modules.get(_PLOTS), "Canvas"):  # a module is listed before its import has finished
            then()
        else:
            self._waiting.append(then)
            self.start()
            self.hurry()

    def stop(self) -> None:
        self._steps = None
        self._timer.stop()

    def hurry(self) -> None:
        """Go on at once, because a figure will soon be needed."""
        if self._timer.isActive():
            self._timer.start(0)

    def postpone(self) -> None:
        """Wait for the next pause in the typing."""
        if self._timer.isActive():
            self._timer.start(_PAUSE_MS)

    def _all_steps(self) -> Iterator[bool]:
        """Yields whether the next step may follow at once."""
        for name in _QT_MODULES:
            try:
                module = importlib.import_module(f"PySide6.{name}")
            except ImportError:  # pyqtgraph does without the last three
                continue
            for member in dir(module):
                getattr(module, member)  # PySide builds a class when it is first looked up
                yield True
        self._tasks.call(_load_plots, self._loaded)
        yield False
        for make_figure in self._make_figures:
            make_figure()
            yield True

    def _loaded(self, _: None) -> None:
        while self._waiting:
            self._waiting.pop()()
        self._timer.start(_PAUSE_MS)

    def _work(self) -> None:
        deadline = time.monotonic() + _SLICE_S
        for goes_on in self._steps or ():
            if not goes_on:
                return
            if time.monotonic() > deadline:
                self._timer.start(1)
                return
        self.stop()
