"""The menu that a right click on a tab opens."""

from collections.abc import Callable, Iterable
from pathlib import Path

from PySide6.QtWidgets import QApplication, QMenu

from workbench.ui.documents.tab_group import Page, buffer_of
from workbench.ui.documents.tabs import Tabs


def close_pages(tabs: Tabs, pages: Iterable[Page]) -> None:
    """Close tabs one by one, and stop at the first that the user chooses to keep."""
    for page in pages:
        before = len(tabs.groups.pages)
        tabs.close_page(page)
        if len(tabs.groups.pages) == before:
            return


def tab_menu(tabs: Tabs, page: Page, show_in_tree: Callable[[Path], object]) -> QMenu:
    """The closing commands concern the tab's own group."""
    menu, groups, path = QMenu(tabs), tabs.groups, buffer_of(page).home
    group = groups.group_of(page)
    pages = group.pages

    def add(title: str, enabled: object, act: Callable[[], object]) -> None:
        action = menu.addAction(title)
        action.setEnabled(bool(enabled))
        action.triggered.connect(lambda: act())

    for title, closed in (
        ("&Close", [page]),
        ("Close &Others", [other for other in pages if other is not page]),
        ("Close to the &Right", pages[pages.index(page) + 1 :]),
        ("Close Sa&ved", [other for other in pages if not buffer_of(other).unsaved]),
        ("Close &All", pages),
    ):
        add(title, closed, lambda closed=closed: close_pages(tabs, closed))  # type: ignore[misc]
    menu.addSeparator()
    add("Copy &Path", path, lambda: QApplication.clipboard().setText(str(path)))
    add("Show in &Files", path, lambda: path and show_in_tree(path))
    menu.addSeparator()
    side, target = ("Right", groups.right) if group is groups.left else ("Left", groups.left)
    add(f"&Split {side}", True, lambda: groups.split(page))
    add(f"&Move to the {side} Group", len(groups.pages) > 1, lambda: groups.move_page(page, target))
    menu.aboutToHide.connect(menu.deleteLater)
    return menu
