"""One bar for each timing, with the interval of its median, and the hardware's floor."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtGui import QBrush, QColor

from workbench.core.durations import duration, unit_for
from workbench.core.result import Timing
from workbench.ui.model.theme import Theme
from workbench.ui.plots.canvas import Canvas


class Bar(NamedTuple):
    name: str
    timing: Timing
    kind: Literal["ours", "wrong", "other"]
    note: str = ""


class TimingBars(Canvas):
    def __init__(self) -> None:
        super().__init__()
        self._plot = self.add_plot()
        self._plot.invertY(True)
        self._plot.getAxis("left").setStyle(tickLength=0, tickTextOffset=8, hideOverlappingLabels=False)
        self.bars = pg.BarGraphItem(x0=0, y=[0], width=[0], height=0.62, pen=pg.mkPen(None))
        self._intervals = pg.ErrorBarItem()
        self.floor = pg.InfiniteLine(0)
        for item in (self.bars, self._intervals, self.floor):
            self._plot.addItem(item)
        self.labels: list[Any] = []
        self._longest = 1.0
        self._plot.vb.sigResized.connect(self._make_room_for_labels)

    def height_for(self, bar_count: int) -> int:
        """The least height at which the bars' labels stay clear of each other. The axis takes three lines."""
        return (bar_count + 3) * (self.fontMetrics().height() + 2)

    def draw(self, bars: Sequence[Bar], floor_ms: float | None, theme: Theme) -> None:
        self.set_theme(theme)
        timings = [bar.timing for bar in bars]
        scale, unit = unit_for(timings[0].median_ms)
        medians, lows, highs = scale * np.array([(t.median_ms, t.low_ms, t.high_ms) for t in timings]).T
        rows = np.arange(len(bars))
        fills = {
            "ours": QBrush(QColor(theme.accent)),
            "wrong": QBrush(QColor(theme.bad), Qt.BrushStyle.BDiagPattern),
            "other": QBrush(QColor(theme.faint)),
        }
        brushes = [fills[bar.kind] for bar in bars]
        self.bars.setOpts(y=rows, width=medians, brushes=brushes, pens=[pg.mkPen(b.color()) for b in brushes])
        self._intervals.setData(
            x=medians, y=rows, left=medians - lows, right=highs - medians, beam=0.25, pen=pg.mkPen(theme.text)
        )
        self.floor.setVisible(bool(floor_ms))
        self.floor.setPos(scale * (floor_ms or 0))
        self.floor.setPen(pg.mkPen(theme.warn, width=2, style=Qt.PenStyle.DotLine))
        while len(self.labels) < len(bars):
            self.labels.append(pg.TextItem(anchor=(0, 0.5)))
            self._plot.addItem(self.labels[-1])
        for label in self.labels:
            label.setText("")
        for row, (bar, label) in enumerate(zip(bars, self.labels, strict=False)):
            time = duration(bar.timing.median_ms, timings[0].median_ms)
            parts = (time, "wrong result" if bar.kind == "wrong" else bar.note)
            label.setText(" · ".join(filter(None, parts)), color=theme.bad if bar.kind == "wrong" else theme.text)
            label.setPos(highs[row], row)
        self._plot.getAxis("left").setTicks([[(row, bar.name) for row, bar in enumerate(bars)], []])
        self._plot.getAxis("left").setWidth(max(self.fontMetrics().horizontalAdvance(bar.name) for bar in bars) + 16)
        floor = f"; <span style='color:{theme.warn}'>dotted: the hardware's floor</span>" if floor_ms else ""
        self.name_axis(self._plot, "bottom", f"median time ({unit}), 95% interval{floor}")
        self._plot.setYRange(-0.55, len(bars) - 0.45, padding=0)
        self._longest = float(highs.max()) or 1.0
        self._make_room_for_labels()

    def _make_room_for_labels(self) -> None:
        width = max(self._plot.vb.width(), 1)
        ends = [
            label.pos().x() / (1 - min((label.textItem.boundingRect().width() + 6) / width, 0.7))
            for label in self.labels
            if label.toPlainText()
        ]
        self._plot.setXRange(0, max([self._longest, *ends]), padding=0)
