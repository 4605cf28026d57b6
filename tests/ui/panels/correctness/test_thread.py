"""From a wrong cell to the thread that wrote it, and through that thread's lines."""

from pathlib import Path

import pytest
from PySide6.QtCore import QPointF, Qt
from PySide6.QtTest import QTest

from workbench.core.debugging import DebugState, Variable
from workbench.core.explanation import Explanation, Origin, Writer
from workbench.core.result import Result
from workbench.ui.model.debugging import values_by_line
from workbench.ui.model.requests import request_for
from workbench.ui.model.state import RunResult

EXAMPLES = Path(__file__).parents[4] / "docs" / "examples"
PROBLEM = (EXAMPLES / "bias_relu.py").read_text()
CANDIDATE = (EXAMPLES / "bias_relu_wrong.py").read_text()
FIRST, INDEX, STORE = 6, 9, 11  # lines of the kernel
VARIABLES = (Variable("column", "70"), Variable("bias_index", "6"), Variable("x", "0x7f00"), Variable("row", "3"))


def open_kernel(driver):
    driver.open(CANDIDATE)
    assert driver.window.files.open_problem(str(driver.write("bias_relu.py", PROBLEM)))


def test_a_value_stands_on_the_nearest_line_that_names_it_and_addresses_are_left_out():
    unset = Variable("sum", "<optimized out>")
    assert values_by_line(CANDIDATE, INDEX, (*VARIABLES, unset)) == {
        9: "bias_index = 6",
        8: "column = 70",
        6: "row = 3",
    }
    assert values_by_line(CANDIDATE, INDEX, [Variable("SOURCE", "1")]) == {}


def test_a_stopped_thread_shows_in_the_editor_and_follows_edits(app):
    open_kernel(app)
    request = request_for("debug", app.state, app.state.candidate)
    writer = Writer("store", "bias_relu", request.candidate.name, STORE, (1, 3, 0), (6, 0, 0), 1)
    explanation = Explanation("output", (3, 70), 1, 0, Origin("", writers=(writer,)))
    thread = DebugState("token", "Stopped.", True, file=writer.file, line=INDEX, variables=VARIABLES)
    app.window.debug_session.run_finished(
        RunResult(request, Result("incorrect", "", explanation=explanation, debug=thread))
    )
    assert app.editor.is_highlighted(INDEX - 1) and app.editor.has_breakpoint(STORE - 1)
    assert app.editor.note_after(INDEX - 1).strip() == "bias_index = 6"
    assert [row.text(0) for row in app.window.panels.thread.variables.rows()] == [each.name for each in VARIABLES]

    app.edit("import torch\n", "import torch\n\n")
    app.window.tabs.publish()
    app.editor.mark_clicked.emit(FIRST)
    assert app.editor.is_highlighted(INDEX) and app.editor.has_breakpoint(FIRST)
    assert {line for _, line in app.state.debugging.breakpoints} == {FIRST, STORE}

    app.command("debug_step")  # no worker has this session
    app.until(lambda: not app.state.debugging.moving)
    assert app.window.panels.thread.hint.text() == "Debugging has ended."
    assert not (app.editor.is_highlighted(INDEX) or app.editor.has_breakpoint(FIRST) or app.editor.note_after(INDEX))


@pytest.mark.gpu
def test_a_click_names_the_thread_and_one_more_stops_in_it(engine, open_window):
    driver = open_window(engine)
    open_kernel(driver)
    heatmap, panel = driver.window.panels.heatmap, driver.window.panels.thread
    row, column = driver.run("check", "incorrect").check.outputs[0].worst[0].index
    point = heatmap.figure.view.mapFromScene(heatmap.figure.plots[0].vb.mapViewToScene(QPointF(column, row)))
    QTest.mouseClick(heatmap.figure.view.viewport(), Qt.MouseButton.LeftButton, pos=point)
    driver.finish()
    assert f"Block (1, {row}, 0), thread ({column - 64}, 0, 0) wrote" in driver.editor.message_under(STORE - 1)

    assert "#debug" in heatmap.explanation.text.text()
    heatmap.explanation.text.linkActivated.emit("#debug")
    state = driver.finish().debug
    assert state.active and driver.editor.is_highlighted(FIRST - 1), state
    driver.click(panel.buttons["continue"])
    driver.until(lambda: not driver.state.debugging.moving)
    assert driver.editor.is_highlighted(STORE - 1)
    assert f"bias_index = {driver.state.debugging.thread.thread[0]}" in driver.editor.note_after(STORE - 2)
    driver.click(panel.buttons["stop"])
    driver.until(lambda: panel.is_empty())
