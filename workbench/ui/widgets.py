"""Small widgets that several panels share. A label here never reads a user's text as markup."""

import html
import re
from collections.abc import Callable, Mapping, Sequence

from PySide6.QtCore import QSize, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QComboBox,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QLineEdit,
    QPushButton,
    QSizePolicy,
    QStackedWidget,
    QTextBrowser,
    QToolButton,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
    QWidget,
)

from workbench.ui import appearance
from workbench.ui.model import wording
from workbench.ui.model.state import State, Store
from workbench.ui.model.theme import Tone

_AWAITED = "Waiting for the run…"
Choice = tuple[str, Callable[[], object]]


def label(text: str = "", muted: bool = False, wrap: bool = False) -> QLabel:
    widget = QLabel(text)
    widget.setTextFormat(Qt.TextFormat.PlainText)
    widget.setProperty("muted", muted)
    widget.setWordWrap(wrap)
    return widget


def page() -> QWidget:
    """A plain widget in the colour of the editor."""
    widget = QWidget()
    widget.setObjectName("page")
    return widget


def field(name: str, placeholder: str = "") -> QLineEdit:
    widget = QLineEdit(placeholderText=placeholder)
    widget.setAccessibleName(name)
    return widget


def browser(name: str) -> QTextBrowser:
    widget = QTextBrowser(openLinks=False)
    widget.setAccessibleName(name)
    widget.document().setDocumentMargin(10)
    return widget


def tooltip(text: str) -> str:
    """Qt guesses whether a tooltip is markup, so say that it is, and escape it."""
    return f"<p style='white-space:pre-wrap'>{html.escape(text)}</p>" if text else ""


def menu_text(text: str) -> str:
    return text.replace("&", "&&").replace("\t", " ")


def plain_title(menu_title: str) -> str:
    """A menu entry's title without its mnemonic, its keys and its ellipsis."""
    return re.sub(r"&(.)", r"\1", menu_title.partition("\t")[0]).removesuffix("…")


def row(*items: QWidget | None, margins: tuple[int, int, int, int] = (8, 4, 8, 4), spacing: int = 6) -> QHBoxLayout:
    """Widgets side by side. None is a stretch."""
    layout = QHBoxLayout()
    layout.setContentsMargins(*margins)
    layout.setSpacing(spacing)
    for item in items:
        if item is None:
            layout.addStretch()
        else:
            layout.addWidget(item)
    return layout


def column(parent: QWidget, *items: QWidget | QLayout) -> QVBoxLayout:
    layout = QVBoxLayout(parent)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(0)
    for item in items:
        if isinstance(item, QWidget):
            layout.addWidget(item)
        else:
            layout.addLayout(item)
    return layout


def tool_button(text: str, tip: str, icon: str | None = None, checkable: bool = False) -> QToolButton:
    button = QToolButton()
    button.setText(text)
    button.setToolTip(tip)
    button.setAccessibleName(tip)
    button.setCheckable(checkable)
    if icon:
        button.setIcon(appearance.neutral_icon(icon))
        button.setToolButtonStyle(
            Qt.ToolButtonStyle.ToolButtonTextBesideIcon if text else Qt.ToolButtonStyle.ToolButtonIconOnly
        )
    return button


def page_button(title: str) -> QToolButton:
    """One of the buttons that switch between the pages of a panel."""
    button = tool_button(title, "", checkable=True)
    button.setAccessibleName(title)
    button.setObjectName("pageButton")
    return button


def combo(name: str, choices: Sequence[tuple[str, object]] = ()) -> QComboBox:
    box = QComboBox()
    box.setAccessibleName(name)
    box.setToolTip(name)
    box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
    fill(box, choices, None)
    return box


def fill(box: QComboBox, choices: Sequence[tuple[str, object]], current: object) -> None:
    if [(box.itemText(i), box.itemData(i)) for i in range(box.count())] != list(choices):
        box.clear()
        for text, value in choices:
            box.addItem(text, value)
    box.setCurrentIndex(next((i for i, (_, value) in enumerate(choices) if value == current), 0))


def set_invalid(widget: QWidget, invalid: bool) -> None:
    if bool(widget.property("invalid")) != invalid:
        widget.setProperty("invalid", invalid)
        widget.style().polish(widget)


class Table(QTreeWidget):
    """Rows of text under a header."""

    def __init__(self, *headers: str) -> None:
        super().__init__()
        self.setHeaderLabels(list(headers))
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setAllColumnsShowFocus(True)
        self.header().setDefaultSectionSize(50)

    def add(self, *cells: str, data: object = None) -> QTreeWidgetItem:
        item = QTreeWidgetItem(self, [" ".join(cell.split("\n")) for cell in cells])
        for number, cell in enumerate(cells):
            item.setToolTip(number, tooltip(cell))
        item.setData(0, Qt.ItemDataRole.UserRole, data)
        return item

    def fit_columns(self) -> None:
        for number in range(self.columnCount() - 1):
            self.resizeColumnToContents(number)
            self.setColumnWidth(number, min(self.columnWidth(number) + 10, 320))

    def rows(self) -> list[QTreeWidgetItem]:
        return [item for number in range(self.topLevelItemCount()) if (item := self.topLevelItem(number))]


class ElidedLabel(QLabel):
    """A single line that is cut short with an ellipsis where room is tight. The tooltip has the whole text."""

    def __init__(self, muted: bool = False) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("muted", muted)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self._text = ""  # kept here, because changing QLabel's text lays the whole window out again
        super().setText(" ")

    def text(self) -> str:
        return self._text

    def setText(self, text: str) -> None:
        self._text = " ".join(text.split("\n"))
        self.setAccessibleName(self._text)
        self.setToolTip(tooltip(text))
        self.update()

    def paintEvent(self, event: QPaintEvent) -> None:
        area = self.contentsRect()
        text = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideRight, area.width())
        with QPainter(self) as painter:
            painter.drawText(area, self.alignment(), text)


class Panel(QStackedWidget):
    """Shows its content, or a line that says how to fill it."""

    def __init__(self, icon: str) -> None:
        super().__init__()
        self._usual_hint, self._awaited = "", False
        self._rebound: Mapping[str, str] = {}
        self.content = page()
        self.wanted_height = 0  # in pixels; a run that fills the page makes its panel this high if it is lower
        self.corner: QWidget | None = None  # tools to stand beside the buttons that switch the panel's pages
        self.hint = label(muted=True, wrap=True)
        self.hint.setAlignment(Qt.AlignmentFlag.AlignCenter)
        picture = label()
        picture.setAlignment(Qt.AlignmentFlag.AlignCenter)
        picture.setPixmap(appearance.neutral_icon(icon).pixmap(26))
        self._empty = page()
        self._empty_layout = layout = QVBoxLayout(self._empty)
        layout.setContentsMargins(24, 4, 24, 4)
        layout.addStretch()
        layout.addWidget(picture)
        layout.addWidget(self.hint)
        layout.addStretch()
        self.addWidget(self._empty)
        self.addWidget(self.content)

    def add_hint_button(self, title: str, act: Callable[[], object]) -> None:
        """Put a button under the hint."""
        button = QPushButton(title)
        button.clicked.connect(lambda: act())
        self._empty_layout.insertWidget(3, button, 0, Qt.AlignmentFlag.AlignHCenter)

    def filled_by(self, store: Store, *actions: str) -> None:
        """Name the actions that fill this panel. While one runs, the hint says to wait for it."""

        def render(state: State) -> None:
            self._awaited = state.job is not None and state.job.action in actions
            self._rebound = state.rebound
            self._write_hint()
            for button in self._empty.findChildren(QPushButton):
                button.setEnabled(state.job is None)

        store.watch(lambda state: (state.job and state.job.action, state.rebound), render)

    def show_hint(self, text: str) -> None:
        self._usual_hint = wording.prose(text)
        self._write_hint()
        self.setCurrentWidget(self._empty)

    def _write_hint(self) -> None:
        self.hint.setText(_AWAITED if self._awaited else wording.with_keys(self._usual_hint, self._rebound))

    def show_content(self) -> None:
        self.setCurrentWidget(self.content)

    def is_empty(self) -> bool:
        return self.currentWidget() is self._empty

    def minimumSizeHint(self) -> QSize:
        return QSize(200, 60)


class Notices(QWidget):
    """Bars that say something and offer what to do about it, without stopping the work."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._layout = column(self)
        self._layout.setSpacing(1)
        self.bars: dict[str, QFrame] = {}
        self._conditions: dict[str, Callable[[], object]] = {}
        self.hide()

    def post(
        self, key: str, text: str, *choices: Choice, tone: Tone = "warn", while_true: Callable[[], object] | None = None
    ) -> None:
        """A notice that describes something which may change goes at the first `review` that finds it untrue."""
        self.dismiss(key)
        if while_true:
            self._conditions[key] = while_true
        bar = self.bars[key] = QFrame()
        bar.setObjectName("notice")
        picture, message = label(), label(wording.prose(text), wrap=True)
        message.setObjectName("message")
        message.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        name = {"bad": "error", "warn": "warning"}.get(tone, "note")
        picture.setPixmap(appearance.icon(name, self._store.state.theme, tone).pixmap(16))
        layout = row(picture, message, margins=(10, 5, 6, 5), spacing=8)
        layout.setStretch(1, 1)
        for title, choose in choices:
            button = QPushButton(title)
            button.clicked.connect(lambda _=False, choose=choose: choose())
            layout.addWidget(button)
        close = tool_button("", "Dismiss", "close")
        close.clicked.connect(lambda: self.dismiss(key))
        layout.addWidget(close)
        bar.setLayout(layout)
        self._layout.addWidget(bar)
        self.show()

    def review(self) -> None:
        for key in [key for key, is_true in self._conditions.items() if not is_true()]:
            self.dismiss(key)

    def dismiss(self, key: str) -> None:
        self._conditions.pop(key, None)
        if bar := self.bars.pop(key, None):
            bar.hide()
            bar.deleteLater()
            self.setVisible(bool(self.bars))

    def text(self, key: str) -> str:
        message = self.bars[key].findChild(QLabel, "message") if key in self.bars else None
        return message.text() if message else ""
