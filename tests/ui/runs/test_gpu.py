"""The real window on a real GPU."""

import pytest

from workbench import catalog
from workbench.ui.panels.profile import TIMELINE

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", [problem.name for problem in catalog.problems()])
def test_a_cuda_starter_compiles_passes_and_is_timed_at_full_size(engine, open_window, name):
    driver = open_window(engine)
    window = driver.window
    driver.choose_kernel(name, "Open the Starter")
    assert driver.buffer.name == "cuda_starter.py"
    driver.pick(window.toolbar.size_choice, "full")
    driver.pick(window.options.baselines, "Eager only")

    result = driver.run("compile", "ok")
    assert result.kernels and all("register" in driver.editor.resources_at(k.line - 1) for k in result.kernels)

    result = driver.run("check", "ok")
    assert (result.size, result.device[:4], window.banner.headline.text()) == ("full", "cuda", "Passed")
    if result.check.outputs[0].shape:
        assert window.panels.heatmap.coarse and window.panels.heatmap.figure.isVisible()
        driver.click(window.panels.heatmap.worst)
        driver.until(lambda: window.panels.heatmap.settled)
        _, tile = window.panels.heatmap.fine or window.panels.heatmap.coarse
        assert (tile.row_step, tile.column_step) == (1, 1)
    else:
        assert len(window.panels.heatmap.scalars.rows()) == len(result.check.outputs)

    result = driver.run("bench", "ok")
    assert window.panels.timings.figure.isVisible()
    assert len(window.panels.timings.figure.bars.opts["width"]) == len(result.timings) == 2


def test_an_illegal_address_offers_sanitize_which_marks_the_line(engine, open_window):
    driver = open_window(engine)
    driver.choose_kernel("deconv2d_softmax", "cuda_starter")
    driver.pick(driver.window.toolbar.size_choice, "small")
    line, _ = driver.edit("out[index] = sum;", "out[index + (int64_t(1) << 36)] = sum;")

    driver.run("check", "runtime_error")
    driver.click(driver.window.banner.sanitize_button)

    result = driver.finish()
    if result.status == "not_checked" and "compute-sanitizer" in result.summary:
        pytest.skip(result.summary)
    assert driver.editor.has_margin_mark("error", line - 1), result.summary


@pytest.fixture
def driver(engine, open_window):
    """A window on a CUDA starter at the small size."""
    driver = open_window(engine)
    driver.choose_kernel("deconv2d_softmax", "cuda_starter")
    driver.pick(driver.window.toolbar.size_choice, "small")
    driver.pick(driver.window.options.baselines, "Eager only")
    return driver


def test_a_starter_is_timed_as_a_graph(driver):
    window = driver.window
    window.options.graph.click()
    result = driver.run("bench", "ok")
    assert len(window.panels.timings.figure.bars.opts["width"]) == len(result.timings) + len(result.graph_timings) == 4


def test_a_profiled_kernel_leads_to_its_source_and_its_counters(driver):
    window = driver.window
    driver.run("profile", "ok")
    driver.click(window.panels.profile.switches.button(TIMELINE))
    table = window.panels.profile.table
    driver.click_row(table, next(number for number, row in enumerate(table.rows()) if "deconvolve" in row.text(0)))
    assert "void deconvolve(" in driver.editor.line_text(driver.editor.caret_place()[0] - 1)
    assert int(table.currentItem().text(4)) > 0 and table.currentItem().text(5).endswith("%")
    driver.click(window.panels.profile.profile_chosen)
    result = driver.finish()
    refusals = [finding.message for finding in result.findings if finding.code == "counters_unavailable"]
    assert window.panels.profile.findings.isVisible() and result.profile.kernel == "deconvolve"
    assert window.panels.profile.counter_table.rows() or window.panels.profile.counters_page.hint.text() in refusals


def test_the_caret_highlights_its_instructions(driver):
    driver.run("assembly", "ok")
    driver.place("out[index] = sum;")
    view = driver.window.panels.assembly.view
    driver.until(lambda: any(map(view.is_highlighted, range(view.line_count()))), 30)


def test_tune_lists_a_block_that_is_too_large_and_applies_the_best(driver):
    window = driver.window
    driver.edit("THREADS = 256;", "THREADS = 256;  // tune: 128, 2048\n")
    result = driver.run("tune", "ok")
    assert window.panels.tune.table.rows()[-1].text(0) == "THREADS=2048" and not window.panels.tune.table.rows()[
        -1
    ].text(1)
    driver.click(window.panels.tune.apply)
    assert f"THREADS = {result.variants[0].values['THREADS']};" in driver.editor.text()
