"""The docks, the menus and the focus follow the table of panels."""

from workbench.ui.panels.history import HistoryPanel
from workbench.ui.panels.timings import TimingsPanel
from workbench.ui.shell.panel_table import Panels


def test_the_panels_have_the_keys_that_stored_layouts_hold(app):
    stored = {
        *("reference", "sizes", "outline", "folder", "options"),
        *("heatmap", "verdict", "errors", "history", "shapes", "profile", "assembly", "sweep", "tune"),
        *("diagnostics", "log", "timings", "samples"),
    }

    assert stored <= {dock.objectName() for dock in app.window.docks.docks.values()}


def test_a_lazy_panel_is_made_when_it_first_shows_and_only_once(app):
    window = app.window
    assert not window.findChildren(HistoryPanel) and not window.findChildren(TimingsPanel)

    app.command("show_timings")

    assert window.findChildren(TimingsPanel) == [window.panels.timings]
    assert not window.findChildren(HistoryPanel)


def test_every_rows_command_shows_its_panel_in_its_dock(app):
    window = app.window
    for spec in Panels.specs:
        dock = window.docks.docks[spec.key]
        assert dock.isClosed() == (spec.opened_by is not None)

        app.command(f"show_{spec.key}")

        panel = window.panels.get(spec)
        assert panel.isVisible() and dock.isAncestorOf(panel) and dock.windowTitle() == spec.title


def test_a_panel_retitles_its_tab(app):
    app.window.panels.diagnostics.setWindowTitle("Diagnostics (2)")

    assert app.window.docks.docks["diagnostics"].windowTitle() == "Diagnostics (2)"
