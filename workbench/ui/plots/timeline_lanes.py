"""The kernels of each model, end to end on one time axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Signal

from workbench.core.performance import Span, Timeline
from workbench.ui.model.theme import Theme
from workbench.ui.plots.canvas import Canvas


class TimelineLanes(Canvas):
    chosen = Signal(int)  # a span's place among all the timelines' spans

    def __init__(self) -> None:
        super().__init__()
        self.plot = self.add_plot()
        self.plot.invertY(True)
        self.plot.setMouseEnabled(True, False)
        self.plot.getAxis("left").setStyle(tickLength=0, tickTextOffset=8, hideOverlappingLabels=False)
        self.bars = pg.BarGraphItem(x0=[0], width=[0], y=[0], height=0.66)
        self.plot.addItem(self.bars)
        self._spans: list[tuple[int, Span, bool]] = []  # lane, span, and whether it is the candidate's
        self._scale = 1.0
        self.view.scene().sigMouseClicked.connect(self._clicked)

    def draw(self, timelines: Sequence[Timeline], theme: Theme) -> None:
        self.set_theme(theme)
        lanes: list[str] = []
        self._spans = []
        for timeline in timelines:
            streams = sorted({span.stream for span in timeline.spans}) or [0]
            self._spans += [
                (len(lanes) + streams.index(s.stream), s, timeline.name == "candidate") for s in timeline.spans
            ]
            lanes += [timeline.name + (f", stream {stream}" if len(streams) > 1 else "") for stream in streams]
        end = max((span.start_ms + span.duration_ms for _, span, _ in self._spans), default=0) or 1.0
        self._scale, unit = (1000.0, "µs") if end < 1 else (1.0, "ms")
        self.bars.setVisible(bool(self._spans))
        self.select(None)
        self.plot.getAxis("left").setTicks([list(enumerate(lanes)), []])
        self.plot.getAxis("left").setWidth(max(map(self.fontMetrics().horizontalAdvance, lanes)) + 16)
        self.name_axis(self.plot, "bottom", f"time from the first kernel ({unit})")
        self.plot.setLimits(xMin=0, xMax=end * self._scale * 1.01)
        self.plot.setRange(xRange=(0, end * self._scale * 1.01), yRange=(-0.55, len(lanes) - 0.45), padding=0)

    def select(self, number: int | None) -> None:
        if self._spans and (theme := self._theme):
            rows = np.array([(lane, span.start_ms, span.duration_ms) for lane, span, _ in self._spans])
            colours = [theme.accent if ours else theme.faint for _, _, ours in self._spans]
            pens = [pg.mkPen(theme.text, width=2) if i == number else pg.mkPen(theme.base) for i in range(len(rows))]
            x0, width = rows[:, 1] * self._scale, rows[:, 2] * self._scale
            self.bars.setOpts(y=rows[:, 0], x0=x0, width=width, brushes=colours, pens=pens)

    def _clicked(self, event: Any) -> None:
        place = self.plot.vb.mapSceneToView(event.scenePos())
        at_ms, slack_ms = place.x() / self._scale, 4 * self.plot.vb.viewPixelSize()[0] / self._scale
        misses = [
            (max(span.start_ms - at_ms, at_ms - span.start_ms - span.duration_ms, 0), number)
            for number, (lane, span, _) in enumerate(self._spans)
            if lane == round(place.y())
        ]
        if misses and min(misses)[0] <= slack_ms:
            self.chosen.emit(min(misses)[1])
