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


def test_a_pass_offers_no_explanation(live):
    live.open_relu()
    live.run("check", "ok")
    assert not live.window.banner.explain_button.isVisible()
