"""Every shape and dtype that the candidate is run at, in one table, each with its verdict and time."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QPoint, Qt, QTimer
from PySide6.QtGui import QColor, QFontMetrics, QKeySequence, QPainter, QShortcut, QShowEvent
from PySide6.QtWidgets import QAbstractItemView, QHeaderView, QMenu, QStyledItemDelegate, QTreeWidgetItem

from workbench.core.actions import JOB_KINDS, Action
from workbench.source import workload_text
from workbench.ui import appearance, widgets
from workbench.ui.model import wording, workload_table
from workbench.ui.model.state import RunResult, State
from workbench.ui.model.workload_table import Row
from workbench.ui.panels.context import PanelContext
from workbench.ui.panels.workloads.form import WorkloadForm

VERDICT, NAME, TIME, SPEEDUP, EDIT, REMOVE, FORMAT = range(7)
VALUES_ROLE = Qt.ItemDataRole.UserRole
_ICON_COLUMN_PIXELS = 26
_GAP_PIXELS = 20
_NO_ROWS = "Add shapes and dtypes below, and each run covers them all. Check Shapes (F9) and sweeps list theirs here."
_COMPUTED = "The problem computes its workloads, so they are listed once Run Correctness (F5) has run it."


class _NameAndValues(QStyledItemDelegate):
    """Draws a row's values after its name, in one column, so that a long name without values has all the room."""

    colour = QColor()
    indent = 0  # in pixels; the values of short names line up there

    def paint(self, painter: QPainter, option: Any, index: QModelIndex | QPersistentModelIndex) -> None:
        super().paint(painter, option, index)
        metrics = QFontMetrics(index.data(Qt.ItemDataRole.FontRole) or option.font)
        start = max(min(self.indent, option.rect.width() // 3), metrics.horizontalAdvance(index.data() or ""))
        room = option.rect.adjusted(start + _GAP_PIXELS, 0, 0, 0)
        text = option.fontMetrics.elidedText(index.data(VALUES_ROLE) or "", Qt.TextElideMode.ElideRight, room.width())
        painter.save()
        painter.setPen(self.colour)
        painter.drawText(room, Qt.AlignmentFlag.AlignVCenter, text)
        painter.restore()


class WorkloadsPanel(widgets.Panel):
    """The problem's workloads and the user's, and under them the sizes of Check Shapes and of a sweep."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__("shapes")
        self._context, store = context, context.store
        self._rows: dict[QTreeWidgetItem | None, Row] = {}
        self._groups_shown: tuple[RunResult | None, ...] = (None, None)
        self.caption = widgets.label(muted=True, wrap=True)
        self.caption.setContentsMargins(10, 5, 10, 1)
        self.table = table = widgets.Table("Verdict", "Workload", "Time", "Speed-up", "", "", "")
        table.setAccessibleName("Workloads")
        table.headerItem().setToolTip(SPEEDUP, "Eager PyTorch's time ÷ the candidate's")
        table.header().setStretchLastSection(False)
        table.header().moveSection(FORMAT, NAME + 1)
        table.header().setMinimumSectionSize(_ICON_COLUMN_PIXELS)
        table.header().setSectionResizeMode(NAME, QHeaderView.ResizeMode.Stretch)
        self._names = _NameAndValues(table)
        table.setItemDelegateForColumn(NAME, self._names)
        table.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.detail = widgets.label(muted=True, wrap=True)
        self.detail.setObjectName("footer")
        self.detail.setStyleSheet("padding: 3px 6px 0 6px")  # the style sheet's border replaces a widget's margins
        self.detail.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.form = WorkloadForm(store)
        self._list = widgets.Panel("shapes")
        widgets.column(self._list.content, self.caption, table, self.detail).setStretch(1, 1)
        widgets.column(self.content, self._list, self.form).setStretch(0, 1)

        table.itemClicked.connect(self._clicked)
        table.currentItemChanged.connect(self._show_detail)
        table.customContextMenuRequested.connect(self._show_menu)
        keys = {"Return": VERDICT, "Enter": VERDICT, "F2": EDIT, "Delete": REMOVE}
        for key, column in keys.items():
            shortcut = QShortcut(QKeySequence(key), table)
            shortcut.setContext(Qt.ShortcutContext.WidgetShortcut)
            shortcut.activated.connect(lambda column=column: self._clicked(table.currentItem(), column))
        self._list.filled_by(store, "shapes", "sweep")
        store.watch(_shown, self._render)

    def row_menu(self, row: Row) -> QMenu:
        menu, is_idle = QMenu(self), self._context.store.state.job is None
        menu.aboutToHide.connect(menu.deleteLater)
        menu.addAction("Show Heatmap", lambda: self._show_heatmap(row)).setEnabled(row.request is not None)
        if (workload := row.workload) is None:
            return menu
        actions: tuple[Action, ...] = ("check", "bench", "profile")
        for action in actions:
            title = f"{JOB_KINDS[action].title}, Only This Workload"
            menu.addAction(title, partial(self._run_alone, action, row)).setEnabled(is_idle)
        menu.addSeparator()
        menu.addAction("Add a Copy", lambda: self.form.copy(workload))
        if row.is_added:
            menu.addAction("Edit\tF2", lambda: self.form.edit(workload))
            menu.addAction("Remove\tDelete", lambda: self.form.remove(row.name))
        return menu

    def showEvent(self, event: QShowEvent) -> None:
        QTimer.singleShot(0, self, lambda: self._render(self._context.store.state))

    def _render(self, state: State) -> None:
        if state.problem is None:
            self.show_hint("Choose a problem from the Problem menu, or open one from a file.")
            return
        self.show_content()
        table, results = self.table, state.results
        current = self._rows.get(table.currentItem())
        scroll = table.verticalScrollBar().value()
        self._rows = {}
        table.clear()
        workloads = workload_table.workload_rows(state)
        for row in workloads:
            self._add(state, row)
        headings = (
            self._add_group(state, "Check Shapes", results.shapes, workload_table.case_rows(state)),
            self._add_group(state, "Sweep", results.sweep, workload_table.sweep_rows(state)),
        )
        is_computed = workload_text.written(state.problem.source.text) is None and results.workloads is None
        if not self._rows:
            self._list.show_hint(_COMPUTED if is_computed else _NO_ROWS)
            return
        self._list.show_content()
        caption = _COMPUTED if is_computed else _caption(state, workloads)
        self.caption.setText(wording.with_keys(caption, state.rebound))
        self.caption.setVisible(bool(caption))
        self._fit_columns()
        selected = results.chosen_row or (current and current.key)
        if item := next((item for item, row in self._rows.items() if row.key == selected), None):
            table.setCurrentItem(item)
        self._show_detail()
        table.doItemsLayout()
        table.verticalScrollBar().setValue(scroll)
        if not self.isVisible():  # a hidden table does not scroll
            return
        groups = results.shapes, results.sweep
        for heading, run, before in zip(headings, groups, self._groups_shown, strict=True):
            if heading and run is not before:
                table.scrollToItem(heading, QAbstractItemView.ScrollHint.PositionAtTop)
        self._groups_shown = groups
        if item := next((item for item, row in self._rows.items() if row.outcome is workload_table.RUNNING), None):
            table.scrollToItem(item)

    def _add_group(
        self, state: State, title: str, run: RunResult | None, rows: Sequence[Row]
    ) -> QTreeWidgetItem | None:
        if run is None:
            return None
        where = f" at {run.result.workload}" if run.result.workload else ""
        heading = self.table.add(f"{title}{where}: {_counts(rows)}{'. Out of date' * state.out_of_date(run)}")
        heading.setFirstColumnSpanned(True)
        heading.setFlags(Qt.ItemFlag.ItemIsEnabled)
        heading.setForeground(VERDICT, QColor(state.theme.muted))
        heading.setBackground(VERDICT, QColor(state.theme.tint("muted", 0.12)))
        for row in rows:
            self._add(state, row)
        return heading

    def _add(self, state: State, row: Row) -> None:
        theme = state.theme
        speedup = next((timing.speedup for timing in row.timings if timing.name == "eager"), None)
        time = wording.duration(row.timings[0].median_ms) if row.timings else ""
        item = self.table.add(row.outcome.text, row.name, time, wording.ratio(speedup.ratio) if speedup else "")
        self._rows[item] = row
        item.setData(NAME, VALUES_ROLE, row.values.replace("=torch.", "="))
        item.setToolTip(NAME, widgets.tooltip(f"{row.name}\n{row.values}".strip()))
        item.setToolTip(VERDICT, widgets.tooltip(wording.prose(row.detail)))
        for column in (TIME, SPEEDUP):
            item.setToolTip(column, widgets.tooltip(_times(row)))
        if theirs := row.format_verdict:
            self.table.headerItem().setText(FORMAT, theirs.format)
            item.setText(FORMAT, theirs.mark)
            item.setToolTip(FORMAT, widgets.tooltip(theirs.sentence))
            item.setForeground(
                FORMAT, QColor(theme.muted if row.is_stale else theme.good if theirs.passed else theme.bad)
            )
        if row.outcome.icon:
            item.setIcon(
                VERDICT, appearance.icon(row.outcome.icon, theme, "muted" if row.is_stale else row.outcome.tone)
            )
        dimmed = range(EDIT) if row.is_stale else () if row.outcome.icon else (VERDICT,)
        for column in dimmed:
            item.setForeground(column, QColor(theme.muted))
        if row.key == workload_table.MEAN:
            bold = self.table.font()
            bold.setBold(True)
            for column in (NAME, TIME, SPEEDUP):
                item.setFont(column, bold)
        if row.is_added:
            for column, icon, tip in ((EDIT, "edit", "Edit (F2)"), (REMOVE, "close", "Remove (Delete)")):
                item.setIcon(column, appearance.neutral_icon(icon))
                item.setToolTip(column, tip)

    def _fit_columns(self) -> None:
        """Columns with nothing in them give their room to the values."""
        table, rows = self.table, self._rows.values()
        for column in (TIME, SPEEDUP):
            table.setColumnHidden(column, not any(row.timings for row in rows))
        for column in (EDIT, REMOVE):
            table.setColumnHidden(column, not any(row.is_added for row in rows))
            table.setColumnWidth(column, _ICON_COLUMN_PIXELS)
        table.setColumnHidden(FORMAT, not any(row.format_verdict for row in rows))
        for column in (VERDICT, FORMAT, TIME, SPEEDUP):
            table.resizeColumnToContents(column)
        advance = table.fontMetrics().horizontalAdvance
        self._names.indent = max((advance(row.name) for row in rows if row.workload), default=0)
        self._names.colour = QColor(self._context.store.state.theme.muted)

    def _show_detail(self) -> None:
        """Why a row has failed or was not checked, which a click cannot always show as a heatmap."""
        row = self._rows.get(self.table.currentItem())
        text = f"{row.name}: {wording.prose(row.detail)}" if row and row.detail and row.outcome.tone != "good" else ""
        self.detail.setText(text)
        self.detail.setVisible(bool(row and text and row.key != workload_table.MEAN))

    def _clicked(self, item: QTreeWidgetItem | None, column: int) -> None:
        if (row := self._rows.get(item)) is None:
            return
        if column not in (EDIT, REMOVE):
            self._show_heatmap(row)
        elif row.is_added and row.workload and column == EDIT:
            self.form.edit(row.workload)
        elif row.is_added:
            self.form.remove(row.name)

    def _show_heatmap(self, row: Row) -> None:
        self._context.chosen_row.choose(row.key)
        if row.request:
            self._context.reveal_heatmap()

    def _show_menu(self, point: QPoint) -> None:
        if row := self._rows.get(self.table.itemAt(point)):
            self.row_menu(row).popup(self.table.viewport().mapToGlobal(point))

    def _run_alone(self, action: Action, row: Row) -> None:
        self._context.run(action, workloads=row.alone(self._context.store.state))


def _shown(state: State) -> tuple[object, ...]:
    """This is worked out at every key, so the rows that one run made are asked only once if they are out of date."""
    results = state.results
    versions = {id(run.request.candidate): run for run in results.rows.values()}.values()
    runs = [state.shown(run) for run in (results.latest, results.shapes, results.sweep, *versions)]
    listing = state.problem, state.problem_workloads, results.workloads
    return listing, runs, results.rows, results.chosen_row, workload_table.running(state)


def _counts(rows: Sequence[Row]) -> str:
    counts = Counter(row.outcome.text.lower().replace(",", "") for row in rows if row.outcome.text)
    return ", ".join(f"{count} {word}" for word, count in counts.items())


def _caption(state: State, rows: Sequence[Row]) -> str:
    if not rows:
        return ""
    latest = state.results.latest
    if latest and latest.request.overrides and any(f.code == "workloads_not_run" for f in latest.result.findings):
        return f"The last run took the one size that Sizes sets ({', '.join(latest.request.overrides)}), and no row."
    if all(row.outcome is workload_table.NOT_RUN for row in rows):
        return "Run Correctness (F5) checks them all, and Benchmark (F6) times them."
    stale = "Out of date. " if any(row.is_stale for row in rows) else ""
    return f"{stale}{_counts(rows)}. Click a row for its heatmap."


def _times(row: Row) -> str:
    """Every baseline, and with a backward pass each pass apart."""
    lines = []
    for title, timings in row.timed.result.timing_groups if row.timed else [("", row.timings)]:
        for timing in timings:
            name = wording.timing_name(timing) + (f", {title}" if title else "")
            gain = f", speed-up {wording.ratio(timing.speedup.ratio)}" if timing.speedup else ""
            lines.append(f"{name}: {wording.duration(timing.median_ms, timings[0].median_ms)}{gain}")
    return "\n".join(lines)
