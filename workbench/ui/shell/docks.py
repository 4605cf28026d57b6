"""Where the panels stand."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import PySide6QtAds as ads
from PySide6.QtCore import QByteArray, QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QSplitter, QWidget

from workbench.ui import widgets

W = TypeVar("W", bound=QWidget)

LAYOUT_VERSION = 1

ON_DEMAND = ("shapes", "profile", "assembly", "sweep", "tune")  # closed until their action, of that name, is run
# A new panel joins one of these groups. Its key is stored in the user's layout.
_GROUPS = {
    "problem": ("reference", "sizes", "outline", "folder", "options"),
    "result": ("heatmap", "verdict", "errors", "history", *ON_DEMAND),
    "output": ("diagnostics", "log", "timings", "samples"),
}
PANELS = [key for group in _GROUPS.values() for key in group]


class _Seat(QWidget):
    """Keeps a panel's place, and asks for the panel when it comes into sight."""

    def __init__(self, ask: Callable[[], QWidget]) -> None:
        super().__init__()
        self._ask = ask
        self._layout = widgets.column(self)

    def take(self, panel: QWidget) -> None:
        self._layout.addWidget(panel)
        if self.isVisible():
            panel.show()

    def showEvent(self, event: QShowEvent) -> None:
        self._ask()


class Docks:
    def __init__(
        self,
        parent: QWidget,
        editor: QWidget,
        panels: dict[str, QWidget],
        panel_of: Callable[[str], QWidget] | None = None,
    ) -> None:
        """Unless `panels` are all, `panel_of` gives any, the same each time. If it has to make one, it calls `fill`."""
        self._panel_of = panel_of or panels.__getitem__
        self._seats = {key: _Seat(partial(self._panel_of, key)) for key in PANELS}
        flag = ads.CDockManager.eConfigFlag
        ads.CDockManager.setConfigFlags(flag.DefaultOpaqueConfig)
        for option, on in (
            (flag.DisableStylesheet, True),
            (flag.ActiveTabHasCloseButton, False),
            (flag.DockAreaHasUndockButton, False),
            (flag.DockAreaCloseButtonClosesTab, True),
            (flag.DockAreaDynamicTabsMenuButtonVisibility, True),
            (flag.MiddleMouseButtonClosesTab, True),
            (flag.DisableTabTextEliding, True),
        ):
            ads.CDockManager.setConfigFlag(option, on)
        self.manager = ads.CDockManager(parent)
        self.docks = {key: self._dock(key, seat) for key, seat in self._seats.items()}
        self._centre = self._dock("editor", editor)
        centre = self.manager.setCentralWidget(self._centre)
        areas: dict[str, ads.CDockAreaWidget] = {}
        for group, side, beside in (
            ("problem", ads.RightDockWidgetArea, lambda: None),
            ("result", ads.BottomDockWidgetArea, lambda: areas["problem"]),
            ("output", ads.BottomDockWidgetArea, lambda: centre),
        ):
            first, *others = (self.docks[key] for key in _GROUPS[group])
            areas[group] = self.manager.addDockWidget(side, first, beside())
            for dock in others:
                self.manager.addDockWidgetTabToArea(dock, areas[group])
            first.setAsCurrentTab()
        for key in ON_DEMAND:
            self.docks[key].toggleView(False)
        self._default = self.save()
        self._stretch_alike()
        settled = QTimer(self.manager, singleShot=True)
        settled.timeout.connect(self._stretch_alike)
        for changed in (self.manager.dockAreasAdded, self.manager.dockAreasRemoved):
            changed.connect(settled.start)
        for key, panel in panels.items():
            self.fill(key, panel)

    def _stretch_alike(self) -> None:
        """Keep the proportions when the window is resized.

        The library would let the editor alone give way, down to nothing, and sets that anew when a panel moves.
        """
        for splitter in self.manager.findChildren(QSplitter):
            for index in range(splitter.count()):
                splitter.setStretchFactor(index, 0)

    def _dock(self, key: str, widget: QWidget) -> ads.CDockWidget:
        dock = ads.CDockWidget(self.manager, key.capitalize())
        dock.setObjectName(key)
        dock.setWidget(widget, ads.CDockWidget.eInsertMode.ForceNoScrollArea)
        return dock

    def fill(self, key: str, panel: W) -> W:
        self._seats[key].take(panel)
        return panel

    def reveal(self, key: str, focus: bool = False) -> None:
        dock = self.docks[key]
        if dock.isClosed():
            dock.toggleView(True)
        dock.setAsCurrentTab()
        if focus:
            dock.activateWindow()
            widget = self._panel_of(key)
            widget.setFocus()
            widget.focusNextChild()

    def bring_forward(self, key: str) -> None:
        """Like `reveal`, but a panel that the user has closed stays closed."""
        if not self.docks[key].isClosed():
            self.docks[key].setAsCurrentTab()

    def is_showing(self, key: str) -> bool:
        return not self.docks[key].isClosed() and self.docks[key].isCurrentTab()

    def save(self) -> bytes:
        return bytes(self.manager.saveState(LAYOUT_VERSION).data())

    def restore(self, layout: bytes) -> bool:
        restored = bool(self.manager.restoreState(QByteArray(layout), LAYOUT_VERSION))
        self._stretch_alike()
        return restored

    def reset(self) -> None:
        self.restore(self._default)
        self.share_space()

    def share_space(self) -> None:
        """Give the default layout its proportions, at the window's present size."""
        editor, reference = self._centre.dockAreaWidget(), self.docks["reference"].dockAreaWidget()
        width, height = self.manager.width(), self.manager.height()
        editor.parentSplitter().parentWidget().setSizes([round(width * 0.575), round(width * 0.425)])
        below = max(round(height * 0.22), 172)
        self.manager.setSplitterSizes(editor, [height - below, below])
        self.manager.setSplitterSizes(reference, [round(height * 0.37), round(height * 0.63)])
