"""One strip of tabs. The editor has one, or two side by side when it is split."""

from PySide6.QtCore import QEvent, QObject, QPoint, Qt, Signal
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QTabWidget, QWidget

from workbench.ui.documents.buffer import Buffer
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.widgets import column


class SecondView(QWidget):
    """A file's tab in the other group. It shares the text and the undo history, and has its own caret and scroll."""

    def __init__(self, buffer: Buffer) -> None:
        super().__init__()
        self.buffer = buffer
        first = buffer.editors[0]
        self.editor = CodeEditor(first.cuda_file)
        self.editor.setAccessibleName("Editor, second view")
        self.editor.share_text_of(first)
        column(self, self.editor).setStretch(0, 1)
        self.setFocusProxy(self.editor)


Page = Buffer | SecondView


def buffer_of(page: Page) -> Buffer:
    return page.buffer if isinstance(page, SecondView) else page


def editor_of(page: Page) -> CodeEditor:
    return page.editor if isinstance(page, SecondView) else page.editors[0]


class TabGroup(QTabWidget):
    close_clicked = Signal(object)  # the Page
    menu_requested = Signal(object, QPoint)  # the Page, and the point on the screen

    def __init__(self) -> None:
        super().__init__(documentMode=True, tabsClosable=True, movable=True)
        bar = self.tabBar()
        bar.setElideMode(Qt.TextElideMode.ElideNone)
        bar.setExpanding(False)
        bar.installEventFilter(self)
        bar.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        bar.customContextMenuRequested.connect(self._ask_menu)
        self.tabCloseRequested.connect(lambda index: self.close_clicked.emit(self.widget(index)))

    @property
    def pages(self) -> list[Page]:
        return [page for index in range(self.count()) if isinstance(page := self.widget(index), Page)]

    @property
    def front(self) -> Page | None:
        page = self.currentWidget()
        return page if isinstance(page, Page) else None

    def page_of(self, buffer: Buffer) -> Page | None:
        return next((page for page in self.pages if buffer_of(page) is buffer), None)

    def set_active(self, active: bool) -> None:
        """Only the group that takes the commands has the accent on its front tab."""
        bar = self.tabBar()
        if bool(bar.property("inactive")) == active:
            bar.setProperty("inactive", not active)
            bar.style().polish(bar)
            bar.update()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """The middle button closes a tab."""
        released = event.type() == QEvent.Type.MouseButtonRelease
        if released and isinstance(event, QMouseEvent) and event.button() == Qt.MouseButton.MiddleButton:
            if page := self.widget(self.tabBar().tabAt(event.position().toPoint())):
                self.close_clicked.emit(page)
            return True
        return False

    def _ask_menu(self, point: QPoint) -> None:
        if page := self.widget(self.tabBar().tabAt(point)):
            self.menu_requested.emit(page, self.tabBar().mapToGlobal(point))
