"""The buttons, through to a real worker."""

import numpy as np
import pytest
from PySide6.QtCore import Qt

from workbench import catalog
from workbench.ui.model import wording

PROBLEMS = [problem.name for problem in catalog.problems()]


@pytest.mark.parametrize("name", PROBLEMS)
def test_each_problem_loads_from_the_menu_with_a_starter_that_suits_the_device(live, name):
    live.choose_kernel(name, "Open the Starter")

    assert live.editor.text() == catalog.starter(name, gpu=False).source.text
    assert live.window.panels.reference.view.text() == catalog.problem(name).source.text
    assert live.window.panels.reference.view.is_read_only()
    assert live.buffer.path is None and not live.editor.is_read_only()
    assert live.window.toolbar.problem.currentText() == name
    ladder = live.window.commands.problems.ladders[name]
    assert live.menu(ladder, "cpp_starter").text().endswith("suits this device")
    assert live.menu(ladder, "cuda_starter").text().endswith("needs a GPU")
    live.until(lambda: live.window.panels.sizes.table.rows())
    assert "→" in live.window.panels.reference.flow.text()
    assert any(row.text(0).endswith("weight") for row in live.window.panels.sizes.table.rows())


def test_a_cpp_kernel_passes_and_draws_heatmap_and_chart(live):
    window = live.window
    live.choose_kernel("deconv2d_softmax", "cpp_starter")

    live.run("compile", "ok")
    assert window.banner.headline.text() == "Compiled"
    result = live.run("check", "ok")
    assert window.banner.headline.text() == "Passed"
    assert "cached build" in window.banner.detail.text()
    picture = window.panels.heatmap.figure.images[0][0].image
    assert window.panels.heatmap.figure.isVisible() and picture.shape[:2] == result.check.outputs[0].shape[-2:]
    assert len(np.unique(picture.reshape(-1, 3), axis=0)) > 1

    result = live.run("bench", "ok")
    assert window.panels.timings.figure.isVisible()
    drawn = np.array(window.panels.timings.figure.bars.opts["width"])
    measured = np.array([timing.median_ms for timing in result.timings])
    assert {timing.name for timing in result.timings} >= {"candidate", "eager"}
    assert drawn / drawn[0] == pytest.approx(measured / measured[0])
    assert "eager" in window.banner.speed.text()


def test_a_cuda_typo_lands_on_its_line_and_column(live):
    live.choose_kernel("deconv2d_softmax", "cuda_starter")
    line, column = live.edit("threadIdx.x", "thredIdx.x")
    editor = live.editor

    live.run("compile", "compile_error")

    assert "thredIdx" in editor.message_under(line - 1)
    assert editor.has_margin_mark("error", line - 1)
    start = editor.position_of(line - 1, column - 1)
    assert [editor.has_span("error", start + offset) for offset in (-1, 0, 7, 8)] == [False, True, True, False]
    editor.go_to(1)
    live.click_row(live.window.panels.diagnostics.table, 0)
    assert editor.caret_place() == (line, column)


def test_cancel_stops_an_endless_loop_while_typing_goes_on_and_the_next_run_works(live):
    live.open_relu("print('spinning', flush=True)", "while True: pass")
    live.start("check")
    live.until(lambda: "spinning" in live.window.panels.log.view.toPlainText())
    assert live.window.banner.headline.text() == "Checking" and "Waiting" in live.window.panels.heatmap.hint.text()
    assert not live.window.toolbar.buttons["bench"].isEnabled()
    live.place("import torch")
    live.type("  # typed meanwhile")
    assert "typed meanwhile" in live.editor.text()

    live.click(live.window.toolbar.buttons["cancel"])

    assert live.finish().status == "cancelled"
    assert live.window.banner.headline.text() == "Cancelled" and "(F5)" in live.window.panels.heatmap.hint.text()
    live.edit("while True: pass", "pass")
    live.run("check", "ok")


def test_a_crash_is_a_result_and_the_next_run_works(live):
    live.open_relu("import ctypes; ctypes.string_at(0)")

    live.run("check", "crashed")

    assert live.window.banner.headline.text() == "Crashed"
    live.edit("ctypes.string_at(0)", "pass")
    live.run("check", "ok")
    assert live.window.panels.heatmap.isVisible()


def test_a_python_error_is_marked_and_a_shortcut_starts_the_run(live):
    live.open_relu("y = y.no_such_method()")

    live.keys("F5")

    assert live.finish().status == "runtime_error"
    assert "no_such_method" in live.editor.message_under(6)


def test_a_verdict_is_out_of_date_for_as_long_as_the_text_differs(live):
    live.open_relu()
    live.run("check", "ok")
    assert not live.window.banner.stale.isVisible()

    live.type("#")
    live.until(live.window.banner.stale.isVisible)
    assert live.window.panels.heatmap.caption.text().startswith("Out of date")

    live.keys("Ctrl+Z")
    live.until(live.window.banner.stale.isHidden)


def test_each_tab_keeps_its_own_verdict_and_problem(live):
    live.open_relu("y = y + 1")
    live.run("check", "incorrect")
    wrong = live.buffer

    live.choose_kernel("cvae_loss", "Open the Starter")
    assert live.window.banner.headline.text() == "Ready" and live.window.panels.heatmap.is_empty()

    live.window.tabs.activate(wrong)
    assert live.window.banner.headline.text() == "Incorrect"
    assert live.state.problem.name == "relu"


def test_the_selectors_reach_the_check_and_the_details_show(live):
    window = live.window
    live.open_relu("y = y * 1.0003")
    live.pick(window.toolbar.precision, "half")
    live.enter(window.options.seed, "41")
    live.enter(window.options.atol, "1e-6")
    live.enter(window.options.rtol, "banana")
    assert "rtol needs a number" in window.options.error_label.text()
    live.enter(window.options.rtol, "0.5")

    report = live.run("check").check

    assert (report.precision, report.trials[0].seed) == ("half", 41)
    assert (report.allclose.atol, report.allclose.rtol, report.allclose.passed) == (1e-6, 0.5, True)
    live.pick(window.toolbar.precision, "fp32")
    report = live.run("check", "incorrect").check
    details = window.panels.verdict.view.toPlainText()
    for expected in ("one trial", "Tightest precision", report.allclose.disagreement, report.trials[0].name):
        assert expected in details


def test_a_random_model_is_judged_statistically_only_on_request(live):
    live.open_relu()
    noisy = live.state.problem.source.text.replace("torch.relu(x)", "torch.relu(x) + torch.randn_like(x)")
    live.window.files.open_problem(str(live.write("noisy.py", noisy)))
    live.edit("return y", "torch.rand(1); return y + torch.randn_like(x)")
    live.run("check", "incorrect")

    live.pick(live.window.options.random, "statistical")

    live.run("check", "ok")
    assert live.window.banner.headline.text() == "Passed statistically"


def test_a_wrong_kernels_time_is_marked_wherever_it_shows(live):
    live.open_relu("y = y + 1")

    live.run("bench", "incorrect")

    timings = live.window.panels.timings
    assert "Wrong result" in timings.caption.text()
    assert "wrong result" in timings.figure.labels[0].toPlainText()
    assert timings.figure.bars.opts["brushes"][0].style() == Qt.BrushStyle.BDiagPattern
    assert not live.window.banner.speed.text() and "wrong kernel" in live.window.banner.summary.text()


def test_check_shapes_fills_its_table_with_the_failures_first(live):
    live.open_relu("if not x.is_contiguous(): y = y + 1")

    result = live.run("shapes", "incorrect")

    _heading, *rows = live.window.panels.shapes.table.rows()
    assert live.window.panels.shapes.table.isVisible() and len(rows) == len(result.shapes)
    assert rows[0].text(0) == "Incorrect" and "Passed" in [row.text(0) for row in rows]


def test_sizes_changed_in_the_pane_reach_the_run(live):
    live.open_relu()
    sizes = live.window.panels.sizes
    assert sizes.shapes.is_empty()  # finding the shapes would execute a file that was only opened
    live.enter(sizes.fields["COLUMNS"], "seven")
    assert "not a Python literal" in sizes.error_label.text()
    live.enter(sizes.fields["COLUMNS"], "7")

    result = live.run("check", "ok")

    assert result.check.outputs[0].shape[-1] == 7
    assert sizes.table.rows()[0].text(1).endswith("× 7")


def test_a_problem_without_presets_runs_at_the_size_that_the_selector_shows(live):
    live.open_relu(size=None)
    assert live.window.toolbar.size_choice.currentText() == live.run("check", "ok").size == "small"


def test_a_flood_of_output_keeps_the_log_bounded(live):
    live.open_relu("print('x' * 3_000_000)", "print('line\\n' * 100_000)")

    live.run("check", "ok")

    assert len(live.window.panels.log.view.toPlainText()) < 400_000


def test_the_environment_lists_every_component(live):
    live.command("environment")
    dialog = live.window.environment

    live.until(lambda: " of " in dialog.cache.text())

    assert dialog.isVisible()
    for component in live.state.environment.components:
        assert component.name in dialog.view.toPlainText()
        assert wording.prose(component.remedy or "").split("\n")[0] in dialog.view.toPlainText()


@pytest.mark.slow
def test_closing_in_mid_run_ends_the_windows_own_workers(open_window):
    driver = open_window()
    driver.open_relu("print('spinning', flush=True)", "while True: pass")
    driver.start("check")
    driver.until(lambda: "spinning" in driver.window.panels.log.view.toPlainText())

    assert driver.window.close()  # the fixture fails if a thread or a process is left
