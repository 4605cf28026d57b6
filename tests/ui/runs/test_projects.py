"""Helpers, data files and notebooks in the window."""

import os

from tests.projects import TWO_SIDES, candidate, write
from tests.source.test_notebooks import notebook
from tests.ui.runs.test_truth import is_out_of_date, show
from workbench.core.result import Diagnostic, Result
from workbench.formats import problems
from workbench.history import History
from workbench.ui.model.requests import request_for


def open_project(app, files=TWO_SIDES):
    write(app.folder, files)
    return app.window.files.open(app.folder / "work/mine.py", problems.read(app.folder / "task/problem.py"))


def test_an_error_in_a_problems_helper_is_shown_there_and_its_tab_is_what_runs(live):
    mine = open_project(live, TWO_SIDES | {"task/utils.py": "def factor():\n    return 2 / 0\n"})
    live.run("check", "not_checked")
    live.window.navigator.show(live.state.results.marks.diagnostics[0])
    assert (live.buffer.path, live.buffer.editor.caret_place()[0]) == (live.folder / "task/utils.py", 2)
    assert live.state.candidate.key == mine.key

    live.edit("2 / 0", "2")
    live.until(lambda: is_out_of_date(live))
    live.run("check", "ok")
    assert "Also sent: 5 files" in live.window.panels.verdict.view.toPlainText()

    live.window.store.set_settings(live_diagnostics=True)
    live.window.files.open(live.folder / "work/ops/scaling.py")
    live.edit("x * utils", "y * utils")
    live.until(lambda: [(d.file, d.line) for d in live.state.results.marks.diagnostics] == [("ops/scaling.py", 3)])


def test_an_edit_of_any_file_outdates_the_result(app):
    mine = open_project(app, TWO_SIDES | {"work/factor.json": '{"factor": 8}'})
    show(app, Result("ok", "Correct."))
    for name in ("task/factor.json", "work/ops/scaling.py"):
        write(app.folder, {name: "3"})
        app.until(lambda: is_out_of_date(app))
        write(app.folder, {name: TWO_SIDES[name]})
        app.until(lambda: not is_out_of_date(app))

    app.window.files.open(app.folder / "work/factor.json")
    app.edit("8", "9")
    app.until(lambda: is_out_of_date(app))
    assert app.state.candidate.key == mine.key
    assert request_for("check", app.state, app.state.candidate).local_files[0].text == '{"factor": 9}'


def test_a_restored_run_has_its_files_although_they_are_gone(app):
    shared = {"work/mine.py": candidate("from . import utils\nimport task.utils"), "work/__init__.py": ""}
    mine = open_project(app, TWO_SIDES | shared)
    app.window.tabs.publish()
    request = request_for("check", app.state, app.state.candidate)
    history = History(app.folder / "history.sqlite")
    run = history.run(history.add(request, Result("ok", "Correct.")))
    app.window.files.close(mine)
    app.window.files.open_starter("cvae_loss")
    for name in ("work", "task"):
        os.rename(app.folder / name, app.folder / f"old_{name}")

    app.window.files.restore(run)
    app.window.files.check_disk(before_run=True)

    again = request_for("check", app.state, app.state.candidate)
    assert (again.local_files, again.problem_files) == (request.local_files, request.problem_files)
    assert again.layout == request.layout and again.layout.shared and not is_out_of_date(app)


def test_a_new_file_that_either_side_would_use_outdates_the_result(app):
    open_project(
        app, TWO_SIDES | {name: TWO_SIDES[name] + "'more.json'" for name in ("work/utils.py", "task/utils.py")}
    )
    show(app, Result("ok", "Correct."))
    for name in ("work/more.json", "task/more.json"):
        write(app.folder, {name: "3"})
        app.until(lambda: is_out_of_date(app))
        (app.folder / name).unlink()
        app.until(lambda: not is_out_of_date(app))


def test_a_diagnostic_in_a_restored_runs_helper_opens_the_stored_text(app):
    mine = open_project(app)
    app.window.tabs.publish()
    errors = tuple(Diagnostic("error", name, 2, 1, "No.") for name in ("utils.py", str(app.folder / "task/utils.py")))
    history = History(app.folder / "history.sqlite")
    request = request_for("check", app.state, app.state.candidate)
    run = history.run(history.add(request, Result("runtime_error", "No.", diagnostics=errors)))
    app.window.files.close(mine)
    app.window.files.open_starter("cvae_loss")
    write(app.folder, {"work/utils.py": "", "task/utils.py": ""})
    app.window.files.restore(run)
    restored = app.buffer

    for error, name in zip(reversed(errors), ("task/utils.py", "work/utils.py"), strict=True):
        app.window.navigator.show(error)
        assert (app.buffer.editor.text(), app.buffer.editor.caret_place()[0]) == (TWO_SIDES[name], 2)
        assert app.state.candidate.key == restored.key and not is_out_of_date(app)
    app.edit("/ 4", "/ 5")
    app.until(lambda: is_out_of_date(app))
    assert "/ 5" in request_for("check", app.state, app.state.candidate).local_files[-1].text


def test_too_large_a_project_is_refused_in_plain_words(app):
    os.truncate(app.write("table.npy", ""), 10**8)
    app.open_relu("open('table.npy')")
    assert "The largest: table.npy (100 MB)" in app.run("check", "not_checked").summary


def test_a_notebook_is_followed_on_disk_and_never_saved_over(app, monkeypatch):
    path = app.write("mine.ipynb", notebook("!ls", candidate()))
    buffer = app.window.files.open(path)
    show(app, Result("ok", "Correct."))
    path.write_text(text := notebook(candidate(answer="x * 3")))
    app.until(lambda: "x * 3" in buffer.editor.text() and is_out_of_date(app))

    monkeypatch.setattr("PySide6.QtWidgets.QFileDialog.getSaveFileName", lambda *given: (str(path), ""))
    assert not app.window.files.save(buffer) and path.read_text() == text
