"""The heatmap and its companions, on tiles from a real worker."""

import threading

import numpy as np
import pytest
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QImage
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QFileDialog

from workbench.core.tiles import NOT_FINITE
from workbench.ui.model import heat
from workbench.ui.model.heat_scale import AT_TOLERANCE, tolerance_colours

BAD = (1, 700, 1234)


@pytest.fixture
def spoiled(live):
    """One wrong element in three million, which is far more than the picture has pixels."""
    live.open_relu(f"y[{BAD}] += 5")
    live.enter(live.window.panels.sizes.fields["ROWS"], "750")
    live.enter(live.window.panels.sizes.fields["COLUMNS"], "2000")
    live.pick(live.window.toolbar.size_choice, "full")
    live.run("check", "incorrect")
    return live


def settle(driver):
    driver.until(lambda: driver.window.panels.heatmap.settled)
    return driver.window.panels.heatmap


def test_one_bad_element_stays_visible_and_zooming_reaches_it(spoiled):
    heatmap = spoiled.window.panels.heatmap
    figure, (_, tile) = heatmap.figure, heatmap.coarse
    picture = figure.images[0][0].image
    assert tile.row_step > 1 and tile.column_step > 1
    hot = np.argwhere((picture != picture[0, 0]).any(axis=2))
    assert hot.tolist() == [[BAD[1] // tile.row_step, BAD[2] // tile.column_step]]

    threads, fetch = set(), heatmap._fetch
    heatmap._fetch = lambda query: threads.add(threading.current_thread()) or fetch(query)
    spoiled.click(heatmap.worst)
    _, fine = settle(spoiled).fine
    assert (fine.row_step, fine.column_step, heatmap.slicers[0].value()) == (1, 1, BAD[0])
    assert threads and threading.main_thread() not in threads

    figure.view.scene().sigMouseMoved.emit(figure.plots[0].vb.mapViewToScene(QPointF(BAD[2], BAD[1])))
    assert heatmap.readout.text().startswith("[1, 700, 1234]   reference")

    heatmap.slicers[0].setValue(0)
    assert settle(spoiled).coarse[1].values("error").max() == 0
    spoiled.click(heatmap.whole)
    assert settle(spoiled).fine is None and heatmap.coarse[1].values("error").max() > 1

    QTest.keyClick(figure.view, Qt.Key.Key_Plus)
    assert settle(spoiled).fine[1].column_step < tile.column_step


def test_axes_quantities_and_the_table_of_worst_elements(live):
    live.open_relu("y[1, 2, 30] += 5", "y[0, 4, 7] += 0.5")
    live.run("check", "incorrect")
    window, heatmap = live.window, live.window.panels.heatmap

    live.pick(heatmap.rows, 0)
    live.pick(heatmap.columns, 1)
    live.pick(heatmap.quantity, "absolute")
    errors = settle(live).coarse[1].values("error")
    assert errors.shape == (2, 6) and errors[1, 2] == pytest.approx(5) and errors[0, 4] == pytest.approx(0.5)
    assert heatmap.figure.bar.levels() == pytest.approx((0, 5))
    heatmap.log.setChecked(True)
    assert heatmap.figure.bar.levels()[1] == pytest.approx(np.log10(5))

    live.pick(heatmap.quantity, "values")
    reference, candidate = (images[0].image for images in settle(live).figure.images)
    assert heatmap.figure.plots[1].isVisible() and (reference != candidate).any(axis=2)[1, 2]

    window.docks.reveal("errors")
    assert [row.text(0) for row in window.panels.errors.table.rows()[:2]] == ["[1, 2, 30]", "[0, 4, 7]"]
    assert window.panels.errors.figure.bars.isVisible()
    live.click_row(window.panels.errors.table, 1)
    assert heatmap.isVisible() and heatmap.view.slices == {2: 7}


def test_nan_has_its_own_colour_and_a_pattern_is_named(live, monkeypatch, tmp_path):
    live.open_relu("y[:, 3, :] = float('nan')")
    result = live.run("check", "incorrect")
    heatmap = live.window.panels.heatmap

    assert bytes(heatmap.figure.images[0][0].image[3, 0]).hex() == heat.FLAG_COLOURS[NOT_FINITE][1:]
    assert "NaN" in heatmap.legend.text()
    assert result.check.outputs[0].pattern in heatmap.caption.text()

    assert not live.menu(live.window.commands.export_menu, "Timings").isEnabled()
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(tmp_path / "map.png"), ""))
    live.command("export_heatmap")
    saved = QImage(str(tmp_path / "map.png"))
    column = {saved.pixelColor(saved.width() // 2, y).name() for y in range(saved.height())}
    assert saved.size() == heatmap.figure.size() * 2 and heat.FLAG_COLOURS[NOT_FINITE] in column


def test_scalars_get_a_table_and_the_wrong_output_comes_first(live):
    live.open_relu()
    text = live.state.problem.source.text.replace("torch.relu(x)", "x.sum(), x.relu(), x.max()")
    live.window.files.open_problem(str(live.write("three.py", text)))
    live.edit("return y", "return x.sum(), y, x.max() + 1")
    live.run("check", "incorrect")
    heatmap = live.window.panels.heatmap

    assert heatmap.outputs.currentText() == "✗ output[2]"
    assert heatmap.scalars.isVisible() and not heatmap.figure.isVisible()
    assert [(row.text(0), row.text(3)) for row in heatmap.scalars.rows()][1] == ("output[2]", "1")

    live.pick(heatmap.outputs, 1)
    assert settle(live).figure.isVisible() and heatmap.coarse[0].output == 1


def test_outputs_that_the_worker_has_dropped_keep_their_picture_and_say_so(live):
    live.open_relu("y[0, 0, 0] += 1")
    live.run("check", "incorrect")
    first = live.buffer
    live.open(live.editor.text(), "second.py")
    live.run("check", "incorrect")

    live.window.tabs.activate(first)

    assert settle(live).coarse is not None
    live.pick(live.window.panels.heatmap.quantity, "relative")
    assert settle(live).coarse is None and "Run Correctness again" in live.window.panels.heatmap.readout.text()


def lightness(colours):
    return np.asarray(colours, float) @ (0.2126, 0.7152, 0.0722)


@pytest.mark.parametrize("theme", ["dark", "light"])
def test_a_colour_means_the_same_in_every_picture_and_leaps_at_the_tolerance(theme):
    passing, failing = [0, 1e-9, 0.01, 0.999, 1], [1.0001, 2, 1e9, np.inf]
    greys = lightness(AT_TOLERANCE.paint(np.array(passing + failing), None, tolerance_colours(theme)))

    assert np.abs(greys[: len(passing), None] - greys[None, len(passing) :]).min() > 35


def test_only_failing_cells_are_striped_and_ringed_and_the_axes_have_the_problems_names(live):
    live.open_relu("y[1, 2, 30] += 5")
    live.run("check", "incorrect")
    heatmap = live.window.panels.heatmap
    figure = heatmap.figure

    assert np.argwhere(figure.hatchings[0].cells).tolist() == [[2, 30]] and figure.hatchings[0].isVisible()
    assert [list(along) for along in figure.rings.getData()] == [[30], [2]]
    assert (heatmap.rows.currentText(), heatmap.columns.currentText()) == ("↕ ROWS (6)", "↔ COLUMNS (40)")
    levels = figure.bar.levels()

    live.edit("+= 5", "+= 0")
    live.command("show_sizes")
    live.run("check", "ok")

    assert heatmap.isVisible() and figure.bar.levels() == levels
    assert not figure.hatchings[0].isVisible() and not len(figure.rings.data)
