"""Where the error is. The tensors stay in the worker; this panel fetches the tiles that fit its pixels."""

import math
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import structs
from PySide6.QtCore import QSignalBlocker, Qt, QTimer
from PySide6.QtWidgets import QCheckBox, QSpinBox, QWidget

from workbench.core.report import CheckReport
from workbench.core.request import ElementChoice
from workbench.core.tiles import NOT_FINITE, UNWRITTEN, Tile, TileQuery
from workbench.ui import appearance, widgets
from workbench.ui.flow_layout import FlowLayout
from workbench.ui.model import heat, wording
from workbench.ui.model.axis_names import axis_names
from workbench.ui.model.requests import same_check
from workbench.ui.model.state import ChosenElement, State
from workbench.ui.panels.caption import Caption
from workbench.ui.panels.context import PanelContext
from workbench.ui.panels.correctness.explanation import ExplanationStrip
from workbench.ui.panels.correctness.row_selector import RowSelector

if TYPE_CHECKING:
    from workbench.ui.plots.heat_figure import HeatFigure

_SETTLE_MS = 15
_KEPT = 8
_HELP = "Click a cell to see who wrote it. Scroll to zoom, drag to pan."
_STEP_HELP = "This is a step of the reference. Click a cell of an output to see who wrote it."
_GONE = "These outputs are no longer held. Run Correctness again to map them."


class HeatmapPanel(widgets.Panel):
    """Maps an output's error. It holds a coarse tile of the whole output, and a fine one of the part in view."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__("heatmap")
        store = context.store
        self._store, self._tasks, self._fetch = store, context.tasks, context.machine.tile
        self._run = context.run
        self._report: CheckReport | None = None
        self._output = 0
        self._axis_names: tuple[str | None, ...] = ()
        self.view: heat.View | None = None
        self.coarse: tuple[TileQuery, Tile] | None = None
        self.fine: tuple[TileQuery, Tile] | None = None
        # The worker holds one run's outputs. These let another tab show its last picture again.
        self._kept: dict[tuple[str, int], tuple[heat.View, tuple[TileQuery, Tile]]] = {}
        self._fetching = False
        self._refused: TileQuery | None = None
        self._timer = QTimer(self, singleShot=True, interval=_SETTLE_MS)
        self._timer.timeout.connect(self._fetch_next)

        self.caption = Caption()
        self.workloads = RowSelector(context)
        self.outputs = widgets.combo("Output")
        self.quantity = widgets.combo("What to show", [(title, key) for key, title in heat.QUANTITIES.items()])
        self.log = QCheckBox("Log scale")
        self.worst = widgets.tool_button("Worst", "Jump to the worst element", "target")
        self.whole = widgets.tool_button("All", "Show the whole output again", "fit")
        self.rows, self.columns = widgets.combo("Axis on the rows"), widgets.combo("Axis on the columns")
        self.slicers: dict[int, QSpinBox] = {}
        self.readout = widgets.ElidedLabel(muted=True)
        self.legend = widgets.label()
        self.legend.setTextFormat(Qt.TextFormat.RichText)
        self.scalars = widgets.Table("Output", "Reference", "Candidate", "Error", wording.OVER_TOLERANCE)
        self.explanation = ExplanationStrip(context)
        self._picture = QWidget()
        footer = widgets.row(self.readout, self.legend, margins=(10, 0, 8, 4))
        footer.setStretch(0, 1)
        self._picture_layout = widgets.column(self._picture, footer)
        self.corner = QWidget()
        self.corner.setLayout(widgets.row(self.worst, self.whole, margins=(0, 0, 0, 0), spacing=0))
        self._controls = FlowLayout(margins=(8, 4, 8, 1), spacing=4)
        for control in (self.workloads, self.outputs, self.quantity, self.log, self.rows, self.columns):
            self._controls.addWidget(control)
        layout = widgets.column(
            self.content, self.caption, self._controls, self._picture, self.scalars, self.explanation
        )
        layout.setStretch(2, 1)
        layout.setStretch(3, 1)

        self.outputs.activated.connect(lambda index: store.update(output=index))
        self.quantity.activated.connect(lambda: self._show_view(self.view, keep_zoom=True))
        self.log.toggled.connect(self._draw)
        self.worst.clicked.connect(self.jump_to_worst)
        self.whole.clicked.connect(lambda: self._show_view(self.view and replace(self.view, slices={})))
        self.rows.activated.connect(lambda: self._show_view(self.view and self.view.with_rows(self.rows.currentData())))
        self.columns.activated.connect(lambda i: self._show_view(self.view and self.view.with_columns(i)))
        store.watch(lambda s: (s.results.check, s.output, s.theme), self._render)
        store.watch(lambda s: (s.shown(s.results.check), s.output), self._caption)
        self.filled_by(store, "check", "bench", "explain")
        store.watch(lambda state: state.chosen_element, self._jump)
        store.watch(lambda state: state.job is None, self._retry)

    @cached_property
    def figure(self) -> "HeatFigure":
        from workbench.ui.plots.heat_figure import HeatFigure

        figure = HeatFigure()
        figure.moved.connect(self._schedule)
        figure.pointed.connect(self._describe)
        figure.clicked.connect(self._explain)
        self._picture_layout.insertWidget(0, figure, 1)
        return figure

    @property
    def has_figure(self) -> bool:
        return self.view is not None

    @property
    def settled(self) -> bool:
        """Whether the picture has every tile that it is going to get."""
        return not self._fetching and not self._timer.isActive()

    @property
    def _shows_step(self) -> bool:
        """Whether the picture is of a step that Explain has matched, and not of an output."""
        run = self._store.state.results.check
        return bool(run and run.result.check and self._output >= len(run.result.check.outputs))

    @property
    def _help(self) -> str:
        return _STEP_HELP if self._shows_step else _HELP

    def jump_to_worst(self) -> None:
        if self._report and (worst := self._report.outputs[self._output].worst):
            self._store.update(chosen_element=ChosenElement(self._output, worst[0].index))

    def _render(self, state: State) -> None:
        run = state.results.check
        report = run.result.check if run else None
        if run is None or report is None or not report.outputs:
            self._report = self.view = self.coarse = self.fine = None
            self.worst.hide()
            self.whole.hide()
            unrun = "Run Correctness (F5) maps where the candidate differs from the reference."
            self.show_hint((run and wording.why_no_elements(run.result)) or unrun)
            return
        if (explanation := run.result.explanation) and explanation.steps:
            report = structs.replace(report, outputs=(*report.outputs, *explanation.steps.reports))
        number = min(state.output, len(report.outputs) - 1)
        output = report.outputs[number]
        view = self.view
        if not self._report or (self._report.token, self._output) != (report.token, number):
            view, self.coarse = self._kept.get((report.token, number), (view, None))
            self.fine = None
            if self.view:
                self.figure.outline(None)
            if self.coarse and self.quantity.currentData() not in (self.coarse[0].metric, "values"):
                self.quantity.setCurrentIndex(self.quantity.findData(self.coarse[0].metric))
        self._report, self._output = report, number
        names = [(("✗ " if one.wrong else "") + one.name, place) for place, one in enumerate(report.outputs)]
        widgets.fill(self.outputs, names, number)
        pictured = math.prod(output.shape) > 1
        self.outputs.setVisible(len(names) > 1 and any(math.prod(one.shape) > 1 for one in report.outputs))
        for widget in (self._picture, self.quantity, self.worst, self.whole):
            widget.setVisible(pictured)
        self.scalars.setVisible(not pictured)
        self.show_content()
        if not pictured:
            self.view = None
            for widget in (self.log, self.rows, self.columns, *self.slicers.values()):
                widget.hide()
            self._list_scalars(state, report)
            return
        keys = ((output.not_finite, NOT_FINITE, "NaN or infinite"), (output.unwritten, UNWRITTEN, "unwritten"))
        swatches = (f"<span style='color:{heat.FLAG_COLOURS[flag]}'>■</span> {name}" for n, flag, name in keys if n)
        self.legend.setText("&nbsp; ".join(swatches))
        inputs = tuple(tensor.shape for tensor in run.result.tensors if tensor.role == "input")
        self._axis_names = axis_names(run.request.problem.text if run.request.problem else "", inputs, output.shape)
        self.figure.set_theme(state.theme)
        if view is None or view.shape != output.shape:
            view = heat.View.default(output.shape)
        self._show_view(view, keep_zoom=view == self.view)
        if (explained := run.result.explanation) and explained.output == output.name:
            self.figure.outline(view.cell_of(explained.index))
        self._draw()

    def _caption(self, state: State) -> None:
        if self._report and (run := state.results.check):
            output = self._report.outputs[self._output]
            if output.wrong:
                text = f"Wrong: {wording.wrong_elements(output)}. {output.pattern or ''}"
            elif output.max_error == 0:
                text = "No error in any element."
            else:
                text = f"All within tolerance; the worst is at {wording.number(output.over_bound, 2)}×."
            if self._shows_step:
                text = f"Your values for {output.name}. {text}"
            text = f"{text.rstrip()} {wording.shown_trial(self._report)}"
            self.caption.show_text(state, run, text, "bad" if output.wrong else "muted")

    def _list_scalars(self, state: State, report: CheckReport) -> None:
        self.scalars.clear()
        for output in report.outputs:
            if math.prod(output.shape) == 1 and output.worst:
                one = output.worst[0]
                item = self.scalars.add(output.name, *wording.element_cells(one))
                icon, tone = ("error", "bad") if output.wrong else ("passed", "good")
                item.setIcon(0, appearance.icon(icon, state.theme, tone))  # type: ignore[arg-type]
        self.scalars.fit_columns()

    def _show_view(self, view: heat.View | None, keep_zoom: bool = False) -> None:
        if view is None:
            return
        self.view, self._refused = view, None
        names = [name or f"axis {axis}" for axis, name in enumerate(self._axis_names)]
        axes = [(f"{names[axis]} ({length:,})", axis) for axis, length in enumerate(view.shape)]
        self.log.setVisible(self.quantity.currentData() != "over_bound")
        widgets.fill(self.rows, [(f"↕ {text}", axis) for text, axis in axes], view.row_axis)
        widgets.fill(self.columns, [(f"↔ {text}", axis) for text, axis in axes], view.column_axis)
        self.rows.setVisible(view.row_axis is not None)
        self.columns.setVisible(view.row_axis is not None)
        for axis in range(len(self.slicers), len(view.shape)):
            box = self.slicers[axis] = QSpinBox(minimum=-1)
            box.setKeyboardTracking(False)
            box.setToolTip(f"One slice of axis {axis}, or the worst element along it")
            box.valueChanged.connect(lambda index, axis=axis: self._slice(axis, index))
            self._controls.addWidget(box)
        for axis, box in self.slicers.items():
            box.setVisible(axis in view.hidden_axes)
            with QSignalBlocker(box):
                if axis in view.hidden_axes:
                    box.setPrefix(f"{names[axis]}: ")
                    box.setSpecialValueText(f"{names[axis]}: max")
                box.setMaximum(view.shape[axis] - 1 if axis in view.hidden_axes else 0)
                box.setValue(view.slices.get(axis, -1))
        self.readout.setText(self._help)
        self.figure.set_view(view, self.quantity.currentData(), keep_zoom, self._axis_names)
        self._schedule()

    def _slice(self, axis: int, index: int) -> None:
        self.figure.outline(None)
        self._show_view(self.view and self.view.with_slice(axis, index if index >= 0 else None), keep_zoom=True)

    def _jump(self, state: State) -> None:
        if state.chosen_element and self.view and state.chosen_element.output == self._output:
            self._show_view(self.view.through(state.chosen_element.index), keep_zoom=True)
            self.figure.zoom_to_cell(*self.view.cell_of(state.chosen_element.index))

    def _retry(self, state: State) -> None:
        if state.job is None:
            self._refused = None
            self._schedule()

    def _schedule(self) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def _fetch_next(self) -> None:
        """Fetch the tile that the view needs now. Only one fetch runs at a time, so fast zooming skips tiles."""
        view, report = self.view, self._report
        if self._fetching or view is None or report is None:
            return
        common = (report.token, self._output, self.quantity.currentData(), self.figure.cells_that_fit())
        query, is_fine = view.query(*common, None), False
        if self.coarse and self.coarse[0] == query:
            window, tile = self.figure.window_in_view(), self.coarse[1]
            if window == ((0, view.height), (0, view.width)) or tile.row_step == tile.column_step == 1:
                if self.fine:
                    self.fine = None
                    self._draw()
                return
            query, is_fine = view.query(*common, window), True
        if query == self._refused or (self.fine and self.fine[0] == query):
            return

        def arrived(tile: Tile | None, cause: str = _GONE) -> None:
            self._fetching = False
            if self._report and (self._report.token, self._output) == (query.token, query.output):
                if tile is None:
                    self._refuse(query, is_fine, cause)
                elif is_fine:
                    self.fine = query, tile
                    self._draw()
                else:
                    self.coarse, self.fine = (query, tile), None
                    self._kept = dict(list(self._kept.items())[-_KEPT:])
                    self._kept[query.token, query.output] = view, (query, tile)
                    self._draw()
            self._fetch_next()

        self._fetching = True
        self._tasks.call(lambda: self._fetch(query), arrived, lambda error: arrived(None, f"No picture: {error}"))

    def _refuse(self, query: TileQuery, is_fine: bool, cause: str) -> None:
        self._refused = query
        held = self.coarse and structs.replace(self.coarse[0], max_rows=query.max_rows, max_columns=query.max_columns)
        if not is_fine and held != query:  # the old picture no longer matches the controls
            self.coarse = self.fine = None
            self._draw()
        self.readout.setText("The picture returns when the run has ended." if self._store.state.job else cause)

    def _draw(self) -> None:
        if self.view:
            coarse, fine = (held[1] if held else None for held in (self.coarse, self.fine))
            self.figure.draw(coarse, fine, self.quantity.currentData(), self.log.isChecked())

    def _explain(self, row: int, column: int) -> None:
        state = self._store.state
        run = state.results.check
        if run is None or self.view is None or state.job:
            return
        indices = (heat.element_at(held[1], self.view, row, column) for held in (self.fine, self.coarse) if held)
        if (index := next(filter(None, indices), None)) is None:
            return
        if self._shows_step:
            self.readout.setText(_STEP_HELP)
            return
        if not run.result.kind.reports_allclose:  # the map is of a size that the job chose by itself
            self.readout.setText("Run Correctness first, then click a cell to see who wrote it.")
            return
        self.figure.outline(self.view.cell_of(index))
        self._run("explain", element=ElementChoice(self._output, index), **same_check(run.request))

    def _describe(self, row: int, column: int) -> None:
        if self.view and self.coarse:
            tiles = (held[1] for held in (self.fine, self.coarse) if held and row >= 0)
            texts = (heat.describe_cell(tile, self.view, self.quantity.currentData(), row, column) for tile in tiles)
            self.readout.setText(next(filter(None, texts), _GONE if self._refused else self._help))
