"""Choosing functions, editing the reference in its panel, and New Problem."""

from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

OPS = """\
import torch


def scale(x, factor=2):
    return x * factor


def get_inputs():
    return [torch.randn(3, 8)]
"""
MINE = "def right(x):\n    return x + x\n\n\ndef wrong(x):\n    return x\n"
PACKAGE_MODULE = """\
import os
import torch

SHIFT = 0.25


def affine(x, weight, power=1, *, eps):
    return x * weight + SHIFT + eps


def my_affine(x, weight, power=1, *, eps):
    return torch.addcmul(torch.full_like(x, 0.25 + eps), x, weight)
"""


def open_both(app, candidate=MINE):
    app.open(candidate, "mine.py")
    assert app.window.files.open_problem(str(app.write("ops.py", OPS)))
    return app.window.panels.reference


def function_button(app):
    return app.window.tabs.groups.left.cornerWidget()


def test_one_function_is_taken_and_one_of_several_is_asked_for(live):
    reference = open_both(live)
    assert reference.function.text() == "scale" and function_button(live).text() == "Choose a function…"

    live.keys("F5")
    assert live.state.job is None
    live.type("wro\n")
    assert live.finish().status == "incorrect" and function_button(live).text() == "wrong"

    live.keys("Ctrl+K, F")
    live.type("right\n")
    assert live.state.out_of_date(live.state.results.latest)
    live.run("check", "ok")
    runs = live.window.engine.history.entries("ops:scale")
    assert [(run.candidate, run.status) for run in runs] == [("mine.py:right", "ok"), ("mine.py:wrong", "incorrect")]

    live.window.files.restore(live.window.engine.history.run(runs[1].id))
    assert live.state.candidate.source.entry == "wrong" and not live.state.out_of_date(live.state.results.latest)


def test_a_guessed_function_gives_way_to_a_model(app):
    open_both(app, "def only(x):\n    return x\n")
    assert app.state.candidate.source.entry == "only"
    app.edit("def only", "class ModelNew: pass\ndef only")
    app.until(lambda: app.state.candidate.source.entry is None)
    assert function_button(app) is None


def test_the_reference_is_edited_saved_and_undone_in_its_panel(live):
    reference = open_both(live, "def double(x):\n    return x + x\n")
    live.run("check", "ok")
    live.keys("Alt+1")
    reference.view.go_to(5, 99)
    live.type(" + 1")
    live.until(lambda: live.state.out_of_date(live.state.results.latest))
    assert live.window.docks.docks["reference"].windowTitle() == "Reference ●" and not live.buffer.unsaved
    live.keys("F5")
    assert live.finish().status == "incorrect" and (live.folder / "ops.py").read_text() == OPS

    live.keys("Alt+1")
    live.keys("Ctrl+S")
    assert "x * factor + 1\n" in (live.folder / "ops.py").read_text() and not reference.save.isVisible()
    assert not live.state.out_of_date(live.state.results.latest)
    live.keys("Ctrl+Z")
    live.until(lambda: live.state.problem.source.text == OPS)
    assert reference.save.isVisible() and live.state.problem.source.entry == "scale"


def test_mistakes_in_the_reference_are_marked_as_it_is_typed(app):
    reference = open_both(app)
    app.window.store.set_settings(live_diagnostics=True)
    app.window.controller.machine.engine.run = None  # no worker is needed, and none may start
    app.window.tabs.remove(app.buffer)
    app.keys("Alt+1")
    reference.view.go_to(5, 99)
    app.type("s")
    app.until(lambda: reference.view.diagnostics)
    assert [(mark.line, mark.message) for mark in reference.view.diagnostics] == [(5, "factors is not defined")]


def test_the_panel_and_a_tab_of_the_same_file_are_one_text(app):
    reference = open_both(app)
    app.keys("Alt+1")
    app.type("#")
    tab = app.window.files.open(app.folder / "ops.py")
    assert tab.unsaved and "#def scale" in tab.editor.text()
    app.keys("Ctrl+Z")
    assert reference.view.text() == OPS and not tab.unsaved


def test_an_unsaved_reference_survives_a_conflict_a_restart_and_another_problem(open_window):
    first = open_window()
    reference = open_both(first)
    first.keys("Ctrl+K, F")
    first.type("wrong\n")
    first.keys("Alt+1")
    first.type("# mine\n")
    first.write("ops.py", f"# theirs\n{OPS}")
    first.keys("Ctrl+S")
    assert "changed on disk" in first.window.references.current.notices.text("disk")
    assert (first.folder / "ops.py").read_text().startswith("# theirs") and "# mine" in reference.view.text()
    first.window.tabs.activate(first.window.tabs.buffer_for(first.folder / "mine.py"))
    first.window.close()

    app = open_window()
    assert (app.state.candidate.source.entry, app.state.problem.source.entry) == ("wrong", "scale")
    assert "# mine" in app.state.problem.source.text and "# mine" in app.window.panels.reference.view.text()


def test_an_unsaved_reference_that_is_no_tabs_problem_gets_a_tab(open_window):
    first = open_window()
    open_both(first)
    first.keys("Alt+1")
    first.type("# mine\n")
    first.window.close()

    app = open_window()
    assert [tab.name for tab in app.window.tabs.buffers] == ["mine.py"] and "# mine" in app.state.problem.source.text
    app.window.files.open_problem("cvae_loss")
    app.until(lambda: len(app.window.tabs.buffers) == 2)
    assert app.buffer.name == "mine.py" and "# mine" in app.window.tabs.buffers[1].editor.text()
    assert app.window.panels.reference.view.is_read_only()


def test_a_file_with_no_model_is_offered_new_problem_which_ends_in_a_verdict(live, qtbot):
    tab = live.open(PACKAGE_MODULE, "layers.py")
    tab.notices.dismiss("no model")
    live.keys("F5")
    assert live.state.job is None
    dialog = live.window.new_problem.dialog
    with qtbot.waitActive(dialog):
        live.answer(tab.notices, "New Problem…")
    assert list(dialog.rows) == ["x", "weight", "power", "eps"] and "import os" not in dialog.code.text()

    live.enter(dialog.sizes["ROWS"], "4, x")
    assert "ROWS" in dialog.error_label.text() and dialog.isVisible()
    dialog.sizes["WIDTH"].setText("16, 9")
    QTest.keyClick(dialog.dtypes["bfloat16"], Qt.Key.Key_Space)
    dialog.candidate.setCurrentIndex(dialog.candidate.findText("my_affine", Qt.MatchFlag.MatchStartsWith))
    live.enter(dialog.sizes["ROWS"], "4")

    rows = [(row.name, row.status) for row in live.finish().workloads]
    assert rows == [("4x16 fp32", "ok"), ("4x9 fp32", "ok"), ("4x16 bf16", "ok"), ("4x9 bf16", "ok")]
    assert live.state.problem.path == live.folder / "affine_problem.py" and live.buffer is tab


def test_a_notice_of_what_a_file_is_goes_once_it_is_untrue(app):
    tab = app.open(MINE, "mine.py")
    assert "no ModelNew" in tab.notices.text("no model")
    app.edit("def right", "class ModelNew: pass\ndef right")
    app.until(lambda: not tab.notices.bars)

    tab = app.open(MINE, "other.py")
    assert "no model" in tab.notices.bars
    app.window.files.open_problem(str(app.write("ops.py", OPS)))
    assert not tab.notices.bars

    tab = app.open(OPS, "inputs.py")
    assert "has get_inputs" in tab.notices.text("role")
    app.edit("get_inputs", "example")
    app.until(lambda: "role" not in tab.notices.bars)


def test_new_problem_never_replaces_a_file(app):
    app.keys("Ctrl+Alt+N")
    dialog = app.window.new_problem.dialog
    app.enter(dialog.path, str(app.write("kept.py", "kept = 1\n")))
    assert "exists" in dialog.error_label.text() and (app.folder / "kept.py").read_text() == "kept = 1\n"


def test_new_candidate_starts_from_the_reference_function(app):
    open_both(app)
    app.command("new_triton")
    assert app.state.candidate.source.entry == "scale" and app.buffer.name == "ops_candidate.py"
    assert "return through_kernel(x * factor)" in app.editor.text()


def test_one_file_holds_both_and_its_tab_is_otherwise_only_the_problem(app):
    reference = open_both(app)
    app.click(reference.in_tab)
    assert (app.buffer.name, app.state.candidate.source.name) == ("ops.py", "mine.py")
    app.edit("def get_inputs", "def twice(x): return x + x\ndef get_inputs")
    app.keys("Ctrl+K, F")
    app.type("\n")
    assert (app.state.candidate.source.entry, app.state.problem.source.entry) == ("twice", "scale")
    assert app.state.candidate.source.text == app.state.problem.source.text
