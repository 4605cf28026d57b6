"""Benchmark, Profile, Sweep, Tune, the assembly and the history, through to a real worker."""

import csv
import json

import pytest
from PySide6.QtCore import QItemSelectionModel
from PySide6.QtWidgets import QFileDialog

from workbench import catalog
from workbench.core.request import CheckSettings, Request, Source
from workbench.core.result import Result
from workbench.history import History
from workbench.ui.panels.profile import ROOFLINE

TWO_KERNELS = """\
from torch.utils.cpp_extension import load_inline
CUDA = r'''
__global__ void root(float* x) {
    float value = x[threadIdx.x];
    value = sqrtf(value);
    x[threadIdx.x] = value;
}
__global__ void count(int* n) {
    atomicAdd(n, 7);
}
void run(torch::Tensor x) { root<<<1, 32>>>(x.data_ptr<float>()); count<<<1, 1>>>(nullptr); }
'''
extension = load_inline("two", "void run(torch::Tensor x);", CUDA, functions=["run"])
class ModelNew: pass
"""


def open_history(driver):
    panel = driver.window.panels.history
    driver.command("show_history")
    driver.until(lambda: not panel.loading)
    return panel


def test_benchmarks_show_as_they_come_and_their_versions_are_compared_restored_and_exported(live, monkeypatch):
    window, interim = live.window, []
    live.open_relu("import time; time.sleep(0.02)")
    own_conditions = live.state.problem.source.text + "# timed by no other test\n"
    window.files.open_problem(str(live.write("relu.py", own_conditions)))
    slow_text = live.editor.text()
    window.store.watch(
        lambda state: state.results.bench,
        lambda state: interim.append(state.job and state.results.bench and window.panels.timings.figure.isVisible()),
    )
    slow = live.run("bench", "ok")
    assert any(interim)
    assert len(window.panels.samples.figure.series) == len(slow.timings)
    assert window.panels.timings.figure.floor.isVisible() and "above the floor" in window.panels.timings.caption.text()
    live.edit("import time; time.sleep(0.02)", "pass")
    fast = live.run("bench", "ok")
    assert f"faster than run {slow.run_id}" in window.banner.detail.text()

    panel = open_history(live)
    assert [entry.id for entry in panel.model.entries[:2]] == [fast.run_id, slow.run_id]
    assert len(panel.figure.series["correct"].getData()[0]) == 2
    panel.select(slow.run_id)
    flags = QItemSelectionModel.SelectionFlag
    panel.table.selectionModel().select(panel.model.index(0, 0), flags.Select | flags.Rows)
    live.click(panel.compare)
    live.until(lambda: panel.comparison)
    assert f"faster than run {slow.run_id}" in panel.comparison.conclusion.text()
    assert "-        import time; time.sleep(0.02)\n+        pass" in panel.comparison.diff.toPlainText()
    panel.comparison.close()

    panel.select(slow.run_id)
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda _parent, _title, name: (str(live.folder / name), ""))
    for action in (panel.export_json, panel.export_csv, panel.export_report):
        action.trigger()
    live.until(lambda: not window.tasks.running)
    assert json.loads((live.folder / "history.json").read_text())[0]["id"] == fast.run_id
    assert next(csv.DictReader((live.folder / "history.csv").read_text().splitlines()))["id"] == str(fast.run_id)
    assert "time.sleep(0.02)" in (live.folder / f"run{slow.run_id}.html").read_text()

    current = live.buffer
    live.click(panel.restore)
    live.until(lambda: live.buffer is not current)
    assert live.editor.text() == slow_text and live.state.problem.name == "relu"
    assert current in window.tabs.buffers and "sleep" not in current.editor.text()


def test_a_run_from_the_command_line_appears_and_is_restored_with_its_local_files(app):
    panel = open_history(app)
    assert "none yet" in panel.message.text()
    header = Source("tile.cuh", "// as it was then")

    History().add(
        Request("check", Source("a.py", "x = 1"), app.state.problem.source, (header,)), Result("incorrect", "")
    )

    app.until(lambda: panel.model.rowCount() == 1)
    assert panel.model.index(0, 1).data() == "Incorrect"
    panel.select(1)
    app.click(panel.restore)
    app.until(lambda: app.buffer.name == "a_run1.py")
    assert app.state.candidate.stored_files == (header,)
    assert app.window.banner.headline.text() == "Incorrect" and app.window.banner.stale.isHidden()


def test_a_run_on_another_problem_is_pointed_out_and_restored_with_its_conditions_on_request(app):
    panel = open_history(app)
    problem = catalog.problem("cvae_loss").source
    request = Request("check", Source("a.py", ""), problem, overrides={"N": "4"}, check=CheckSettings(precision="half"))
    History().add(request, Result("ok", "", size="full", device="cpu"))
    app.command("show_heatmap")
    app.command("show_history")

    app.until(panel.elsewhere.isVisible)
    assert panel.elsewhere.text() == "Show 1 new run on cvae_loss" and not panel.model.entries
    app.click(panel.elsewhere)
    app.until(lambda: panel.model.entries)
    panel.select(1)
    app.click(panel.restore)
    app.until(lambda: app.buffer.name == "a_run1.py")
    assert "full size, N=4, half precision" in app.buffer.notices.text("restored") and panel.elsewhere.isHidden()
    app.answer(app.buffer.notices, "Use These")
    state = app.state
    assert (state.size, state.problem_overrides, state.options.check.precision) == ("full", {"N": "4"}, "half")


def test_the_newest_runs_show_first_and_the_rest_follow(app, monkeypatch):
    monkeypatch.setattr("workbench.ui.panels.history._FIRST_PAGE", 2)
    for _ in range(5):
        History().add(Request("check", Source("a.py", ""), app.state.problem.source), Result("ok", ""))

    assert [entry.id for entry in open_history(app).model.entries] == [5, 4, 3, 2, 1]


def test_a_damaged_history_is_reported_and_kept(app):
    path = History().path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"not a database" * 100)

    panel = open_history(app)

    assert "damaged" in panel.message.text() and path.read_bytes() == b"not a database" * 100


def test_profile_lists_both_timelines_and_draws_the_roofline(live):
    live.open_relu()
    text = live.state.problem.source.text.replace("torch.relu(x)", "x @ x.mT")
    live.window.files.open_problem(str(live.write("square.py", text)))
    live.edit("x.clamp(min=0)", "torch.bmm(x, x.mT)")

    result = live.run("profile", "ok")

    panel = live.window.panels.profile
    assert panel.isVisible() and {row.text(7) for row in panel.table.rows()} == {"candidate", "eager"}
    assert len(panel.lanes.bars.opts["width"]) == sum(len(timeline.spans) for timeline in result.timelines)
    assert not panel.profile_chosen.isEnabled()  # a CPU has no kernel to read them from
    live.click(panel.switches.button(ROOFLINE))
    assert panel.roofline.isVisible() and {"measured ceiling", "candidate", "eager"} <= set(panel.roofline.series)


def test_a_page_that_cannot_be_opened_looks_so(live):
    live.open_relu()
    live.run("profile", "ok")
    button = live.window.panels.profile.switches.button(ROOFLINE)
    enabled = button.grab().toImage()

    button.setEnabled(False)

    assert button.grab().toImage() != enabled


def test_a_sweep_draws_the_chosen_sizes_and_marks_the_one_that_fails(live):
    live.open_relu("if x.shape[1] == 3: y = y + 1")
    panel = live.window.panels.sweep
    live.command("show_sweep")
    live.pick(panel.constant, "ROWS")
    live.enter(panel.values, "2, many")
    assert panel.error_label.isVisible() and live.state.job is None

    live.enter(panel.values, "2, 3, 8")

    assert sorted(point.value for point in live.finish().sweep) == [2, 3, 8]
    assert 10 ** panel.figure.series["candidate"].getData()[0] == pytest.approx([2, 8])
    assert panel.caption.text().startswith("ROWS=3")


def test_tune_lists_failures_and_applies_the_best_as_one_undo_step(live):
    live.open_relu("pause = 0.02  # tune: 0.02, 0, -1", "import time; time.sleep(pause)")
    before, panel = live.editor.text(), live.window.panels.tune

    live.run("tune", "ok")

    rows = panel.table.rows()
    assert [row.text(0) for row in rows] == ["pause=0", "pause=0.02", "pause=-1"]
    assert "non-negative" in rows[2].text(2) and len(panel.figure.bars.opts["width"]) == 2
    live.click(panel.apply)
    assert live.editor.text() == before.replace("pause = 0.02", "pause = 0")
    live.command("undo")
    assert live.editor.text() == before


def test_assembly_and_source_point_at_each_other_even_after_an_edit(live):
    live.open(TWO_KERNELS)
    live.run("assembly", "ok")
    panel = live.window.panels.assembly
    live.pick(panel.language, next(panel.language.itemData(i) for i in range(2) if "PTX" in panel.language.itemText(i)))
    live.edit("CUDA =", "# one line further down\nCUDA =")
    live.window.tabs.publish()

    def highlighted():
        return "\n".join(
            panel.view.line_text(n) for n in range(panel.view.line_count()) if panel.view.is_highlighted(n)
        )

    live.place("sqrtf")
    live.until(lambda: "sqrt" in highlighted())
    assert "ld.global" not in highlighted()
    picture = panel.view.grab().toImage()
    edge = {picture.pixelColor(picture.width() - 30, y).name() for y in range(picture.height())}
    assert live.state.theme.tint("accent", 0.25) in edge
    live.place("atomicAdd")
    live.until(lambda: "count" in panel.kernel.currentText() and highlighted())

    live.pick(panel.kernel, next(panel.kernel.itemData(i) for i in range(2) if "root" in panel.kernel.itemText(i)))
    store = panel.view.text().encode().index(b"st.global")
    panel.view.reveal(store, store)
    live.until(lambda: live.editor.caret_place()[0] == 7)

    panel.view.setFocus()
    live.keys("Ctrl+F")
    live.type("st.global")
    assert panel.view.text_between(*panel.view.selections()[0]) == "st.global"
    assert live.window.tabs.find_bar.isHidden()
