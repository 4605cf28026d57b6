"""The editor, by its keys."""

import shutil

import pytest
from PySide6.QtCore import QEvent, QObject, QPoint
from PySide6.QtWidgets import QApplication, QToolTip

from workbench.core.result import Diagnostic, KernelResources
from workbench.ui.editor.colouring import Style
from workbench.ui.editor.formatting import find_clang_format

TEXT = '''\
import json  # größe

CUDA = r"""
__global__ void scale_rows(float* values, int count) {
    int index = threadIdx.x;
    values[index] *= 2.0f;
}
"""


class ModelNew:
    def forward(self, x):
        return x
'''


@pytest.fixture
def ed(app):
    app.open(TEXT)
    return app


def style_of(editor, word):
    return editor.style_at(editor.text().encode().index(word.encode()))


def test_python_and_the_cuda_in_its_strings_are_both_coloured_as_the_text_changes(ed):
    words = ("import", "größe", "__global__", "float", "scale_rows", "2.0f", "class")
    expected = (Style.KEYWORD, Style.COMMENT, Style.BUILTIN, Style.TYPE, Style.FUNCTION, Style.NUMBER, Style.KEYWORD)
    assert tuple(style_of(ed.editor, word) for word in words) == expected

    ed.place("threadIdx.x;")
    ed.type(" /*")

    assert (style_of(ed.editor, "2.0f"), style_of(ed.editor, "def")) == (Style.COMMENT, Style.KEYWORD)


def test_indentation_and_brackets_follow_the_language(ed):
    ed.place("2.0f;")
    ed.type("\nif (count) {\nlabel:\nf(1);")
    ed.place("def forward(self, x):")
    ed.type("\nif x:  # why\nreturn 1\npass")

    assert "    if (count) {\n        label:\n        f(1);\n    }\n}" in ed.editor.text()
    assert "        if x:  # why\n            return 1\n        pass\n" in ed.editor.text()


def test_a_file_indented_with_tabs_goes_on_with_tabs(app):
    app.open("class A:\n\tdef f(self):\n\t\tpass\n")
    app.place("def f(self):")
    app.type("\nx")
    assert "\n\t\tx\n" in app.editor.text()


def test_comments_toggle_in_the_language_under_the_caret(ed):
    for marker, commented in (("int index", "    // int index"), ("return x", "        # return x")):
        ed.place(marker)
        ed.keys("Ctrl+/")
        assert commented in ed.editor.text()
        ed.keys("Ctrl+/")
        assert ed.editor.text() == TEXT


def test_several_cursors_type_together(ed):
    ed.place("int ind")
    ed.keys("Ctrl+D")
    ed.keys("Ctrl+D")
    ed.type("i")
    assert "int i = threadIdx.x;\n    values[i] *=" in ed.editor.text()


def test_find_and_replace_with_a_regular_expression(ed):
    bar = ed.window.tabs.find_bar
    ed.keys("Ctrl+H")
    ed.type("values")
    assert bar.count.text() == "1 of 2" and ed.editor.text_between(*ed.editor.selections()[0]) == "values"
    ed.type("\n")
    assert bar.count.text() == "2 of 2"

    bar.regex.click()
    ed.enter(bar.pattern, "(")
    ed.until(lambda: "missing )" in bar.count.text())
    ed.enter(bar.pattern, r"val(ue)s\b")
    bar.replacement.setText(r"\2")
    bar.replace_all_button.click()
    ed.until(lambda: "group" in bar.count.text())
    assert ed.editor.text() == TEXT
    bar.replacement.setText(r"q\1$1")
    bar.replace_all_button.click()
    ed.until(lambda: bar.count.text() == "2 replaced")
    assert ed.editor.text() == TEXT.replace("values", "queue")

    ed.keys("Esc")
    ed.keys("Ctrl+Z")
    assert bar.isHidden() and ed.editor.text() == TEXT


def test_a_pattern_that_backtracks_without_end_leaves_the_window_alive_and_is_given_up(app, monkeypatch):
    monkeypatch.setattr("workbench.ui.editor.searcher._LIMIT_S", 0.2)
    app.open("a" * 60 + "!\n")
    bar = app.window.tabs.find_bar
    app.keys("Ctrl+F")
    bar.regex.click()

    app.type("(a+)+$")

    assert bar.searcher.busy
    app.until(lambda: "Too slow" in bar.count.text())
    app.enter(bar.pattern, "a+!")
    app.until(lambda: bar.count.text() == "1 of 1")


def test_go_to_line_symbol_and_bracket(ed):
    ed.keys("Ctrl+G")
    ed.type("6:5\n")
    assert ed.editor.caret_place() == (6, 5)
    ed.keys("Ctrl+Shift+O")
    ed.type("scale\n")
    assert ed.editor.caret_place() == (4, 17)
    ed.place("count) {")
    ed.command("bracket")
    assert ed.editor.caret_place() == (7, 1)

    ed.window.docks.reveal("outline")
    ed.until(ed.window.panels.outline.table.rows)
    rows = ed.window.panels.outline.table.rows()
    assert [(row.text(0).strip(), row.text(1)) for row in rows] == [
        ("scale_rows", "kernel"),
        ("ModelNew", "class"),
        ("forward", "method"),
    ]
    ed.click_row(ed.window.panels.outline.table, 2)
    assert ed.editor.caret_place() == (12, 9)


def test_definition_goes_from_python_into_cuda_and_back_and_go_to_file_takes_a_line(ed):
    ed.edit("return x", "return ext.scale_rows(x)")
    ed.place("ext.scale")
    ed.keys("F12")
    assert ed.editor.caret_place() == (4, 17)
    ed.keys("Alt+Left")
    assert ed.editor.caret_place() == (13, 25)

    ed.keys("Ctrl+P")
    ed.type(":5:10\n")

    ed.until(lambda: ed.editor.has_span("occurrence", ed.editor.position_of(5, 12)))
    assert not ed.editor.has_span("occurrence", ed.editor.position_of(5, 6))


def test_lines_are_copied_indented_and_selected_and_a_selection_is_surrounded(ed):
    ed.place("int ind")
    for keys in ("Alt+Shift+Down", "Ctrl+]", "Ctrl+]", "Ctrl+[", "Ctrl+D"):
        ed.keys(keys)
    ed.type("(")
    ed.keys("Ctrl+L")

    assert ed.editor.line_text(4) == "    int index = threadIdx.x;"
    assert ed.editor.text_between(*ed.editor.selections()[0]) == "        int (index) = threadIdx.x;\n"


def test_folds_follow_braces_in_cuda_and_indentation_in_python(ed):
    def hidden():
        return [line + 1 for line in range(13) if not ed.editor.is_line_shown(line)]

    ed.place("count) {")
    ed.command("fold")
    assert hidden() == [5, 6, 7]
    ed.command("fold_all")
    assert {4, 5, 8, 12, 13} <= set(hidden()) and not {1, 3, 11} & set(hidden())
    ed.editor.go_to(6)
    assert 6 not in hidden()


def test_a_long_file_of_many_folds_is_coloured_to_its_end(app):
    app.open('S = """\n' + "void f() {\n  if (x) {\n  }\n}\n" * 1500 + '"""\nreturn\n')
    app.editor.go_to(6003)
    assert style_of(app.editor, "return") is Style.KEYWORD


def test_cuda_completes_built_ins_own_names_and_tensor_members(ed):
    ed.window.store.set_settings(suggest_while_typing=True)
    ed.place("2.0f;")
    for typed, whole in ((" __shfl_d", "__shfl_down_sync"), (" scale_r", "scale_rows"), (" t.data_", "t.data_ptr")):
        ed.type(typed)
        ed.until(lambda: ed.editor.suggestion())
        ed.keys("Tab")
        assert ed.editor.line_text(5).endswith(f" {whole}")
    ed.type("; atomicAdd(")
    ed.until(ed.editor.is_signature_shown)


def test_python_completes_through_jedi_without_running_the_file(app, tmp_path):
    app.write("neighbour.py", f"open({str(tmp_path / 'executed')!r}, 'w')\n")
    app.open("import json, neighbour\njson.dum")
    app.place("json.dum")

    app.keys("Ctrl+Space")
    app.until(lambda: app.editor.suggestion())
    app.type("\n(")
    app.keys("Ctrl+Shift+Space")
    app.until(app.editor.is_signature_shown)

    assert app.editor.line_text(1) == "json.dump()" and not (tmp_path / "executed").exists()


def test_a_snippet_is_indented_and_tab_walks_its_names(ed):
    ed.place("2.0f;")
    ed.type("\n")
    ed.keys("Ctrl+J")
    ed.type("grid\nk")
    ed.keys("Tab")
    ed.type("n")

    assert "    for (int64_t k = " in ed.editor.text() and "k < n;\n         k += " in ed.editor.text()


def test_hover_shows_a_signature_or_a_diagnostic_as_plain_text(ed):
    ed.editor.hovered.emit(ed.editor.position_of(3, 18), QPoint(50, 50))
    assert "scale_rows(float* values, int count)" in QToolTip.text()

    ed.editor.show_marks([Diagnostic("error", "", 5, 9, "no <b>index</b>", tool="nvcc")], [])
    ed.editor.hovered.emit(ed.editor.position_of(4, 10), QPoint(60, 60))
    assert "no &lt;b&gt;index" in QToolTip.text()
    ed.editor.hovered.emit(-1, QPoint())
    ed.until(lambda: not QToolTip.isVisible())


@pytest.mark.skipif(not find_clang_format(), reason="needs clang-format")
def test_format_cuda_is_one_undo_step(ed):
    ed.edit("threadIdx.x;\n    values[index] *= 2.0f;", "threadIdx.x;values[index]*=2.0f;")
    cramped = ed.editor.text()

    ed.command("format")

    ed.until(lambda: ed.editor.text() == TEXT)
    ed.keys("Ctrl+Z")
    assert ed.editor.text() == cramped


def test_format_cuda_without_clang_format_says_how_to_get_it(ed, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    ed.command("format")
    ed.until(lambda: "install clang-format" in ed.buffer.notices.text("format"))


def test_the_palette_runs_a_command_and_the_theme_reaches_chrome_and_editor(ed):
    def brightness():
        picture = ed.window.grab().toImage()
        spots = (ed.window.menuBar(), ed.editor)
        return [picture.pixelColor(w.mapTo(ed.window, QPoint(600, w.height() - 20))).lightness() for w in spots]

    assert max(brightness()) < 60
    ed.keys("Ctrl+Shift+P")
    ed.type("light theme\n")

    assert min(brightness()) > 200
    assert QApplication.focusWidget() is ed.editor.input_widget


def test_clipboard_keys_act_on_the_panel_that_has_the_keyboard(ed):
    ed.window.panels.log.append("from the log")
    ed.command("show_log")
    for keys in ("Ctrl+A", "Ctrl+C", "Ctrl+V", "Ctrl+X"):
        ed.keys(keys)
    assert QApplication.clipboard().text() == "from the log" and ed.editor.text() == TEXT


def test_moving_the_caret_lays_nothing_out_again(ed):
    class Layouts(QObject):
        count = 0

        def eventFilter(self, watched, event):
            self.count += event.type() == QEvent.Type.LayoutRequest
            return False

    def move(column):
        ed.editor.go_to(1, column)
        assert ed.window.status.place.text() == f"Line 1, column {column}"
        QApplication.sendPostedEvents(None, QEvent.Type.LayoutRequest)

    move(2)
    ed.window.status.installEventFilter(layouts := Layouts())
    move(3)
    assert layouts.count == 0


def test_zoom_changes_how_much_fits(ed):
    columns = ed.editor.columns_on_screen()
    ed.keys("Ctrl+=")
    assert ed.editor.columns_on_screen() < columns
    ed.keys("Ctrl+0")
    assert ed.editor.columns_on_screen() == columns


def test_a_kernels_note_moves_above_a_line_that_leaves_it_no_room(ed):
    ed.editor.show_marks([], [KernelResources("scale_rows", "", 4, "sm_90", 40, 0, 0, 0)])
    ed.window.resize(2400, 768)
    ed.until(lambda: "40 registers" in ed.editor.note_after(3))

    ed.window.resize(1200, 768)

    ed.until(lambda: "40 registers" in ed.editor.note_after(2))
    assert not ed.editor.note_after(3)


def test_no_two_commands_share_a_key_and_every_panel_has_one(app):
    actions = app.window.commands.actions
    keys = [key.toString() for action in actions.values() for key in action.shortcuts()]
    assert len(keys) == len(set(keys)) and all(keys)
    keyless = [name for name, action in actions.items() if name.startswith("show_") and action.shortcut().isEmpty()]
    assert keyless == ["show_search"]  # which Find in Files shows

    app.keys(actions["show_options"].shortcut())
    assert QApplication.focusWidget() is app.window.options.seed
