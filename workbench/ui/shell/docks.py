"""Lays out the editor and the panels in docks that the user can move, and saves and restores that layout."""

from collections.abc import Callable, Iterable
from typing import Any

import PySide6QtAds as ads
from PySide6.QtCore import QByteArray, Qt, QTimer
from PySide6.QtWidgets import QApplication, QSplitter, QWidget

from workbench.ui import widgets
from workbench.ui.model import layouts
from workbench.ui.shell.page_stack import PageStack
from workbench.ui.shell.panel_spec import PageSpec, PanelSpec, Place
from workbench.ui.shell.panel_table import FILES, REFERENCE, Panels

_DRAG_POLL_MS = 100


def _resize_part(splitter: QSplitter, part: QWidget, pixels: int) -> None:
    """The other parts give or take the difference in proportion to their sizes."""
    sizes, own = splitter.sizes(), splitter.indexOf(part)
    share = (sum(sizes) - pixels) / max(sum(sizes) - sizes[own], 1)
    splitter.setSizes([pixels if index == own else round(size * share) for index, size in enumerate(sizes)])


class Docks:
    """The editor in the centre, and a dock for each panel. `docks` and `stacks` go by panel, the methods by page."""

    def __init__(self, parent: QWidget, editor: QWidget, widget_of: Callable[[PageSpec[Any]], QWidget]) -> None:
        """`widget_of` returns a page's widget. The first time, it makes the widget and passes it to `fill`."""
        self._widget_of = widget_of
        self._pages = {page.key: page for page in Panels.specs}
        flag = ads.CDockManager.eConfigFlag
        ads.CDockManager.setConfigFlags(flag.DefaultOpaqueConfig)
        for option, on in (
            (flag.DisableStylesheet, True),
            (flag.ActiveTabHasCloseButton, False),
            (flag.DockAreaHasUndockButton, False),
            (flag.DockAreaCloseButtonClosesTab, True),
            (flag.DockAreaHideDisabledButtons, True),
            (flag.DockAreaDynamicTabsMenuButtonVisibility, True),
            (flag.MiddleMouseButtonClosesTab, True),
            (flag.DisableTabTextEliding, True),
        ):
            ads.CDockManager.setConfigFlag(option, on)
        self.manager = ads.CDockManager(parent)
        panels = Panels.panel_specs()
        self.stacks = {panel.key: PageStack(Panels.pages_of(panel), widget_of) for panel in panels}
        self.docks = {panel.key: self._dock(panel.key, panel.title, self.stacks[panel.key]) for panel in panels}
        self.docks[REFERENCE.key].setFeature(ads.CDockWidget.DockWidgetClosable, False)
        self._centre = self._dock("editor", "Editor", editor)
        centre = self.manager.setCentralWidget(self._centre)
        top_right = self._add_area("top_right", ads.RightDockWidgetArea, None)
        top_right.setAllowedAreas(ads.OuterDockAreas)  # no panel can be dropped where it would cover the Reference
        self._add_area("bottom_right", ads.BottomDockWidgetArea, top_right)
        self._add_area("under_editor", ads.BottomDockWidgetArea, centre)
        self._add_area("side_bar", ads.LeftDockWidgetArea, None)
        for panel in panels:
            if panel.starts_closed:
                self.docks[panel.key].toggleView(False)
        self._default = self.save()
        self._keep_proportions()
        settled = QTimer(self.manager, singleShot=True)
        settled.timeout.connect(self._keep_proportions)
        for changed in (self.manager.dockAreasAdded, self.manager.dockAreasRemoved):
            changed.connect(settled.start)
        for dock in self.docks.values():
            dock.topLevelChanged.connect(lambda: QTimer.singleShot(0, self.manager, self._keep_on_screen))

    def _add_area(
        self, place: Place, side: ads.DockWidgetArea, beside: ads.CDockAreaWidget | None
    ) -> ads.CDockAreaWidget:
        first, *others = (self.docks[panel.key] for panel in Panels.panel_specs() if panel.place == place)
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

    def _keep_on_screen(self) -> None:
        """The library floats a panel at the pointer, however near the screen's edge that is."""
        if QApplication.mouseButtons() != Qt.MouseButton.NoButton:  # it may be on its way to another screen
            QTimer.singleShot(_DRAG_POLL_MS, self.manager, self._keep_on_screen)
            return
        for floating in self.manager.floatingWidgets():
            room = floating.screen().availableGeometry()
            margins = floating.frameSize() - floating.size()
            floating.resize(floating.size().boundedTo(room.size() - margins))
            size = floating.frameSize()
            floating.move(
                max(room.left(), min(floating.x(), room.left() + room.width() - size.width())),
                max(room.top(), min(floating.y(), room.top() + room.height() - size.height())),
            )

    def _dock(self, key: str, title: str, widget: QWidget) -> ads.CDockWidget:
        dock = ads.CDockWidget(self.manager, title)
        dock.setObjectName(key)
        dock.setWidget(widget, ads.CDockWidget.eInsertMode.ForceNoScrollArea)
        return dock

    def fill(self, key: str, page: QWidget) -> None:
        """Put a page in its panel. A page retitles the panel's tab by setting its own window title."""
        panel = self._pages[key].panel.key
        self.stacks[panel].hold(key, page)
        page.windowTitleChanged.connect(self.docks[panel].setWindowTitle)

    def reveal(self, key: str, focus: bool = False) -> None:
        """Show a page, opening its panel if that is closed."""
        page = self._pages[key]
        self.stacks[page.panel.key].show_page(key)
        self.reveal_panel(page.panel)
        if focus:
            self.docks[page.panel.key].activateWindow()
            widget = self._widget_of(page)
            widget.setFocus()
            if widget.focusProxy() is None:
                widget.focusNextChild()

    def reveal_panel(self, panel: PanelSpec) -> None:
        """Show a panel at whichever page it is on."""
        dock = self.docks[panel.key]
        if dock.isClosed():
            dock.toggleView(True)
            if panel is FILES:
                self._fit_side_bar()
        dock.setAsCurrentTab()

    def toggle_side_bar(self) -> None:
        if self.docks[FILES.key].isClosed():
            self.reveal_panel(FILES)
        else:
            self.docks[FILES.key].toggleView(False)

    def _fit_side_bar(self) -> None:
        """Open the side bar no wider than it needs to be."""
        area = self.docks[FILES.key].dockAreaWidget()
        splitter = area.parentSplitter()
        if splitter is not self.manager.rootSplitter() or splitter.orientation() != Qt.Orientation.Horizontal:
            return
        _resize_part(splitter, area, max(layouts.SIDE_BAR_PIXELS, self.stacks[FILES.key].minimumSizeHint().width()))

    def fit_height(self, key: str) -> None:
        """Make a page's panel as high as the page wants, up to half of its column."""
        spec = self._pages[key]
        page, area = self._widget_of(spec), self.docks[spec.panel.key].dockAreaWidget()
        splitter = area.parentSplitter()
        if not isinstance(page, widgets.Panel) or splitter.orientation() != Qt.Orientation.Vertical:
            return
        wanted = min(page.wanted_height + area.titleBar().height(), splitter.height() // 2)
        if area.height() < wanted:
            _resize_part(splitter, area, wanted)

    def bring_forward(self, key: str) -> None:
        """Like `reveal`, but a panel that the user has closed stays closed."""
        if not self.docks[self._pages[key].panel.key].isClosed():
            self.reveal(key)

    def is_showing(self, key: str) -> bool:
        dock = self.docks[self._pages[key].panel.key]
        return not dock.isClosed() and dock.isCurrentTab() and key in self.front_pages()

    def front_pages(self) -> tuple[str, ...]:
        """The page that each panel is on."""
        return tuple(stack.current for stack in self.stacks.values())

    def save(self) -> bytes:
        return bytes(self.manager.saveState(layouts.VERSION).data())

    def restore(self, layout: bytes, front_pages: Iterable[str] = ()) -> bool:
        layout, migrated_pages = layouts.migrate(layout)
        restored = bool(self.manager.restoreState(QByteArray(layout), layouts.VERSION))
        for key in (*migrated_pages, *front_pages):
            if page := self._pages.get(key):
                self.stacks[page.panel.key].show_page(key)
        self._keep_proportions()
        QTimer.singleShot(0, self.manager, self._keep_on_screen)
        return restored

    def reset(self) -> None:
        self.restore(self._default, (Panels.pages_of(panel)[0].key for panel in Panels.panel_specs()))
        self.share_space()

    def share_space(self) -> None:
        """Give the default layout its proportions, at the window's present size."""
        editor, top_right = self._centre.dockAreaWidget(), self.docks[REFERENCE.key].dockAreaWidget()
        width, height = self.manager.width(), self.manager.height()
        self.manager.rootSplitter().setSizes([layouts.SIDE_BAR_PIXELS, round(width * 0.575), round(width * 0.425)])
        below = max(round(height * 0.24), 190)
        self.manager.setSplitterSizes(editor, [height - below, below])
        self.manager.setSplitterSizes(top_right, [round(height * 0.35), round(height * 0.65)])
        if not self.docks[FILES.key].isClosed():
            self._fit_side_bar()
