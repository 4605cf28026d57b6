"""Where the time goes: one kernel's findings, the timelines, the roofline, and Nsight Compute's counters."""

import shutil
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING

from PySide6.QtCore import QProcess, Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QButtonGroup, QCheckBox, QPushButton, QSplitter, QStackedWidget, QTreeWidgetItem

from workbench.core.performance import Span
from workbench.core.result import Result
from workbench.ui import widgets
from workbench.ui.model import wording
from workbench.ui.model.state import RunResult, State
from workbench.ui.panels.caption import Caption
from workbench.ui.panels.context import PanelContext
from workbench.ui.panels.findings import FindingsPage

if TYPE_CHECKING:
    from workbench.ui.plots.canvas import Canvas
    from workbench.ui.plots.lines import RooflineChart
    from workbench.ui.plots.timeline_lanes import TimelineLanes

FINDINGS, TIMELINE, ROOFLINE, COUNTERS = range(4)
_NAME_PIXELS = 190


def _launch_cells(span: Span) -> tuple[str, ...]:
    def extent(dimensions: tuple[int, ...]) -> str:
        return "×".join(map(str, dimensions)).removesuffix("×1").removesuffix("×1")

    return (
        extent(span.grid),
        extent(span.block),
        "" if span.registers is None else str(span.registers),
        "" if span.occupancy is None else f"{span.occupancy:.0%}",
        "" if span.shared_bytes is None else wording.size(span.shared_bytes),
    )


class ProfilePanel(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("profile")
        store = context.store
        self._store, self._navigator = store, context.navigator
        self._run: RunResult | None = None
        self._spans: list[tuple[str, Span]] = []
        self.add_hint_button("Profile", lambda: context.run("profile"))
        self.caption = Caption()
        self.table = widgets.Table("Kernel", "Time", "Grid", "Block", "Regs", "Occupancy", "Shared", "Model")
        self.counter_table = widgets.Table("Counter", "Value", "Section")
        self.findings = FindingsPage(context)
        self.profile_chosen = QPushButton("Profile This Kernel")
        self.profile_chosen.setToolTip("Find out why the chosen kernel takes its time")
        self.shading = QCheckBox("On the lines")
        self.shading.setToolTip("Show each line's share of the time, and the notes, in the editor")
        self.report = widgets.field("The saved report")
        self.report.setReadOnly(True)
        self._open_report = QPushButton("Open in Nsight Compute")
        self.roofline_page, self.counters_page = widgets.Panel("chart"), widgets.Panel("list")
        timeline_page = widgets.page()
        self._timeline_layout = widgets.column(timeline_page, self.table)
        self._timeline_layout.setStretch(0, 3)
        self._ceilings = widgets.label(muted=True, wrap=True)
        self._roofline_layout = widgets.column(self.roofline_page.content, widgets.row(self._ceilings))
        self.advice = widgets.browser("Nsight Compute's own advice")
        counters = QSplitter(Qt.Orientation.Vertical)
        for stretch, part in ((3, self.counter_table), (1, self.advice)):
            counters.addWidget(part)
            counters.setStretchFactor(counters.indexOf(part), stretch)
        widgets.column(self.counters_page.content, counters, widgets.row(self.report, self._open_report))
        self.pages, self.switches = QStackedWidget(), QButtonGroup(self)
        pages = {
            "Findings": self.findings,
            "Timeline": timeline_page,
            "Roofline": self.roofline_page,
            "Counters": self.counters_page,
        }
        for title, page in pages.items():
            self.switches.addButton(widgets.page_button(title), self.pages.addWidget(page))
        self.switches.button(FINDINGS).setChecked(True)
        self.pages.currentChanged.connect(self._enable)
        self.switches.idClicked.connect(self.pages.setCurrentIndex)
        top = widgets.row(*self.switches.buttons(), None, self.shading, self.profile_chosen)
        widgets.column(self.content, self.caption, top, self.pages).setStretch(2, 1)
        self.table.currentItemChanged.connect(self._enable)
        self.table.itemClicked.connect(self._choose)
        self.table.itemActivated.connect(self._choose)
        self.profile_chosen.clicked.connect(lambda: context.run("profile", counters_for=self._chosen()[1].name))
        self.shading.clicked.connect(lambda checked: store.update(shows_costs=checked))
        store.watch(lambda state: state.shows_costs, lambda state: self.shading.setChecked(state.shows_costs))
        self._open_report.clicked.connect(lambda: QProcess.startDetached("ncu-ui", [self.report.text()]))
        store.watch(lambda state: state.shown(state.results.profile), self._render)
        self.filled_by(store, "profile")
        store.watch(lambda state: state.job is None, lambda _: self._enable())

    @cached_property
    def lanes(self) -> "TimelineLanes":
        from workbench.ui.plots.timeline_lanes import TimelineLanes

        self._timeline_layout.insertWidget(0, lanes := TimelineLanes(), 2)
        lanes.chosen.connect(lambda number: self._choose(self.table.rows()[number]))
        return lanes

    @cached_property
    def roofline(self) -> "RooflineChart":
        from workbench.ui.plots.lines import RooflineChart

        self._roofline_layout.insertWidget(0, chart := RooflineChart(), 1)
        return chart

    @property
    def figure(self) -> "Canvas":
        return self.roofline if self.pages.currentIndex() == ROOFLINE else self.lanes

    @property
    def has_figure(self) -> bool:
        return bool(self._run and self._run.result.timelines)

    def _chosen(self) -> tuple[str, Span]:
        return self._spans[max(self.table.currentIndex().row(), 0)]

    def _enable(self) -> None:
        page, profile = self.pages.currentIndex(), self._run and self._run.result.profile
        self.shading.setVisible(page == FINDINGS and bool(profile and profile.lines))
        self.profile_chosen.setVisible(page == TIMELINE)
        model, span = self._chosen() if self.table.topLevelItemCount() else ("", None)
        self.profile_chosen.setEnabled(
            self._store.state.job is None and model == "candidate" and bool(span and span.grid)
        )

    def _choose(self, item: QTreeWidgetItem) -> None:
        self.table.setCurrentItem(item)
        self.lanes.select(self.table.currentIndex().row())
        _, span = self._chosen()
        if self._run and span.file and span.line:
            self._navigator.show_line_of_run(self._run.request, span.file, span.line)

    def _render(self, state: State) -> None:
        run, previous = state.results.profile, self._run
        self._run = run
        self.table.clear()
        if run is None:
            self.show_hint("Profile (Shift+F6) shows where the time goes, down to the line, and what to try.")
            return
        result = run.result
        wrong = result.status == "incorrect"
        text = wording.floor(result) or result.summary
        if wrong:
            text = f"Wrong result: these times do not count. {text}"
        self.caption.show_text(state, run, text, "bad" if wrong else "muted")
        self._spans = [(timeline.name, span) for timeline in result.timelines for span in timeline.spans]
        for model, span in self._spans:
            row = self.table.add(span.name, wording.duration(span.duration_ms), *_launch_cells(span), model)
            row.setForeground(0, QColor(state.theme.accent if model == "candidate" else state.theme.muted))
        for number in range(2, 7):  # a CPU has no launches
            self.table.setColumnHidden(number, not any(span.grid for _, span in self._spans))
        for number in range(self.table.columnCount()):
            self.table.resizeColumnToContents(number)
        self.table.setColumnWidth(0, max(min(self.table.columnWidth(0), self.width() - 430), _NAME_PIXELS))
        if result.timelines:
            self.lanes.draw(result.timelines, state.theme)
        self.findings.show_run(run, state.theme)
        self._render_roofline(state, result)
        self._render_counters(result)
        for page in (TIMELINE, ROOFLINE):
            self.switches.button(page).setEnabled(bool(result.timelines))
        if run is not previous:
            self.switches.button(TIMELINE if result.device == "cpu" and result.timelines else FINDINGS).click()
        self._enable()
        self.show_content()

    def _render_roofline(self, state: State, result: Result) -> None:
        if (roofline := result.roofline) is None or not result.timings:
            self.roofline_page.show_hint("This run has no roofline.")
            return
        facts = (
            f"The problem needs {roofline.flops / 1e9:.3g} GFLOP and moves {wording.size(roofline.moved_bytes)}. "
            f"Measured here: {roofline.peak_flops_per_s / 1e12:.3g} TFLOP/s "
            f"and {roofline.peak_bytes_per_s / 1e9:,.0f} GB/s."
        )
        if not (roofline.flops and roofline.moved_bytes):
            self.roofline_page.show_hint(f"With no matmul or convolution, only memory sets the floor. {facts}")
            return
        self._ceilings.setText(facts)
        self.roofline.draw(roofline, result.timings, result.status == "incorrect", state.theme)
        self.roofline_page.show_content()

    def _render_counters(self, result: Result) -> None:
        self.counter_table.clear()
        if result.counters is None:
            causes = (finding.message for finding in result.findings if finding.code == "counters_unavailable")
            usual = "Counters are read from kernels that run on a GPU, with Nsight Compute."
            self.counters_page.show_hint(next(causes, usual))
            return
        self.counter_table.setHeaderLabels([f"Counter of {result.counters.kernel[:40]}", "Value", "Section"])
        for counter in result.counters.counters:
            self.counter_table.add(counter.name, f"{counter.value} {counter.unit}".strip(), counter.section)
        self.counter_table.fit_columns()
        advice = "".join(f"<p><b>{escape(each.rule)}</b> {escape(each.text)}</p>" for each in result.counters.advice)
        self.advice.setHtml(advice)
        self.advice.setVisible(bool(advice))
        self.report.setText(result.counters.report_path or "")
        self._open_report.setVisible(bool(result.counters.report_path and shutil.which("ncu-ui")))
        self.counters_page.show_content()
