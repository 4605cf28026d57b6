"""The split editor: which tabs are in which of its two groups, and which group is active."""

import contextlib
from collections.abc import Iterator

from PySide6.QtCore import QPoint, Signal
from PySide6.QtWidgets import QApplication, QBoxLayout, QSplitter, QWidget

from workbench.ui.documents.buffer import Buffer
from workbench.ui.documents.tab_group import Page, SecondView, TabGroup, buffer_of, editor_of


class EditorGroups(QSplitter):
    """Two groups of tabs, of which the right one shows only while it has any. A file may have a tab in each."""

    switched = Signal()  # another tab or another group is in front
    view_added = Signal(object)  # the SecondView
    close_clicked = Signal(object)  # the Page
    menu_requested = Signal(object, QPoint)

    def __init__(self) -> None:
        super().__init__(handleWidth=1, childrenCollapsible=False)
        self.left, self.right = self.groups = TabGroup(), TabGroup()
        self.active = self.left
        self._rearranging = False
        for group in self.groups:
            self.addWidget(group)
            group.currentChanged.connect(lambda _, group=group: self._turn_to(group))
            group.tabBarClicked.connect(lambda index, group=group: self._clicked(group, index))
            group.close_clicked.connect(self.close_clicked)
            group.menu_requested.connect(self.menu_requested)
        self.right.hide()
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._focus_moved)

    @property
    def pages(self) -> list[Page]:
        return [*self.left.pages, *self.right.pages]

    @property
    def other(self) -> TabGroup:
        return self.right if self.active is self.left else self.left

    def group_of(self, page: Page) -> TabGroup:
        return self.right if self.right.indexOf(page) >= 0 else self.left

    def add(self, buffer: Buffer) -> None:
        with self._one_change():
            self.active.setCurrentIndex(self.active.addTab(buffer, ""))

    def show_page(self, page: Page) -> None:
        with self._one_change():
            self.active = self.group_of(page)
            self.active.setCurrentWidget(page)

    def show_buffer(self, buffer: Buffer) -> None:
        """Bring a file to the front: in the active group, unless its only tab is in the other."""
        if (page := self.active.page_of(buffer) or buffer) is not self.active.front:
            self.show_page(page)

    def focus_group(self, group: TabGroup) -> None:
        if page := group.front:
            self.show_page(page)
            editor_of(page).setFocus()

    def split(self, page: Page) -> None:
        """Show a tab's file in the other group too, and go there."""
        buffer = buffer_of(page)
        target = self.right if self.group_of(page) is self.left else self.left
        if (view := target.page_of(buffer)) is None:
            view = SecondView(buffer)
            buffer.editors.append(view.editor)
            self.view_added.emit(view)
            view.editor.go_to(*editor_of(page).caret_place())
        self._bring(view, target)

    def move_page(self, page: Page, target: TabGroup) -> None:
        if (there := target.page_of(buffer_of(page))) is None:
            self._bring(page, target)
        elif there is not page:
            self.close_one_view(page)
            self.show_buffer(buffer_of(page))
            self.focus_group(self.active)

    def close_one_view(self, page: Page) -> None:
        """Close one of a file's two tabs. The `Buffer` stays in either case, in the place of the tab that remains."""
        buffer = buffer_of(page)
        second = next(one for one in self.pages if isinstance(one, SecondView) and one.buffer is buffer)
        with self._one_change():
            if page is buffer:
                group = self.group_of(second)
                front = group.front
                self._take_out(buffer)
                group.insertTab(group.indexOf(second), buffer, "")
                group.setCurrentWidget(buffer if front is second or front is None else front)
                buffer.editors[0].go_to(*second.editor.caret_place())
            self._discard(second)
        self.focus_group(self.active)

    def remove(self, buffer: Buffer) -> None:
        with self._one_change():
            for page in self.pages:
                if isinstance(page, SecondView) and page.buffer is buffer:
                    self._discard(page)
            self._take_out(buffer)

    def _bring(self, page: Page, target: TabGroup) -> None:
        with self._one_change():
            if target.indexOf(page) < 0:
                self._take_out(page)
                target.addTab(page, "")
            target.setCurrentWidget(page)
            self.active = target
        editor_of(page).setFocus()

    def _take_out(self, page: Page) -> None:
        group = self.group_of(page)
        group.removeTab(group.indexOf(page))

    def _discard(self, view: SecondView) -> None:
        buffer = view.buffer
        buffer.editors.remove(view.editor)
        buffer.editor = buffer.editors[0]
        _hold_notices(buffer)
        self._take_out(view)
        view.deleteLater()

    @contextlib.contextmanager
    def _one_change(self) -> Iterator[None]:
        """Qt reports each step of a rearrangement. Listeners hear only of its end."""
        self._rearranging = True
        try:
            yield
            self._close_empty_group()
        finally:
            self._rearranging = False
        self._turn_to(self.active)

    def _close_empty_group(self) -> None:
        if not self.left.count() and (front := self.right.front):
            for page in self.right.pages:
                self._take_out(page)
                self.left.addTab(page, "")
            self.left.setCurrentWidget(front)
        if not self.right.count():
            self.active = self.left
            self.right.hide()
        elif self.right.isHidden():
            self.right.show()
            self.setSizes([self.width() // 2] * 2)

    def _turn_to(self, group: TabGroup) -> None:
        if self._rearranging:
            return
        self.active = group
        for each in self.groups:
            each.set_active(each is group)
        if page := group.front:
            buffer = buffer_of(page)
            buffer.editor = editor_of(page)
            _hold_notices(buffer if self.group_of(buffer).front is buffer else page)
            if self.other.isAncestorOf(self.window().focusWidget() or self):
                buffer.editor.setFocus()  # or typing would go to one file and the commands to another
        self.switched.emit()

    def _clicked(self, group: TabGroup, index: int) -> None:
        if group is not self.active and index >= 0:
            self.focus_group(group)

    def _focus_moved(self, old: QWidget | None, new: QWidget | None) -> None:
        if self._rearranging or not (new and self.other.isAncestorOf(new) and self.other.count()):
            return
        if old and not old.isVisible() and (front := self.active.front):
            editor_of(front).setFocus()  # a panel has closed, and Qt, not the user, chose where the focus went
        else:
            self._turn_to(self.other)


def _hold_notices(page: Page) -> None:
    """A file has one set of notices, which must be in a tab that is in sight."""
    notices, layout = buffer_of(page).notices, page.layout()
    if notices.parent() is not page and isinstance(layout, QBoxLayout):
        layout.insertWidget(0, notices)
        notices.setVisible(bool(notices.bars))
