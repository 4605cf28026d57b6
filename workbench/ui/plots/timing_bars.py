"""One bar for each timing, with the interval of its median."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtGui import QBrush, QColor

from workbench.core.result import Timing
from workbench.ui import wording
from workbench.ui.plots.canvas import Canvas
from workbench.ui.theme import Theme


class TimingBars(Canvas):
    def __init__(self) -> None:
        super().__init__()
        self._plot = self.add_plot()
        self._plot.invertY(True)
        self._plot.getAxis("left").setStyle(tickLength=0, tickTextOffset=8)
        self.bars = pg.BarGraphItem(x0=0, y=[0], width=[0], height=0.62, pen=pg.mkPen(None))
        self._intervals = pg.ErrorBarItem()
        self._plot.addItem(self.bars)
        self._plot.addItem(self._intervals)
        self.labels: list[Any] = []
        self._longest = 1.0
        self._plot.vb.sigResized.connect(self._make_room_for_labels)

    def draw(self, timings: Sequence[Timing], wrong: bool, theme: Theme) -> None:
        self.set_theme(theme)
        scale, unit = (1000.0, "µs") if max(t.median_ms for t in timings) < 1 else (1.0, "ms")
        medians, lows, highs = scale * np.array([(t.median_ms, t.low_ms, t.high_ms) for t in timings]).T
        rows = np.arange(len(timings))
        ours = QBrush(QColor(theme.bad), Qt.BrushStyle.BDiagPattern) if wrong else QBrush(QColor(theme.accent))
        brushes = [ours if timing.name == "candidate" else QBrush(QColor(theme.faint)) for timing in timings]
        self.bars.setOpts(y=rows, width=medians, brushes=brushes, pens=[pg.mkPen(b.color()) for b in brushes])
        self._intervals.setData(
            x=medians, y=rows, left=medians - lows, right=highs - medians, beam=0.25, pen=pg.mkPen(theme.text)
        )
        while len(self.labels) < len(timings):
            self.labels.append(pg.TextItem(anchor=(0, 0.5)))
            self._plot.addItem(self.labels[-1])
        for label in self.labels:
            label.setText("")
        for row, (timing, label) in enumerate(zip(timings, self.labels, strict=False)):
            marked = wrong and timing.name == "candidate"
            memory = f" · {wording.size(timing.peak_memory_bytes)} peak" if timing.peak_memory_bytes else ""
            text = wording.duration(timing.median_ms) + (" · wrong result" if marked else memory)
            label.setText(text, color=theme.bad if marked else theme.text)
            label.setPos(highs[row], row)
        self._plot.getAxis("left").setTicks([[(row, wording.timing_name(t)) for row, t in enumerate(timings)], []])
        self._plot.setLabel("bottom", f"time of one forward pass ({unit})")
        self._plot.setYRange(-0.55, len(timings) - 0.45, padding=0)
        self._longest = float(highs.max()) or 1.0
        self._make_room_for_labels()

    def _make_room_for_labels(self) -> None:
        widest = max((label.textItem.boundingRect().width() for label in self.labels), default=0) + 6
        share = min(widest / max(self._plot.vb.width(), 1), 0.7)
        self._plot.setXRange(0, self._longest / (1 - share), padding=0)
