"""A sheet that drops from a toolbar button."""

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtGui import QHideEvent, QKeyEvent, QShowEvent
from PySide6.QtWidgets import QApplication, QFrame, QVBoxLayout, QWidget

_MARGIN_PIXELS = 6


class Popover(QFrame):
    """Lies over the window, under `anchor`, until Esc is pressed or the focus moves elsewhere.

    It is a child of the window and no window of its own, so the keys of the commands keep working inside it.
    """

    shown = Signal(bool)
    escaped = Signal()

    def __init__(self, anchor: QWidget, content: QWidget, width: int) -> None:
        super().__init__(anchor.window())
        self.setObjectName("popover")
        self._anchor, self._content, self._width = anchor, content, width
        layout = QVBoxLayout(self)
        layout.setContentsMargins(*[_MARGIN_PIXELS] * 4)
        layout.addWidget(content)
        self.hide()

    def present(self) -> None:
        self._place()
        self.show()
        self.raise_()
        self._content.setFocus()

    def showEvent(self, event: QShowEvent) -> None:
        self.window().installEventFilter(self)
        _application().focusChanged.connect(self._focus_moved)
        self.shown.emit(True)

    def hideEvent(self, event: QHideEvent) -> None:
        self.window().removeEventFilter(self)
        _application().focusChanged.disconnect(self._focus_moved)
        self.shown.emit(False)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.hide()
            self.escaped.emit()
        else:
            super().keyPressEvent(event)

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest:
            self._place()
        return super().event(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._place()
        return False

    def _place(self) -> None:
        window = self.window()
        corner = self._anchor.mapTo(window, self._anchor.rect().bottomRight())
        width = min(max(self._width, self.minimumSizeHint().width()), window.width() - 2 * _MARGIN_PIXELS)
        height = max(self.heightForWidth(width), self.sizeHint().height())
        left = max(min(corner.x(), window.width() - _MARGIN_PIXELS) - width, _MARGIN_PIXELS)
        self.setGeometry(left, corner.y() + _MARGIN_PIXELS, width, height)

    def _focus_moved(self, _old: QWidget | None, new: QWidget | None) -> None:
        if new and new.window() is self.window() and not self.isAncestorOf(new) and new is not self._anchor:
            self.hide()


def _application() -> QApplication:
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    return application
