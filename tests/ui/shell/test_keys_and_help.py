"""Keys that can be rebound, the choice of font, and the Help menu."""

import json

from PySide6.QtCore import QUrl
from PySide6.QtGui import QFontDatabase
from PySide6.QtTest import QTest

from workbench.ui import appearance
from workbench.ui.model.settings import settings_path


def record(app, command, keys):
    dialog = app.window.shortcuts
    dialog.search.clear()
    QTest.keyClicks(dialog.search, command)
    QTest.keySequence(dialog.recorder, keys)
    app.until(lambda: dialog.message.text().count(keys), 10)
    return dialog


def test_a_key_moves_to_another_command_lasts_a_restart_and_can_be_reset(open_window):
    app = open_window()
    app.open("a = 1\n")
    app.keys("Ctrl+K, Ctrl+S")
    dialog = record(app, "toggle comment", "F5")
    assert dialog.isVisible() and dialog.message.text() == "Assign takes F5 from Run: Run Correctness."
    app.click(dialog.assign)
    app.window.close()

    app = open_window()
    app.keys("F5")
    app.keys("Ctrl+/")
    assert app.editor.text() == "# a = 1\n" and app.state.job is None
    assert app.window.commands.actions["check"].toolTip().endswith("(Ctrl+Return)")
    assert "(Ctrl+Return)" in app.window.panels.heatmap.hint.text() and "F5" not in app.window.banner.summary.text()

    app.command("shortcuts")
    QTest.keyClicks(app.window.shortcuts.search, "run: run correctness")
    app.click(app.window.shortcuts.reset)
    actions = app.window.commands.actions
    assert actions["check"].shortcut().toString() == "F5" and not actions["comment"].shortcuts()
    app.click(app.window.shortcuts.reset_all)
    assert actions["comment"].shortcut().toString() == "Ctrl+/" and not app.state.settings.keys


def test_a_key_that_typing_needs_is_refused_and_the_start_of_a_chord_names_what_it_takes(app):
    app.command("shortcuts")

    dialog = record(app, "toggle comment", "X")
    assert not dialog.assign.isEnabled() and "typing needs it" in dialog.message.text()
    assert "Open Folder" in record(app, "word wrap", "Ctrl+K").message.text()


def test_bad_keys_in_the_settings_file_are_named_and_the_good_ones_apply(open_window):
    keys = {"compile": ["Ctrl+Banana", "Ctrl+Alt+B"], "bench": ["Ctrl+Alt+B"], "no_such": ["F4"]}
    settings_path().write_text(json.dumps(json.loads(settings_path().read_text()) | {"keys": keys}))

    app = open_window()

    notice = app.window.tabs.notices.text("keys")
    assert "Ctrl+Banana" in notice and "no_such" in notice and "bench: it is taken" in notice
    assert app.window.commands.actions["compile"].shortcut().toString() == "Ctrl+Alt+B"


def test_the_chosen_font_reaches_the_editors_and_a_missing_one_falls_back(app):
    def families():
        editors = (app.editor, app.window.panels.reference.view)
        return {bytes(editor.input_widget.styleFont(0).data()).decode() for editor in editors}

    other = next(name for name in QFontDatabase.families() if name != appearance.default_code_family())
    app.window.store.set_settings(font_family=other)
    assert families() == {other} and app.window.panels.log.view.font().family() == other

    app.window.store.set_settings(font_family="No Such Font")
    assert families() == {appearance.default_code_family()}

    app.command("settings")
    app.pick(app.window.preferences.font_family, appearance.monospaced_families()[-1])
    assert json.loads(settings_path().read_text())["font_family"] == appearance.monospaced_families()[-1]


def test_help_has_the_guide_with_working_links_and_about(app):
    app.command("guide")
    guide = app.window.guide
    assert guide.view.toPlainText().startswith("User guide") and "|---" not in guide.view.toPlainText()

    guide.view.anchorClicked.emit(QUrl("timing.md"))
    assert guide.view.source().fileName() == "timing.md" and len(guide.view.toPlainText()) > 500
    app.click(guide.back)
    assert guide.sections.itemText(0) == "User guide"

    app.command("about")
    assert app.window.about.isVisible() and "Qt 6" in app.window.about.versions.text()
