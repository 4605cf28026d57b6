"""Every stored run: time over versions, and a way to compare, restore and export them."""

import itertools
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QFileDialog, QMenu, QSplitter, QTableView, QToolButton, QWidget

from workbench import exports
from workbench.history import Entry, Run
from workbench.source import documents
from workbench.ui import widgets
from workbench.ui.dialogs.comparison import ComparisonDialog
from workbench.ui.model import wording
from workbench.ui.model.state import State
from workbench.ui.model.theme import Theme
from workbench.ui.panels.context import PanelContext
from workbench.ui.panels.run_table import RunTable, cells

if TYPE_CHECKING:
    from workbench.ui.plots.lines import VersionCurve

_POLL_MS = 1500  # the command line writes here too
_CHARTED = 100
_OLDER_MS = 150
_FIRST_PAGE = 500  # these show at once, and the older ones follow


class HistoryPanel(widgets.Panel):
    """Lists and charts the stored runs. While it shows, it polls for runs that other front ends have added."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__("stale")
        store = context.store
        self._store, self._tasks, self._history = store, context.tasks, context.history
        self._plot_preload = context.plot_preload
        self._problem = store.state.problem
        self._since = context.opened_at  # runs on other problems after this time are pointed out
        self._listed: tuple[str | None] | None = None  # the problem that the table holds, once it holds any
        self._charted: tuple[list[Entry], Theme] | None = None
        self.loading = False
        self.comparison: ComparisonDialog | None = None
        self.scope = widgets.combo("Which runs", [("This problem", True), ("All problems", False)])
        self.compare = widgets.tool_button("Compare", "Choose two runs, with Ctrl or Shift, to compare them", "compile")
        self.restore = widgets.tool_button("Restore", "Open this version in a new tab", "stale")
        self.export = widgets.tool_button("Export", "Save the list, or a report of one run", "save")
        self.message = widgets.label(muted=True, wrap=True)
        self.message.setContentsMargins(10, 2, 8, 6)
        self.elsewhere = widgets.tool_button("", "List the runs of all problems", "note")
        self.elsewhere.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self.elsewhere.hide()
        self.model = RunTable(self)
        self.table = table = QTableView(showGrid=False, wordWrap=False)
        table.setAccessibleName("Runs")
        table.setTabKeyNavigation(False)
        table.setModel(self.model)
        table.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        table.verticalHeader().hide()
        table.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        table.horizontalHeader().setDefaultAlignment(Qt.AlignmentFlag.AlignLeft)
        table.horizontalHeader().setHighlightSections(False)
        table.horizontalHeader().setStretchLastSection(True)
        menu = QMenu(self.export)
        self.export_report = menu.addAction("Report of This Run (HTML)…", self._export_report)
        self.export_json = menu.addAction("List as JSON…", lambda: self._export_list("json", exports.to_json))
        self.export_csv = menu.addAction("List as CSV…", lambda: self._export_list("csv", exports.to_csv))
        self.export.setMenu(menu)
        self.export.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        top = widgets.row(self.scope, None, self.compare, self.restore, self.export)
        runs = QWidget()
        widgets.column(runs, top, self.message, table, self.elsewhere).setStretch(2, 1)
        self._beside = QSplitter(handleWidth=1)
        self._beside.addWidget(runs)
        widgets.column(self.content, self._beside)
        self.show_content()
        self._poller = QTimer(self, interval=_POLL_MS)
        self._poller.timeout.connect(self.refresh)
        self.scope.activated.connect(self.refresh)
        self.elsewhere.clicked.connect(self._show_all)
        self.compare.clicked.connect(lambda: self._with_runs(self._show_comparison))
        for signal in (self.restore.clicked, table.activated):
            signal.connect(lambda: self._with_runs(lambda runs: context.files.restore(runs[0])))
        table.selectionModel().selectionChanged.connect(self._render)
        store.watch(lambda state: (state.problem, state.job is None), self.refresh)
        store.watch(lambda state: state.theme, self._retheme)

    @cached_property
    def figure(self) -> "VersionCurve":
        from workbench.ui.plots.lines import VersionCurve

        self._beside.addWidget(figure := VersionCurve())
        self._beside.setSizes([6200, 3800])  # as shares
        figure.hide()
        figure.chosen.connect(self.select)
        return figure

    @property
    def has_figure(self) -> bool:
        return bool(self._charted)

    def select(self, number: int) -> None:
        self.table.selectRow(next(row for row, entry in enumerate(self.model.entries) if entry.id == number))

    def showEvent(self, event: QShowEvent) -> None:
        self._poller.start()
        self.refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        self._poller.stop()

    def refresh(self, *_: object) -> None:
        if self._problem != self._store.state.problem:
            self._problem, self._since = self._store.state.problem, time.time()
        if self.loading or not self.isVisible():
            return
        wanted = self._wanted()
        after = self.model.entries[0].id if wanted == self._listed and self.model.entries else 0

        def read() -> tuple[list[Entry], dict[str, int]]:
            entries = self._history.entries(wanted[0], after, None if after else _FIRST_PAGE)
            return entries, self._history.counts_since(self._since) if wanted[0] else {}

        def arrived(answer: tuple[list[Entry], dict[str, int]]) -> None:
            self.loading = False
            entries, counts = answer
            self._offer_other_problems({name: count for name, count in counts.items() if name != wanted[0]})
            if not after and (entries or wanted != self._listed):
                self.model.replace(entries)
            elif entries:
                self.model.insert(0, entries)
            if entries or wanted != self._listed:
                self._listed = wanted
                self._show_message("" if self.model.entries else "Every run is kept here. There is none yet.")
                self._fit_columns()
                self._render()
            if wanted != self._wanted():
                self.refresh()
            elif not after and len(entries) == _FIRST_PAGE:
                self.loading = True
                QTimer.singleShot(
                    _OLDER_MS,
                    self,
                    lambda: self._tasks.call(lambda: self._history.entries(wanted[0]), completed, failed),
                )

        def completed(entries: list[Entry]) -> None:
            self.loading = False
            oldest = self.model.entries[-1].id
            self.model.insert(len(self.model.entries), [entry for entry in entries if entry.id < oldest])
            self._render()

        def failed(error: Exception) -> None:
            self.loading, self._listed = False, None
            self._show_message(error)

        self.loading = True
        self._tasks.call(read, arrived, failed)

    def _offer_other_problems(self, counts: dict[str, int]) -> None:
        where = "other problems" if len(counts) != 1 else next(iter(counts))[:40] or "no problem"
        runs = wording.counted(sum(counts.values()), "new run")
        self.elsewhere.setText(widgets.menu_text(f"Show {runs} on {where}"))
        self.elsewhere.setVisible(bool(counts))

    def _show_all(self) -> None:
        self.scope.setCurrentIndex(self.scope.findData(False))
        self.refresh()

    def _wanted(self) -> tuple[str | None]:
        problem = self._store.state.problem
        return (problem.name if problem and self.scope.currentData() else None,)

    def _show_message(self, message: object) -> None:
        self.message.setText(str(message))
        self.message.setVisible(bool(str(message)))

    def _fit_columns(self) -> None:
        advance = self.fontMetrics().horizontalAdvance
        for column, texts in enumerate(zip(*map(cells, self.model.entries[:40]), strict=True)):
            title = self.model.headerData(column, Qt.Orientation.Horizontal)
            padding = 38 if column == 1 else 16  # the second column has an icon
            widest = max(map(advance, (title, *texts)))
            self.table.setColumnWidth(column, min(widest + padding, 200))

    def _selected(self) -> list[Entry]:
        selection = self.table.selectionModel().selection()
        spans = map(selection.at, range(selection.count()))
        rows = sorted({row for span in spans for row in range(span.top(), span.bottom() + 1)})
        return [self.model.entries[row] for row in rows]

    def _retheme(self, state: State) -> None:
        self.model.theme = state.theme
        self._render()

    def _render(self) -> None:
        selected = self._selected()
        self.compare.setEnabled(len(selected) == 2)
        self.restore.setEnabled(len(selected) == 1)
        self.export_report.setEnabled(len(selected) == 1)
        self.export.setEnabled(bool(self.model.entries))
        # Only times under the same conditions can be compared: those of the chosen run, or else of the newest.
        anchor = next((entry for entry in (*selected, *self.model.entries) if entry.median_ms), None)
        alike = (e for e in self.model.entries if anchor and e.median_ms and e.conditions == anchor.conditions)
        charted = list(itertools.islice(alike, _CHARTED))[::-1]
        if (wanted := (charted, self.model.theme) if charted else None) != self._charted:
            self._charted = wanted
            self._plot_preload.when_loaded(self._chart)

    def _chart(self) -> None:
        self.figure.setVisible(self._charted is not None)
        if self._charted:
            self.figure.draw(*self._charted)

    def _with_runs(self, use: Callable[[list[Run]], None]) -> None:
        if numbers := sorted(entry.id for entry in self._selected()[:2]):
            self._tasks.call(lambda: [self._history.run(number) for number in numbers], use, self._show_message)

    def _show_comparison(self, runs: list[Run]) -> None:
        self.comparison = ComparisonDialog(self, runs[0], runs[1], self.model.theme)
        self.comparison.show()

    def _export_list(self, suffix: str, write: Callable[[list[Entry], exports.Workloads], str]) -> None:
        (problem,) = self._wanted()

        def text() -> str:
            entries = self._history.entries(problem)
            return write(entries, self._history.workloads(entries))

        self._export(f"history.{suffix}", text)

    def _export_report(self) -> None:
        number = self._selected()[0].id
        self._export(f"run{number}.html", lambda: exports.to_html(self._history.run(number)))

    def _export(self, suggested: str, text: Callable[[], str]) -> None:
        if name := QFileDialog.getSaveFileName(self, "Export", suggested)[0]:
            self._tasks.call(
                lambda: documents.write(Path(name), text()),
                lambda _: self._show_message(f"Saved {name}"),
                self._show_message,
            )
