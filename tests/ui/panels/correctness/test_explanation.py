"""From Explain, or a click on the heatmap, to the marked line."""

from PySide6.QtCore import QPointF, Qt
from PySide6.QtTest import QTest

FIRST_LINE = 6  # of the candidate's `forward`


def click_cell(driver, row, column):
    figure = driver.window.panels.heatmap.figure
    point = figure.view.mapFromScene(figure.plots[0].vb.mapViewToScene(QPointF(column, row)))
    QTest.mouseClick(figure.view.viewport(), Qt.MouseButton.LeftButton, pos=point)


def test_explain_and_a_click_each_mark_the_line_that_wrote_their_element(live):
    live.open_relu("y[1, 2, 30] += torch.nan", "y[0, 4, 7] += 5")
    banner, strip = live.window.banner, live.window.panels.heatmap.explanation
    live.run("check", "incorrect")
    assert not strip.isVisible()

    live.click(banner.explain_button)
    result = live.finish()
    assert "output[1, 2, 30] is nan" in strip.text.text() and strip.isVisible()
    assert live.editor.caret_place()[0] == FIRST_LINE + 1
    assert "add_ wrote output[1, 2, 30] here" in live.editor.message_under(FIRST_LINE)
    assert not banner.explain_button.isVisible()
    assert live.window.engine.history.run(result.run_id).result.explanation.origin == result.explanation.origin

    live.window.store.set_check(seed=7)  # the click is about the picture, which has the old seed
    click_cell(live, 4, 7)
    clicked = live.finish()
    assert (clicked.explanation.index, clicked.check.trials[0].seed) == ((0, 4, 7), 0)
    assert live.editor.caret_place()[0] == FIRST_LINE + 2
    assert live.editor.has_margin_mark("note", FIRST_LINE + 1) and not live.editor.has_margin_mark("note", FIRST_LINE)

    live.edit("import torch\n", "import torch\n# moved\n")
    live.window.tabs.publish()
    strip.text.linkActivated.emit("#writer")
    assert live.editor.caret_place()[0] == FIRST_LINE + 3


def test_a_step_far_down_the_reference_comes_into_view_and_its_map_says_that_it_is_a_step(live):
    spacer = "        # a long forward\n" * 60
    steps = f"y = x * 2\n{spacer}        return torch.relu(y)"
    live.open_relu()
    problem = live.write("long.py", live.state.problem.source.text.replace("return torch.relu(x)", steps))
    live.window.files.open_problem(str(problem))
    live.editor.set_text(
        "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        return x * 2\n"
    )
    heatmap, reference = live.window.panels.heatmap, live.window.panels.reference.view

    line = live.run("explain", "incorrect").explanation.reference_line
    assert line > 60 and line - 1 in reference.lines_in_view()
    assert heatmap.figure.has_outline
    said = heatmap.explanation.text.text()
    assert "In the reference, the last step that agrees" in said and "at line 4 of candidate.py" in said

    live.pick(heatmap.outputs, 1)
    assert heatmap.caption.text().startswith("Your values for line 9: mul.")
    assert "a step of the reference" in heatmap.readout.text()
    assert not heatmap.figure.has_outline, "the explained element is the output's"

    live.run("explain", "incorrect")
    live.run("check", "incorrect")
    assert not heatmap.figure.has_outline, "it belongs to the run that was explained"


def test_the_writer_is_marked_before_the_step_is_found_and_an_edit_drops_the_steps_marks(live):
    live.open_relu()
    live.editor.set_text(
        "import torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        return x * 1\n"
    )
    reference, early = live.window.panels.reference.view, []
    live.window.controller.writer_found.connect(
        lambda run: early.append((live.editor.caret_place()[0], live.editor.message_under(3), reference.diagnostics))
    )
    live.run("explain", "incorrect")
    ((caret, message, steps),) = early
    assert (caret, "mul wrote" in message, steps) == (4, True, ())
    assert "Your output equals the reference without" in reference.diagnostics[0].message

    live.edit("import torch\n", "import torch\n# edited\n")
    live.window.tabs.publish()
    assert not reference.diagnostics and live.editor.has_margin_mark("note", 4)


def test_the_heatmaps_tools_drop_their_labels_where_those_would_be_cut(live):
    live.open_relu("y[0, 4, 7] += 5")
    live.run("check", "incorrect")
    worst = live.window.panels.heatmap.worst

    live.command("side_bar")
    live.window.resize(1200, 768)
    live.until(lambda: worst.toolButtonStyle() == Qt.ToolButtonStyle.ToolButtonIconOnly, 10)
    live.window.resize(2400, 768)
    live.until(lambda: worst.toolButtonStyle() == Qt.ToolButtonStyle.ToolButtonTextBesideIcon, 10)
    live.until(lambda: worst.width() >= worst.sizeHint().width(), 10)


def test_a_pass_offers_no_explanation(live):
    live.open_relu()
    live.run("check", "ok")
    assert not live.window.banner.explain_button.isVisible()
