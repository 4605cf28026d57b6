"""Two groups of tabs, a file in both, and the menu on a tab."""

import random
from pathlib import PurePath

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QContextMenuEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QMessageBox

from workbench.ui.documents.tab_group import buffer_of
from workbench.ui.model.tab_titles import Named, titles


def layout(app):
    groups = app.window.tabs.groups
    return [[group.tabText(index) for index in range(group.count())] for group in groups.groups if group.isVisible()]


def from_tab_menu(app, index, title):
    bar = app.window.tabs.groups.active.tabBar()
    point = bar.tabRect(index).center()
    QApplication.sendEvent(bar, QContextMenuEvent(QContextMenuEvent.Reason.Mouse, point, bar.mapToGlobal(point)))
    menu = QApplication.activePopupWidget()
    QTest.mouseClick(menu, Qt.MouseButton.LeftButton, pos=menu.actionGeometry(app.menu(menu, title)).center())


def test_both_views_of_a_file_share_its_text_and_undo_and_keep_their_own_carets(app):
    buffer = app.open("a = 1\nb = 2\n")
    first = buffer.editor

    app.keys("Ctrl+\\")
    app.keys("Down")
    app.type("x")
    app.keys("Ctrl+/")

    assert layout(app) == [["candidate.py ●"], ["candidate.py ●"]] and app.window.tabs.buffers == [buffer]
    assert first.text() == app.editor.text() == "a = 1\n# xb = 2\n" and app.editor is not first
    assert first.caret_place() == (1, 1) and first.style_at(7) == app.editor.style_at(7) != first.style_at(0)
    app.keys("Ctrl+S")
    assert buffer.path.read_text() == "a = 1\n# xb = 2\n"

    app.keys("Ctrl+1")
    app.keys("Ctrl+Z")
    assert app.editor is first and first.text() == "a = 1\nxb = 2\n"


def test_closing_either_view_keeps_the_unsaved_text_and_asks_nothing(app):
    app.open("a = 1\nb = 2\n")
    for closed in ("Ctrl+1", "Ctrl+2"):
        app.keys("Ctrl+2")
        app.type("x")

        app.keys(closed)
        app.keys("Ctrl+W")

        assert layout(app) == [["candidate.py ●"]] and app.focus is app.editor.input_widget
    assert app.editor.text() == "xxa = 1\nb = 2\n"


def test_the_group_that_is_clicked_has_the_candidate_and_the_split_comes_back(open_window):
    app = open_window()
    left, _, right = (app.open(f"{name} = 1\n", f"{name}.py") for name in "abc")
    app.keys("Ctrl+Alt+Right")
    app.window.tabs.activate(left)
    assert layout(app) == [["a.py", "b.py"], ["c.py"]] and app.state.candidate.source.name == "a.py"

    QTest.mouseClick(right.editor.input_widget.viewport(), Qt.MouseButton.LeftButton)
    assert app.state.candidate.source.name == "c.py"

    app.window.close()
    again = open_window()
    assert layout(again) == [["a.py", "b.py"], ["c.py"]] and again.buffer.name == "c.py"
    assert again.window.tabs.groups.left.front.name == "a.py"
    again.keys("Ctrl+W")
    assert layout(again) == [["a.py", "b.py"]] and again.focus is again.editor.input_widget


def test_closing_a_panel_that_has_the_focus_leaves_the_active_group_as_it_is(app):
    app.open("a = 1\n", "a.py")
    right = app.open("b = 1\n", "b.py")
    app.keys("Ctrl+Alt+Right")
    app.keys("Ctrl+Shift+F")

    app.window.docks.docks["files"].toggleView(False)

    assert app.buffer is right and app.state.candidate.source.name == "b.py"


def test_a_files_notice_shows_in_the_view_that_is_in_sight(app):
    buffer = app.open("a = 1\n")
    app.keys("Ctrl+\\")
    app.keys("Ctrl+1")
    app.open("b = 1\n", "other.py")
    app.keys("Ctrl+2")

    buffer.notices.post("test", "Look here")

    assert buffer.notices.isVisible() and not buffer.isVisible()
    app.keys("Ctrl+W")
    app.window.tabs.activate(buffer)
    assert buffer.notices.isVisible()


def test_the_tab_menu_closes_copies_and_stops_at_a_tab_that_the_user_keeps(app):
    _, kept, *_ = (app.open(f"{name} = 1\n", f"{name}.py") for name in "abcde")
    from_tab_menu(app, 3, "Close to the Right")
    from_tab_menu(app, 1, "Copy Path")
    assert layout(app) == [["a.py", "b.py", "c.py", "d.py"]] and QApplication.clipboard().text() == str(kept.path)

    kept.editor.set_text("edited = 1\n")
    QTimer.singleShot(0, lambda: QApplication.activeModalWidget().button(QMessageBox.StandardButton.Cancel).click())
    from_tab_menu(app, 3, "Close Others")
    assert layout(app) == [["b.py ●", "c.py", "d.py"]]

    from_tab_menu(app, 0, "Close Saved")
    from_tab_menu(app, 0, "Show in Files")
    assert layout(app) == [["b.py ●"]] and app.window.panels.tree.tree.currentIndex().data() == "b.py"


def test_no_two_tabs_have_the_same_title():
    tabs = [
        Named("k.py", PurePath("/one/src"), "relu"),
        Named("k.py", PurePath("/two/src"), "relu"),
        Named("k.py", PurePath("/two/old"), "relu"),
        Named("k.py", None, "relu"),
        Named("k.py", None, "relu"),
        Named("other.py", None, None),
    ]

    places = ["one/src", "two/src", "old", "relu", "relu (2)"]
    assert titles(tabs) == [*(f"k.py · {place}" for place in places), "other.py"]


def test_long_names_are_shortened_on_tabs_and_stay_apart(app):
    for middle in ("one", "two"):
        app.open("a = 1\n", f"{'a' * 30}{middle}{'z' * 30}.py")

    first, second = layout(app)[0]
    assert "…" in first and first != second and "one" not in first


def test_any_order_of_splitting_moving_and_closing_keeps_the_groups_whole(app):
    tabs, chance = app.window.tabs, random.Random(1)
    keys = ("Ctrl+\\", "Ctrl+1", "Ctrl+2", "Ctrl+W", "Ctrl+Alt+Right", "Ctrl+Alt+Left", "Ctrl+Tab")
    paths = [app.write(f"{name}.py", f"{name} = 1\n") for name in "abc"]
    for _ in range(120):
        if tabs.current is None or chance.random() < 0.2:
            app.window.files.open(chance.choice(paths))
        else:
            app.keys(chance.choice(keys))

        left, right = ([buffer_of(page) for page in group.pages] for group in tabs.groups.groups)
        assert (left or not right) and tabs.groups.right.isHidden() == (not right)
        assert {*left, *right} == set(tabs.buffers) and len({*left}) + len({*right}) == len(left + right)
        assert all(len(buffer.editors) == (left + right).count(buffer) for buffer in tabs.buffers)
        if tabs.current:
            assert app.focus is app.editor.input_widget and app.state.candidate.key == tabs.current.key
