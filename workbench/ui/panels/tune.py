"""The variants that Tune built, checked and timed."""

import math
import textwrap
from functools import cached_property
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QPushButton

from workbench.core.result import Result, Variant
from workbench.source import tunables
from workbench.ui import appearance, widgets
from workbench.ui.model import wording
from workbench.ui.model.state import State
from workbench.ui.panels.caption import Caption
from workbench.ui.panels.context import PanelContext

if TYPE_CHECKING:
    from workbench.ui.plots.timing_bars import TimingBars

_CHARTED = 8


class TunePanel(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("options")
        store = context.store
        self._variants: list[Variant] = []
        self.add_hint_button("Tune", lambda: context.run("tune"))
        self.caption = Caption()
        self.apply = QPushButton("Apply the Best")
        self.table = widgets.Table("Values", "Time", "Outcome")
        top = widgets.row(self.caption, self.apply, margins=(0, 4, 8, 2))
        top.setStretch(0, 1)
        self._beside = widgets.row(self.table, margins=(0, 0, 0, 0), spacing=0)
        self._beside.setStretch(0, 1)
        widgets.column(self.content, top, self._beside).setStretch(1, 1)
        self.table.currentItemChanged.connect(self._name_button)
        self.apply.clicked.connect(lambda: context.rewrites.apply_variant(self._variants[self._chosen()].values))
        self.filled_by(store, "tune")
        store.watch(lambda state: state.shown(state.results.tune), self._render)

    @cached_property
    def figure(self) -> "TimingBars":
        from workbench.ui.plots.timing_bars import TimingBars

        self._beside.addWidget(figure := TimingBars(), 1)
        return figure

    @property
    def has_figure(self) -> bool:
        return any(variant.timing for variant in self._variants)

    def _chosen(self) -> int:
        return max(self.table.currentIndex().row(), 0)

    def _name_button(self) -> None:
        self.apply.setText("Apply These Values" if self._chosen() else "Apply the Best")
        self.apply.setEnabled(bool(self._variants) and self._variants[self._chosen()].timing is not None)

    def _render(self, state: State) -> None:
        run = state.results.tune
        self.table.clear()
        if run is None:
            self._variants = []
            self.show_hint("Mark a constant with the values to try:\nconstexpr int TILE = 64;  // tune: 32, 64, 128")
            return
        from workbench.ui.plots.timing_bars import Bar

        self._variants = sorted(run.result.variants, key=lambda v: v.timing.median_ms if v.timing else math.inf)
        bars: list[Bar] = []
        for variant in self._variants:
            name, timing = tunables.label(variant.values), variant.timing
            headline = wording.headline(Result(variant.status, ""))
            own = "the file's own values" if variant.is_current else ""
            row = self.table.add(
                name, wording.duration(timing.median_ms) if timing else "", own if timing else variant.summary
            )
            row.setIcon(0, appearance.icon(headline.icon, state.theme, headline.tone))
            if timing and (len(bars) < _CHARTED or variant.is_current):
                short = textwrap.shorten(name, 36, placeholder="…") if len(name) > 36 else name
                note = "current" if variant.is_current else ""
                bars.append(Bar(short, timing, "other" if bars else "ours", note))
        self.table.fit_columns()
        self.table.resizeColumnToContents(2)
        failed = sum(variant.timing is None for variant in self._variants)
        text = wording.counted(len(self._variants), "variant") + (f", of which {failed} failed" if failed else "")
        self.caption.show_text(state, run, text + (" so far" if run.interim else ""))
        self.figure.setVisible(bool(bars))
        if bars:
            self.figure.draw(bars, None, state.theme)
        self.wanted_height = self.figure.height_for(len(bars)) + self.apply.sizeHint().height()
        self._name_button()
        self.show_content()
