"""States that only a GPU or a cold cache brings about, put into the store and read off the panels."""

from PySide6.QtWidgets import QLabel, QWidget

from workbench.core.environment import Environment, Gpu
from workbench.core.events import Stage
from workbench.core.performance import Autotuning, Counter, Counters, Span, Timeline, TunedConfig
from workbench.core.request import Request
from workbench.core.result import Build, Finding, KernelResources, Result, Speedup, Timing
from workbench.ui.flow_layout import FlowLayout
from workbench.ui.model.state import RunResult

H100 = Environment((Gpu("cuda:0", "NVIDIA H100 80GB HBM3", "sm_90", 80 << 30),), ())


def show(driver, result, **fields):
    state = driver.state
    run = RunResult(Request(result.action, state.candidate.source, state.problem.source, **fields), result)
    driver.window.store.update(results_by_candidate={state.candidate.key: state.results.after(run)})


def test_an_untouched_starter_follows_the_device_and_the_toolbar_still_fits(app):
    app.window.store.update(environment=H100)
    toolbar = app.window.toolbar
    assert (app.buffer.name, toolbar.size_choice.currentText()) == ("cuda_starter.py", "full")
    app.until(lambda: toolbar.sizeHint().width() <= 1366, 10)

    app.pick(toolbar.device, "cpu")

    assert [buffer.name for buffer in app.window.tabs.buffers] == ["cpp_starter.py"]
    assert toolbar.size_choice.currentText() == "small"


def test_the_editor_keeps_its_share_when_the_window_or_the_screen_shrinks(open_window):
    def resize(app, width, height):
        app.window.resize(width, height)
        app.until(lambda: app.window.docks.manager.width() == width)

    def has_its_share(app):
        tabs, room = app.window.tabs, app.window.docks.manager
        return tabs.width() > 0.5 * room.width() and tabs.height() > 0.65 * room.height()

    app = open_window()
    resize(app, 3840, 2160)
    app.command("reset_layout")
    resize(app, 1366, 768)
    assert has_its_share(app)

    resize(app, 3840, 2160)
    assert app.window.panels.reference.width() > 1400
    app.window.close()
    assert has_its_share(open_window())


def test_sanitize_is_offered_after_an_illegal_address_only(app):
    show(app, Result("runtime_error", "It raised."))
    assert app.window.banner.sanitize_button.isHidden()
    show(app, Result("runtime_error", "Bad access.", findings=(Finding("illegal_address", "Bad access.", "error"),)))
    assert app.window.banner.sanitize_button.isVisible()


def test_the_reason_for_a_stock_build_shows_and_markup_in_it_stays_text(app):
    show(app, Result("ok", "<h1>Done</h1>", "compile", builds=(Build("stock", 57.0, "ext", "it uses <b>x</b>"),)))

    assert "standard build in 57.0 s (it uses <b>x</b>)" in app.window.banner.detail.text()
    assert "<h1>Done</h1>" in app.window.panels.verdict.view.toPlainText()


def test_precompiling_shows_its_progress_until_it_ends(app):
    def status():
        return " ".join(label.text() for label in app.window.status.findChildren(QLabel))

    app.window.store.update(preparing=Stage("Precompiling headers", 0.25))
    assert "Precompiling headers (25%)" in status()
    app.window.store.update(preparing=None)
    assert "Precompiling" not in status()


def test_a_gpu_kernels_launch_shows_a_click_goes_to_it_and_counters_or_their_refusal_appear(app):
    span = Span("k", 0, 1.5, 7, (64, 2, 1), (256, 1, 1), 40, 2048, 0.75, app.buffer.name, 20)
    timelines = (Timeline("candidate", (span,)), Timeline("eager", (Span("gemm", 0, 3.0, grid=(1, 1, 1)),)))
    panel = app.window.panels.profile
    app.command("show_profile")
    show(app, Result("ok", "", "profile", timelines=timelines))

    app.click_row(panel.table, 0)
    assert [panel.table.rows()[0].text(i) for i in range(7)] == ["k", "1.50 ms", "64×2", "256", "40", "75%", "2 KiB"]
    assert app.editor.caret_place()[0] == 20 and panel.profile_chosen.isEnabled()

    refusal = Finding("counters_unavailable", "Permission was denied.")
    show(app, Result("ok", "", "profile", timelines=timelines, findings=(refusal,)), counters_for="k")
    assert (
        panel.findings.isVisible() and panel.findings.hint.text() == panel.counters_page.hint.text() == refusal.message
    )
    counters = Counters("k", (Counter("Speed of Light", "Memory Throughput", "81.5", "%"),), "k.ncu-rep")
    show(app, Result("ok", "", "profile", timelines=timelines, counters=counters), counters_for="k")
    assert panel.counter_table.rows()[0].text(1) == "81.5 %" and panel.report.text() == "k.ncu-rep"


def test_typing_in_a_shipped_reference_is_answered(app):
    reference = app.window.panels.reference
    app.keys("Alt+1")
    app.type("x")
    assert "read-only" in reference.notices.text("read-only")

    app.open_relu()
    assert not reference.notices.bars


def test_a_size_field_shows_its_whole_value(app):
    problem = "out_features_of_the_layer = 1024\nshape = (1024, 4096)\nclass Model: pass\ndef get_inputs(): pass\n"
    assert app.window.files.open_problem(str(app.write("wide.py", problem)))
    app.keys("Alt+2")

    for field in app.window.panels.sizes.fields.values():
        wanted = field.fontMetrics().horizontalAdvance(field.placeholderText()) + 12
        app.until(lambda field=field, wanted=wanted: field.visibleRegion().boundingRect().width() > wanted, 10)


def test_only_whole_numbers_are_said_to_shrink_at_the_small_size(app):
    problem = "rows = 1024\nslope = 0.1\neps = 1e-5\nclass Model: pass\ndef get_inputs(): pass\n"
    assert app.window.files.open_problem(str(app.write("scaled.py", problem)))
    app.pick(app.window.toolbar.size_choice, "small")

    fields = app.window.panels.sizes.fields.values()
    assert [field.placeholderText() for field in fields] == ["up to 1024", "0.1", "1e-05"]


def test_a_compiles_banner_names_the_architecture_and_shows_no_backticks(app):
    kernels = (KernelResources("k", app.buffer.name, 4, "sm_90", 40, 0, 0, 0),)
    show(app, Result("ok", "Try `pip install x`.", "compile", kernels=kernels, device="cpu", device_name="A CPU"))

    banner = app.window.banner
    assert "for sm_90" in banner.detail.text() and "CPU" not in banner.detail.text()
    assert banner.summary.text() == "Try “pip install x”."


def test_the_speed_up_stands_on_the_candidates_bar_and_all_bars_share_a_unit(app):
    eager = Timing("eager", 2.0, 1.9, 2.1, speedup=Speedup(4.0, 3.7, 4.3))
    show(app, Result("ok", "", "bench", timings=(Timing("candidate", 0.5, 0.49, 0.51), eager)))

    labels = [label.toPlainText() for label in app.window.panels.timings.figure.labels]
    assert labels == ["500 µs · speed-up 4× (3.7 to 4.3)", "2,000 µs"]


def test_the_reference_opens_on_the_computation_with_a_long_docstring_folded(app):
    docstring = '        """\n' + "        Words.\n" * 30 + '        """\n'
    text = "\n" * 40 + f"class Model:\n    def forward(self, x):\n{docstring}        return x\n" + "\n" * 40
    assert app.window.files.open_problem(str(app.write("wordy.py", text + "def get_inputs(): pass\n")))

    view = app.window.panels.reference.view
    assert view.lines_in_view()[0] == 41 and text.splitlines().index("        return x") in view.lines_in_view()


def test_a_run_opens_its_closed_panel_and_makes_it_high_enough_for_its_bars(app):
    timings = tuple(Timing(name, 1.0, 0.9, 1.1) for name in ("candidate", "eager", "compile", "compile max-autotune"))
    app.window.docks.docks["timings"].toggleView(False)
    show(app, Result("ok", "", "bench", timings=timings, graph_timings=timings))

    app.window.controller.finished.emit(app.state.results.latest)

    figure = app.window.panels.timings.figure
    app.until(lambda: figure.isVisible() and figure.height() > 10 * figure.fontMetrics().height(), 10)


def test_controls_that_do_not_fit_go_on_in_a_second_line(qtbot):
    qtbot.addWidget(holder := QWidget())
    holder.setLayout(layout := FlowLayout((0, 0, 0, 0), spacing=4))
    labels = [QLabel("a control") for _ in range(3)]
    for label in labels:
        layout.addWidget(label)
    holder.show()
    width, height = labels[0].sizeHint().toTuple()

    assert layout.heightForWidth(2 * width + 4) == 2 * height + 4
    labels[0].hide()
    assert layout.heightForWidth(2 * width + 4) == height


def test_autotune_lists_each_configuration_against_the_chosen_one(app):
    configs = TunedConfig("BLOCK=256", 0.012), TunedConfig("BLOCK=64", 0.03), TunedConfig("<b>BLOCK=4096", None)
    show(app, Result("ok", "", autotuning=(Autotuning("add", "candidate.py", 3, "n=9", configs, True),)))

    rows = app.window.panels.autotune.table.rows()

    assert [[row.text(column) for column in range(4)] for row in rows] == [
        ["add at n=9", "BLOCK=256", "12.0 µs", "chosen"],
        ["", "BLOCK=64", "30.0 µs", "2.50× the time"],
        ["", "<b>BLOCK=4096", "", "cannot run"],
    ]
