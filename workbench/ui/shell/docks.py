"""Lays out the editor and the panels in docks that the user can move, and saves and restores that layout."""

from collections.abc import Callable
from functools import partial
from typing import Any

import PySide6QtAds as ads
from PySide6.QtCore import QByteArray, QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QSplitter, QWidget

from workbench.ui import widgets
from workbench.ui.shell.panel_spec import PanelSpec, Place
from workbench.ui.shell.panel_table import Panels

LAYOUT_VERSION = 1


class _Placeholder(QWidget):
    """Fills a dock until its panel is made, and has the panel made when the dock first comes into sight."""

    def __init__(self, panel: Callable[[], QWidget]) -> None:
        super().__init__()
        self.panel = panel
        self._layout = widgets.column(self)

    def hold(self, panel: QWidget) -> None:
        self._layout.addWidget(panel)
        if self.isVisible():
            panel.show()

    def showEvent(self, event: QShowEvent) -> None:
        self.panel()


class Docks:
    """The editor in the centre, and a dock for each row of the table of panels, by the row's key."""

    def __init__(self, parent: QWidget, editor: QWidget, panel_of: Callable[[PanelSpec[Any]], QWidget]) -> None:
        """`panel_of` returns a row's widget. The first time, it makes the widget and passes it to `fill`."""
        self._placeholders = {spec.key: _Placeholder(partial(panel_of, spec)) for spec in Panels.specs}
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
        self.docks = {spec.key: self._dock(spec.key, spec.title, self._placeholders[spec.key]) for spec in Panels.specs}
        self._centre = self._dock("editor", "Editor", editor)
        centre = self.manager.setCentralWidget(self._centre)
        self._top_right = self._docks_in("top_right")[0]
        top_right = self._add_area("top_right", ads.RightDockWidgetArea, None)
        self._add_area("bottom_right", ads.BottomDockWidgetArea, top_right)
        self._add_area("under_editor", ads.BottomDockWidgetArea, centre)
        for spec in Panels.specs:
            if spec.opened_by:
                self.docks[spec.key].toggleView(False)
        self._default = self.save()
        self._keep_proportions()
        settled = QTimer(self.manager, singleShot=True)
        settled.timeout.connect(self._keep_proportions)
        for changed in (self.manager.dockAreasAdded, self.manager.dockAreasRemoved):
            changed.connect(settled.start)

    def _docks_in(self, place: Place) -> list[ads.CDockWidget]:
        return [self.docks[spec.key] for spec in Panels.specs if spec.place == place]

    def _add_area(
        self, place: Place, side: ads.DockWidgetArea, beside: ads.CDockAreaWidget | None
    ) -> ads.CDockAreaWidget:
        first, *others = self._docks_in(place)
        area = self.manager.addDockWidget(side, first, beside)
        for dock in others:
            self.manager.addDockWidgetTabToArea(dock, area)
        first.setAsCurrentTab()
        return area

    def _keep_proportions(self) -> None:
        """Keep the proportions when the window is resized.

        The library would let the editor alone give way, down to nothing, and sets that anew when a panel moves.
        """
        for splitter in self.manager.findChildren(QSplitter):
            for index in range(splitter.count()):
                splitter.setStretchFactor(index, 0)

    def _dock(self, key: str, title: str, widget: QWidget) -> ads.CDockWidget:
        dock = ads.CDockWidget(self.manager, title)
        dock.setObjectName(key)
        dock.setWidget(widget, ads.CDockWidget.eInsertMode.ForceNoScrollArea)
        return dock

    def fill(self, key: str, panel: QWidget) -> None:
        """Put a panel in its dock. A panel retitles its tab by setting its own window title."""
        self._placeholders[key].hold(panel)
        panel.windowTitleChanged.connect(self.docks[key].setWindowTitle)

    def reveal(self, key: str, focus: bool = False) -> None:
        dock = self.docks[key]
        if dock.isClosed():
            dock.toggleView(True)
        dock.setAsCurrentTab()
        if focus:
            dock.activateWindow()
            widget = self._placeholders[key].panel()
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
        self._keep_proportions()
        return restored

    def reset(self) -> None:
        self.restore(self._default)
        self.share_space()

    def share_space(self) -> None:
        """Give the default layout its proportions, at the window's present size."""
        editor, top_right = self._centre.dockAreaWidget(), self._top_right.dockAreaWidget()
        width, height = self.manager.width(), self.manager.height()
        editor.parentSplitter().parentWidget().setSizes([round(width * 0.575), round(width * 0.425)])
        below = max(round(height * 0.22), 172)
        self.manager.setSplitterSizes(editor, [height - below, below])
        self.manager.setSplitterSizes(top_right, [round(height * 0.37), round(height * 0.63)])
