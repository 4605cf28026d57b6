"""What those who come from other editors expect of keys and of marks."""

import pytest
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QToolTip

from workbench.core.result import Diagnostic, KernelResources
from workbench.ui.editor import cuda_api, languages

TEXT = '''\
import json
CUDA = r"""
#include <cstdint>
__global__ void fill(float* y, int n) {
    y[n] = n;
}
"""
LIMIT = 7
def twice(value):
    return value + value + json.value + LIMIT
def other(value):
    return value
'''


@pytest.fixture
def ed(app):
    app.open(TEXT)
    return app


@pytest.mark.parametrize("keys", [("Ctrl+Shift+L",), ("Ctrl+D",) * 5])
def test_occurrences_of_a_word_are_whole_words_and_typing_over_them_is_one_undo_step(ed, keys):
    ed.place("int n")
    for key in keys:
        ed.keys(key)
    ed.type("cols")
    assert ed.editor.text() == TEXT.replace("int n", "int cols").replace("y[n] = n", "y[cols] = cols")
    ed.keys("Ctrl+Z")
    assert ed.editor.text() == TEXT


def test_a_moved_line_keeps_its_caret_and_is_not_selected(ed):
    ed.place("LIMIT = ")
    for keys in ("Alt+Down", "Alt+Up", "Alt+Down"):
        ed.keys(keys)
    ed.type("1")
    assert "def twice(value):\nLIMIT = 17\n" in ed.editor.text()
    ed.place("import")
    ed.keys("Alt+Up")
    assert ed.editor.line_text(0) == "import json"


def test_a_statement_without_braces_is_indented_once(ed):
    ed.place("y[n] = n;")
    ed.type("\nfor (;;)\nif (f(n))\na;\nif (n) g(n)\n;\nwhile (n)\n{\nb;")
    expected = "for (;;)\n    if (f(n))\n        a;\nif (n) g(n)\n;\nwhile (n)\n{\n    b;\n}\n"
    assert "".join(f"    {line}\n" for line in expected.splitlines()) in ed.editor.text()


def test_without_clangd_members_come_from_the_cxx_alone():
    offered = cuda_api.completions(languages.separate(TEXT, False).cuda, "x.", "")
    assert "data_ptr" in offered and "value" not in offered


def test_python_names_are_listed_renamed_and_described_by_scope(ed):
    ed.place("return val")
    ed.keys("Shift+F12")
    ed.until(ed.window.picker.isVisible)
    assert [row.text(1) for row in ed.window.picker.table.rows()] == ["line 9", "line 10", "line 10"]
    ed.keys("Esc")
    ed.keys("F2")
    ed.type("v\n")
    renamed = TEXT.replace("(value):\n    return value + value", "(v):\n    return v + v")
    ed.until(lambda: ed.editor.text() == renamed)

    for marker, new, reason in (("+ js", "j", "does not define"), ("+ LIM", "other", "already uses")):
        ed.place(marker)
        ed.keys("F2")
        ed.type(f"{new}\n")
        ed.until(
            lambda reason=reason: "rename" in ed.buffer.notices.bars and reason in ed.buffer.notices.text("rename")
        )
    assert ed.editor.text() == renamed

    ed.editor.hovered.emit(ed.editor.caret(), QPoint(9, 9))
    ed.until(lambda: "LIMIT = 7" in QToolTip.text())
    ed.editor.hovered.emit(-1, QPoint())
    ed.until(lambda: not QToolTip.isVisible())


def test_an_error_on_the_line_being_typed_waits_until_the_line_is_left(ed):
    ed.place("y[n] = n;")
    ed.type(" y[0] = fmax")
    errors = [Diagnostic("error", "", line, 5, f"at {line}", tool="nvcc") for line in (3, 5, 6)]
    ed.editor.show_marks(errors, [])
    assert [bool(ed.editor.message_under(line)) for line in (2, 4, 5)] == [True, False, False]

    ed.place("import")

    assert all(ed.editor.message_under(line) for line in (2, 4, 5))


def test_a_message_on_a_very_long_line_stays_in_view(app):
    app.open("x = [" + "1, " * 300 + "oops]\n")
    app.editor.show_marks([Diagnostic("error", "", 1, 906, "oops is not defined")], [])
    assert app.editor.message_under(0).startswith(" error at column 906: oops")

    app.editor.go_to(1, 906)

    app.until(lambda: "column" not in app.editor.message_under(0))
    start = app.editor.message_under(0).index("error")
    assert 0 <= start - app.editor.first_column_on_screen() < 3 and start > 700


def test_a_kernels_note_never_moves_to_another_functions_line_and_dead_code_is_no_definition(app):
    long_kernel = "__global__ void b(float* y) { " + "y[0] += 1; " * 40 + "}"
    dead = "#if 0\n__global__ void b() {}\n#endif\n"
    app.open(f"{dead}__global__ void a() {{\n}}\n{long_kernel}\nvoid c() {{\n  b<<<1, 1>>>(0);\n}}\n", "k.cu")
    app.editor.show_marks([], [KernelResources("b", "", 6, "sm_90", 40, 0, 0, 0)])
    assert [line for line in range(9) if app.editor.note_after(line)] == [5]

    app.place("  b")
    app.keys("F12")
    assert app.editor.caret_place() == (6, 17)


def test_after_a_restart_a_short_file_shows_from_its_top(open_window):
    first = open_window()
    first.open(TEXT)
    first.place("return value + value")
    first.window.close()

    second = open_window()

    second.until(lambda: second.editor.lines_in_view()[0] == 0, 5)
    assert second.editor.caret_place()[0] == 10


def test_restored_indentation_offers_to_format_the_flat_cuda(app):
    app.open('S = """\n__global__ void k() {\n int a;\n}\n"""\nclass A:\n def f(self):\n return 1\n')
    app.command("repair")
    app.window.rewrites.dialog.accept()
    assert "still flat" in app.buffer.notices.text("format")


@pytest.mark.slow
def test_a_cuda_file_that_nothing_builds_is_compiled_alone_and_mended(live):
    live.open("__global__ void fill(float* values) {\n    valeus[0] = 1;\n}\n", "alone.cu")
    live.run("compile", "compile_error")
    assert "valeus" in live.editor.message_under(1)

    live.keys("Ctrl+.")
    live.type("\n")

    assert "alone.cu" in live.run("compile", "ok").summary
    assert "registers" in live.editor.resources_at(0)


def test_a_cuda_candidate_can_be_started_without_a_gpu(app):
    app.command("new_cuda")
    assert "__global__" in app.editor.text()
