"""The docks, the menus and the focus follow the table of panels."""

from workbench.ui.panels.history import HistoryPanel
from workbench.ui.panels.timings import TimingsPanel
from workbench.ui.shell.panel_table import Panels


def test_there_are_ten_panels_with_the_keys_that_stored_layouts_hold(app):
    stored = {
        *("files", "reference", "correctness", "workloads", "profile", "assembly"),
        *("diagnostics", "log", "timings", "history"),
    }

    assert stored == {dock.objectName() for dock in app.window.docks.docks.values()}


def test_a_lazy_panel_is_made_when_it_first_shows_and_only_once(app):
    window = app.window
    assert not window.findChildren(HistoryPanel) and not window.findChildren(TimingsPanel)

    app.command("show_timings")

    assert window.findChildren(TimingsPanel) == [window.panels.timings]
    assert not window.findChildren(HistoryPanel)


def test_every_pages_key_shows_it_in_its_panel_and_the_reference_stays_in_sight(app):
    window = app.window
    assert {key for key, dock in window.docks.docks.items() if dock.isClosed()} == {"files", "profile", "assembly"}
    for spec in Panels.specs:
        app.keys(window.commands.actions["find_in_files" if spec.key == "search" else f"show_{spec.key}"].shortcut())

        page = window.panels.get(spec)
        assert page.isVisible() and window.docks.docks[spec.panel.key].isAncestorOf(page)
        assert window.panels.reference.isVisible()


def test_a_click_switches_the_page_and_the_next_window_is_on_it_too(open_window):
    first = open_window()
    first.click(first.window.docks.stacks["correctness"].buttons["verdict"])
    assert first.window.panels.verdict.isVisible() and not first.window.panels.heatmap.isVisible()

    first.window.close()

    assert open_window().window.panels.verdict.isVisible()


def test_the_side_bar_opens_narrow_and_gives_its_room_back(app):
    window, before = app.window, app.window.tabs.width()

    app.keys("Ctrl+B")
    app.until(lambda: window.tabs.width() < before)
    assert window.docks.stacks["files"].width() < 320 and window.tabs.width() > window.panels.reference.width()

    app.keys("Ctrl+B")
    app.until(lambda: abs(window.tabs.width() - before) < 8)


def test_options_drop_from_the_toolbar_and_escape_goes_back_to_the_editor(app):
    app.click(app.window.toolbar.options)
    assert app.focus is app.window.options.seed
    app.enter(app.focus, "7")

    app.keys("Esc")

    assert app.state.options.check.seed == 7 and app.focus is app.editor.input_widget
    assert not app.window.options.isVisible() and not app.window.toolbar.options.isChecked()


def test_a_floated_panel_stays_on_the_screen(app):
    dock = app.window.docks.docks["correctness"]
    dock.setFloating()
    room = dock.screen().availableGeometry()
    dock.window().move(room.right() - 50, room.bottom() - 50)

    app.until(lambda: room.contains(dock.window().frameGeometry()), 10)


def test_a_panel_retitles_its_tab(app):
    app.window.panels.diagnostics.setWindowTitle("Diagnostics (2)")

    assert app.window.docks.docks["diagnostics"].windowTitle() == "Diagnostics (2)"
