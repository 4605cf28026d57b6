"""The content of one panel: its pages, and the buttons that switch between them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QResizeEvent, QShowEvent
from PySide6.QtWidgets import QBoxLayout, QButtonGroup, QSizePolicy, QStackedWidget, QToolButton, QWidget

from workbench.ui import widgets
from workbench.ui.shell.panel_spec import PageSpec

_MARGIN_PIXELS = 6
_GAP_PIXELS = 2


class _Slot(QWidget):
    """Stands in for a page until it is made, and has the page made when it first comes into sight."""

    def __init__(self, make: Callable[[], QWidget]) -> None:
        super().__init__()
        self._make = make
        self._layout = widgets.column(self)

    def hold(self, page: QWidget) -> None:
        self._layout.addWidget(page)
        if self.isVisible():
            page.show()

    def showEvent(self, event: QShowEvent) -> None:
        self._make()


class PageStack(QWidget):
    """Shows one page at a time. Under the editor, where height is scarce, the buttons stand at the side."""

    def __init__(self, pages: Sequence[PageSpec[Any]], widget_of: Callable[[PageSpec[Any]], QWidget]) -> None:
        super().__init__()
        self._keys = [page.key for page in pages]
        self._slots = {page.key: _Slot(partial(widget_of, page)) for page in pages}
        self._stack = QStackedWidget()
        for slot in self._slots.values():
            self._stack.addWidget(slot)
        at_side = pages[0].panel.place == "under_editor"
        across, down = QBoxLayout.Direction.LeftToRight, QBoxLayout.Direction.TopToBottom
        layout = QBoxLayout(across if at_side else down, self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(0)
        self.buttons: dict[str, QToolButton] = {}
        self._corner_tools: list[QToolButton] = []
        if len(pages) > 1:
            layout.addWidget(self._switches(pages, down if at_side else across))
        layout.addWidget(self._stack, 1)

    @property
    def current(self) -> str:
        return self._keys[self._stack.currentIndex()]

    def show_page(self, key: str) -> None:
        self._stack.setCurrentWidget(self._slots[key])
        if self.buttons:
            self.buttons[key].setChecked(True)

    def hold(self, key: str, page: QWidget) -> None:
        self._slots[key].hold(page)
        if self.buttons and isinstance(page, widgets.Panel) and (corner := page.corner):
            self._strip.addWidget(corner)
            corner.setVisible(key == self.current)
            self.buttons[key].toggled.connect(corner.setVisible)
            self._corner_tools += corner.findChildren(QToolButton)

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Where the labels of the tools beside the pages' buttons would be cut, their icons stand alone."""
        for tool in self._corner_tools:
            tool.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        wanted = sum(
            button.sizeHint().width() + _GAP_PIXELS for button in (*self.buttons.values(), *self._corner_tools)
        )
        if wanted + 2 * _MARGIN_PIXELS > self.width():
            for tool in self._corner_tools:
                tool.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonIconOnly)

    def _switches(self, pages: Sequence[PageSpec[Any]], direction: QBoxLayout.Direction) -> QWidget:
        strip, group = widgets.page(), QButtonGroup(self)
        self._strip = layout = QBoxLayout(direction, strip)
        layout.setContentsMargins(_MARGIN_PIXELS, 5, _MARGIN_PIXELS, 1)
        layout.setSpacing(_GAP_PIXELS)
        for number, page in enumerate(pages):
            button = self.buttons[page.key] = widgets.page_button(page.title)
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            button.setSizePolicy(QSizePolicy.Policy.Minimum, QSizePolicy.Policy.Fixed)
            group.addButton(button, number)
            layout.addWidget(button)
        layout.addStretch()
        group.button(0).setChecked(True)
        group.idClicked.connect(self._stack.setCurrentIndex)
        return strip
