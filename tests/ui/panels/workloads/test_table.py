"""The Workloads table, used with the mouse and the keyboard."""

import pytest
from msgspec.structs import replace
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from tests.ui.conftest import RELU_PROBLEM
from workbench.cli import display
from workbench.core.request import WorkloadChoice
from workbench.ui.model.skeleton import skeleton
from workbench.ui.panels.workloads.table import EDIT, NAME, REMOVE, SPEEDUP, VERDICT

PROBLEM = RELU_PROBLEM.replace("ROWS, COLUMNS)]", "ROWS, COLUMNS, dtype=DTYPE)]") + (
    "DTYPE = torch.float32\n"
    'WORKLOADS = {"even": {"COLUMNS": 16}, "odd": {"COLUMNS": 13}, "bf16": {"DTYPE": torch.bfloat16}}\n'
)
SPOILS_THE_TAIL = "y[..., x.shape[-1] // 8 * 8 :] += 1"


def open_workloads(app, *body, problem=PROBLEM):
    app.open_relu(*body, size=None)
    assert app.window.files.open_problem(str(app.write("shaped.py", problem)))
    app.command("show_shapes")
    return app.window.panels.shapes


def column(panel, number):
    return [row.text(number) for row in panel.table.rows()]


def enter(app, field, text):
    app.click(field)
    app.enter(field, text)


def click(app, name, number=NAME):
    app.command("show_shapes")
    table = app.window.panels.shapes.table
    item = next(row for row in table.rows() if row.text(NAME) == name)
    table.scrollToItem(item)
    point = QPoint(table.columnViewportPosition(number) + 10, table.visualItemRect(item).center().y())
    QTest.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=point)


def mapped_shape(app):
    heatmap = app.window.panels.heatmap
    app.until(lambda: app.window.chosen_row.settled and not app.state.job and heatmap.settled and heatmap.coarse)
    assert heatmap.isVisible() and heatmap.coarse[0].token == app.state.results.check.result.check.token
    return heatmap.view.shape


def test_rows_are_added_edited_and_removed_and_outlast_a_restart(open_window):
    app = open_window()
    panel = open_workloads(app)
    assert column(panel, NAME) == ["even", "odd", "bf16"] and set(column(panel, VERDICT)) == {"Not run"}
    enter(app, panel.form.name, "odd")
    for line, says in [
        ("COLUMNS 7", "NAME=VALUE"),
        ("COLUMN=7", "no constant COLUMN"),
        ("DTYPE=7", "such as torch.bfloat16"),
        ("COLUMNS=7", "already a workload named odd"),
    ]:
        enter(app, panel.form.values, line)
        assert says in panel.form.error_label.text() and panel.form.values.text() == line
    enter(app, panel.form.name, "<b>wide")
    enter(app, panel.form.values, "ROWS=1")
    click(app, "<b>wide", EDIT)
    enter(app, panel.form.values, "COLUMNS=9, DTYPE=fp16")
    assert column(panel, NAME)[3:] == ["<b>wide", "mine 1"]
    click(app, "mine 1", REMOVE)
    click(app, "even", REMOVE)
    app.window.close()

    again = open_window()
    assert column(again.window.panels.shapes, NAME) == ["even", "odd", "bf16", "<b>wide"]
    assert again.state.problem_workloads[0].values == {"COLUMNS": "9", "DTYPE": "torch.float16"}


def test_a_click_maps_that_row_and_explain_follows_it_while_the_verdict_stands(live):
    panel = open_workloads(live, SPOILS_THE_TAIL)
    enter(live, panel.form.values, "COLUMNS=21")

    live.run("check", "incorrect")

    assert panel.table.isVisible() and column(panel, VERDICT) == ["Passed", "Incorrect", "Passed", "Incorrect"]
    runs = len(live.window.engine.history.entries())
    click(live, "mine 1")
    assert mapped_shape(live) == (2, 6, 21)
    live.click(live.window.banner.explain_button)
    assert live.finish().workload == "mine 1" and live.state.results.check.result.explanation.index[-1] >= 16
    click(live, "even")
    assert mapped_shape(live) == (2, 6, 16)
    live.run("explain")
    assert live.state.results.check.result.status == "ok" and live.window.banner.headline.text() == "Incorrect"
    assert len(live.window.engine.history.entries()) == runs + 2


def test_a_row_that_falls_back_to_pytorch_does_not_look_like_one_that_ran_the_kernel(live, capsys):
    panel = open_workloads(live)
    live.editor.set_text(skeleton("shaped", PROBLEM, "cpp"))  # its kernel takes only float32

    live.run("check", "ok")

    assert column(panel, VERDICT) == ["Passed", "Passed", "Passed by fallback"]
    assert live.window.banner.headline.text() == "Passed, with fallbacks"
    run = live.state.results.latest
    assert "No kernel of the candidate's own ran at bf16." in run.result.summary
    display.print_result(run.result, run.request)
    assert capsys.readouterr().out.count("ok, fallback") == 1


def test_a_fallback_at_a_reduced_size_is_marked_as_both(live, capsys):
    problem = PROBLEM.replace('"bf16": {', '"bf16": {"ROWS": 65536, "COLUMNS": 8195, ')
    panel = open_workloads(live, problem=problem)
    live.editor.set_text(skeleton("shaped", problem, "cpp"))

    live.run("check", "ok")

    assert column(panel, VERDICT) == ["Passed", "Passed", "Passed by fallback, reduced"]
    assert live.window.banner.headline.text() == "Passed, reduced, with fallbacks"
    display.print_result(live.state.results.latest.result, live.state.results.latest.request)
    assert "ok, reduced, fallback" in capsys.readouterr().out


def test_a_row_whose_outputs_are_gone_is_checked_again_unstored(live):
    panel = open_workloads(live, "if not x.is_contiguous(): y = y + 1")
    live.run("check", "ok")
    live.window.run("shapes")
    verdict = live.finish()
    runs = len(live.window.engine.history.entries())
    padded = next(name for name in column(panel, NAME) if name.endswith("padded rows inputs"))

    click(live, padded)
    assert mapped_shape(live) == (2, 6, 16) and live.state.results.check.result.status == "incorrect"
    click(live, "odd")
    assert mapped_shape(live) == (2, 6, 13) and live.window.panels.heatmap.workloads.currentText() == "odd"

    assert live.state.results.latest.result is verdict and len(live.window.engine.history.entries()) == runs


def test_the_mean_goes_when_the_table_has_a_row_that_it_leaves_out(live):
    panel = open_workloads(live, problem=PROBLEM + "CHECK_ONLY_WORKLOADS = ['odd', 'bf16']")

    result = live.run("bench", "ok")

    assert column(panel, NAME)[-1] == "Geometric mean"
    speedups = column(panel, SPEEDUP)
    assert float(speedups[0].rstrip("×")) == pytest.approx(result.timings[1].speedup.ratio, abs=0.01)
    assert speedups[1:] == ["", "", speedups[0]]
    enter(live, panel.form.values, "ROWS=1")
    assert "Geometric mean" not in column(panel, NAME)


def test_a_row_that_fails_only_when_it_is_run_again_becomes_the_verdict(live, tmp_path):
    flag = tmp_path / "flag"
    panel = open_workloads(live, f"if __import__('os').path.exists({str(flag)!r}): y = y + 1")
    live.run("check", "ok")
    live.window.engine.run(replace(live.state.results.rows["even"].request, size="full", workloads=WorkloadChoice()))
    flag.touch()

    click(live, "odd")

    assert mapped_shape(live) == (2, 6, 13) and column(panel, VERDICT) == ["Passed", "Incorrect", "Passed"]
    assert live.window.banner.headline.text() == "Incorrect" and "had passed" in live.window.tabs.notices.text("repeat")


def test_a_restored_run_lists_its_rows_and_executes_nothing(live):
    panel = open_workloads(live, SPOILS_THE_TAIL)
    number = live.run("check", "incorrect").run_id
    live.window.engine.run(replace(live.state.results.rows["even"].request, size="full", workloads=WorkloadChoice()))
    started = []
    live.window.controller.started.connect(started.append)

    live.window.files.restore(live.window.engine.history.run(number))
    live.command("show_heatmap")

    live.until(lambda: live.window.panels.heatmap.settled and live.window.chosen_row.settled)
    assert column(panel, VERDICT) == ["Passed", "Incorrect", "Passed"] and not started
