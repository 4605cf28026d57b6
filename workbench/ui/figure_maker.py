"""Makes the panels' figures ahead of need.

Loading pyqtgraph and making a plot hold the window up for some tenths of a second. So that neither the launch, nor
typing, nor a verdict waits for that, it is done in a pause, or while the first run keeps the worker busy.
"""

from typing import Any

from PySide6.QtCore import QObject, QTimer

from workbench.ui.state import State, Store

_PAUSE_MS = 2500
_BETWEEN_MS = 30


class FigureMaker(QObject):
    def __init__(self, parent: QObject, store: Store, panels: list[Any]) -> None:
        """Each panel makes its `figure` when that is first read."""
        super().__init__(parent)
        self._panels = panels
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self._make_next)
        store.watch(lambda state: state.environment, self._wait)

    def hurry(self) -> None:
        self._timer.start(0)

    def stop(self) -> None:
        self._timer.stop()

    def postpone(self) -> None:
        if self._timer.isActive():
            self._timer.start(_PAUSE_MS)

    def _wait(self, state: State) -> None:
        if state.environment and self._panels:
            self._timer.start(_PAUSE_MS)

    def _make_next(self) -> None:
        if self._panels:
            _ = self._panels.pop(0).figure
            self._timer.start(_BETWEEN_MS)
