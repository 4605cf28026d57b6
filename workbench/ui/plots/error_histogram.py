"""How many elements have how much error. Both axes are logarithmic, so that one bad element in millions shows."""

import math

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Qt

from workbench.core.report import Histogram
from workbench.ui.model.theme import Theme
from workbench.ui.plots.canvas import Canvas

_FLOOR = -0.4  # a count of one, at exponent 0, needs a bar too


class ErrorHistogram(Canvas):
    def __init__(self) -> None:
        super().__init__()
        self._plot = self.add_plot()
        self.name_axis(self._plot, "bottom", "error ÷ tolerance")
        self.name_axis(self._plot, "left", "elements")
        self.bars = pg.BarGraphItem(x0=[0], x1=[1], y0=_FLOOR, y1=[_FLOOR])
        self._bound = pg.InfiniteLine(
            0, label="tolerance", labelOpts={"position": 0.88, "anchors": [(0, 0.5), (0, 0.5)]}
        )
        self._plot.addItem(self.bars)
        self._plot.addItem(self._bound)

    def draw(self, histogram: Histogram, theme: Theme) -> None:
        self.set_theme(theme)
        counts = np.array(histogram.counts, dtype=np.float64)
        with np.errstate(divide="ignore"):
            edges = np.log10(np.array(histogram.edges, dtype=np.float64))
            tops = np.maximum(np.log10(counts), _FLOOR)
        finite = edges[np.isfinite(edges)]
        self.bars.setVisible(bool(counts.size and finite.size))
        if not self.bars.isVisible():
            return
        edges = np.clip(edges, finite.min() - 1, finite.max() + 1)
        brushes = [theme.bad if edge >= 0 else theme.accent for edge in edges[:-1]]
        self.bars.setOpts(x0=edges[:-1], x1=edges[1:], y1=tops, brushes=brushes, pen=pg.mkPen(theme.base))
        self._bound.setPen(pg.mkPen(theme.text, style=Qt.PenStyle.DashLine))
        self._bound.label.setColor(theme.text)
        top = max(float(tops.max()), 1.0)
        self._plot.setRange(xRange=(edges[0], edges[-1]), yRange=(_FLOOR, top * 1.08), padding=0)
        self._plot.getAxis("bottom").setTicks([_decades(edges[0], edges[-1], 8), []])
        self._plot.getAxis("left").setTicks([_decades(0, top, 3), []])


def _decades(low: float, high: float, most: int) -> list[tuple[int, str]]:
    step = max(math.ceil((high - low) / most), 1)
    powers = (power for power in range(math.ceil(low), math.floor(high) + 1) if power % step == 0)
    return [(power, f"{10.0**power:g}" if abs(power) < 4 else f"1e{power}") for power in powers]
