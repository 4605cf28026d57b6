"""The figures that are lines and points: samples, a swept size, the roofline, and time over versions."""

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import Signal

from workbench.core.durations import unit_for
from workbench.core.performance import Roofline
from workbench.core.result import SweepPoint, Timing
from workbench.history import Entry
from workbench.ui import widgets
from workbench.ui.model import wording
from workbench.ui.model.theme import Theme
from workbench.ui.plots.canvas import Canvas, log_ticks, series_look

_BINS = 40


class _Lines(Canvas):
    """A plot of named series, with their key in a column beside it."""

    def __init__(self) -> None:
        super().__init__()
        self.plot = self.add_plot()
        self._key = self.view.addLabel("", row=0, col=1, justify="left")
        self._pool: list[Any] = []  # kept and reused: an item that is dropped may be collected on another thread
        self.series: dict[str, Any] = {}
        self._key_rows: list[str] = []

    def _begin(self, theme: Theme) -> None:
        self.set_theme(theme)
        self.series, self._key_rows = {}, []
        self._key.setText("")
        for item in self._pool:
            item.hide()

    def _add(self, name: str, x: Any, y: Any, colour: str, symbol: str | None, style: Any, **options: Any) -> None:
        if len(self.series) == len(self._pool):
            self._pool.append(self.plot.plot(antialias=True))
        item = self.series[name] = self._pool[len(self.series)]
        pen = pg.mkPen(colour, width=2, style=style) if style else None
        look = {"pen": pen, "symbol": symbol, "symbolBrush": colour, "symbolPen": colour, "symbolSize": 7}
        item.setData(np.asarray(x, dtype=float), np.asarray(y, dtype=float), **(look | options))
        item.show()
        glyph = {"o": "●", "s": "■", "t1": "▲", "d": "◆", "x": "✗"}.get(symbol or "", "━")
        self._key_rows.append(f"<span style='color:{colour}'>{glyph} {html.escape(name)}</span>")
        self._key.setText("<br>".join(self._key_rows))

    def _log_axis(self, side: str, values: Any, text: Any, margin: float = 0.08) -> None:
        low, high = float(np.min(values)), float(np.max(values))
        pad = max((high - low) * margin, 0.05)
        (self.plot.setXRange if side == "bottom" else self.plot.setYRange)(low - pad, high + pad, padding=0)
        self.plot.getAxis(side).setTicks(log_ticks(low - pad, high + pad, text))


def _named(timing: Timing, wrong: bool) -> str:
    return wording.timing_name(timing) + (" (wrong)" if wrong and timing.name == "candidate" else "")


class SampleSpread(_Lines):
    """Each model's samples about its own median, so that a fast and a slow model share one axis."""

    def draw(self, timings: Sequence[Timing], wrong: bool, theme: Theme) -> None:
        self._begin(theme)
        spreads = [100 * (np.array(t.samples_ms) / (t.median_ms or 1) - 1) for t in timings]
        low, high = np.percentile(np.concatenate(spreads), (0.5, 98))
        edges = np.linspace(min(low, -0.5), max(high, 0.5), _BINS + 1)
        top = 1.0
        for timing, spread in zip(timings, spreads, strict=True):
            shares = 100 * np.histogram(np.clip(spread, edges[0], edges[-1]), edges)[0] / len(spread)
            colour, _, style = series_look(timing.name, theme)
            name = f"{_named(timing, wrong)}: {len(spread):,}"
            self._add(name, np.repeat(edges, 2)[1:-1], np.repeat(shares, 2), colour, None, style)
            top = max(top, shares.max())
        self.plot.setRange(xRange=(edges[0], edges[-1]), yRange=(0, top * 1.1), padding=0)
        self.name_axis(self.plot, "bottom", "time above its own median (%); the end bins hold the rest")
        self.name_axis(self.plot, "left", "samples (%)")


class SweepCurves(_Lines):
    def draw(self, points: Sequence[SweepPoint], theme: Theme) -> None:
        self._begin(theme)
        scale, unit = unit_for(min(timing.median_ms for point in points for timing in point.timings))
        curves: dict[tuple[str, str, bool], list[tuple[int, float]]] = {}
        for point in sorted(points, key=lambda point: point.value):
            for timing in point.timings:
                wrong = timing.name == "candidate" and point.status != "ok"
                curves.setdefault((_named(timing, wrong), timing.name, wrong), []).append(
                    (point.value, scale * timing.median_ms)
                )
        for (title, name, wrong), curve in curves.items():
            look = (theme.bad, "x", None) if wrong else series_look(name, theme)
            self._add(title, *np.log10(np.maximum(curve, 1e-9)).T, *look)
        sizes, times = np.log10(np.maximum([pair for curve in curves.values() for pair in curve], 1e-9)).T
        self._log_axis("bottom", sizes, str)
        self.plot.getAxis("bottom").setTicks([[(math.log10(max(p.value, 1e-9)), str(p.value)) for p in points], []])
        self._log_axis("left", times, lambda value: f"{value:g}")
        self.name_axis(self.plot, "bottom", f"{html.escape(points[0].constant)} (log scale)")
        self.name_axis(self.plot, "left", f"median time ({unit})")


class RooflineChart(_Lines):
    def draw(self, roofline: Roofline, timings: Sequence[Timing], wrong: bool, theme: Theme) -> None:
        self._begin(theme)
        intensity = math.log10(roofline.flops / roofline.moved_bytes)
        peak, bandwidth = math.log10(roofline.peak_flops_per_s / 1e12), math.log10(roofline.peak_bytes_per_s / 1e12)
        ridge = peak - bandwidth
        x = np.array([min(intensity, ridge) - 1, ridge, max(intensity, ridge) + 0.7])
        ceiling = np.minimum(x + bandwidth, peak)
        self._add("measured ceiling", x, ceiling, theme.warn, None, series_look("candidate", theme)[2])
        rates = [math.log10(roofline.flops / max(timing.median_ms, 1e-9) / 1e9) for timing in timings]
        for timing, rate in zip(timings, rates, strict=True):
            colour, symbol, _ = series_look(timing.name, theme)
            self._add(_named(timing, wrong), [intensity], [rate], colour, symbol, None, symbolSize=11)
        self._log_axis("bottom", x, lambda value: f"{value:g}", margin=0)
        self._log_axis("left", [*ceiling, *rates], lambda value: f"{value:g}")
        self.name_axis(self.plot, "bottom", "arithmetic intensity (FLOP per byte)")
        self.name_axis(self.plot, "left", "TFLOP/s")


class VersionCurve(_Lines):
    chosen = Signal(int)  # the run's number

    def __init__(self) -> None:
        super().__init__()
        self._pool += [self.plot.plot(antialias=True) for _ in range(2)]  # now, so that History opens sooner
        self._places: list[tuple[float, float, int]] = []
        self.view.scene().sigMouseClicked.connect(self._clicked)

    def draw(self, entries: Sequence[Entry], theme: Theme) -> None:
        """`entries` are timed runs under the same conditions, oldest first."""
        self._begin(theme)
        scale, unit = unit_for(entries[-1].median_ms or 1.0)
        self._places = [(x, math.log10(scale * (e.median_ms or 1e-9)), e.id) for x, e in enumerate(entries)]
        pairs = list(zip(self._places, entries, strict=True))
        groups = (
            (
                "eager",
                [(p[0], math.log10(scale * e.eager_ms)) for p, e in pairs if e.eager_ms],
                (theme.muted, None, series_look("eager", theme)[2]),
            ),
            ("correct", [p[:2] for p, e in pairs if e.status == "ok"], series_look("candidate", theme)),
            ("not correct", [p[:2] for p, e in pairs if e.status != "ok"], (theme.bad, "x", None)),
        )
        for name, points, look in groups:
            if points:
                self._add(name, *np.array(points).T, *look)
        self._log_axis("left", [y for _, points, _ in groups for _, y in points], lambda value: f"{value:g}", 0.15)
        self.plot.setXRange(-0.5, len(entries) - 0.5, padding=0.01)
        step = math.ceil(len(entries) / 8)
        self.plot.getAxis("bottom").setTicks([[(x, str(number)) for x, _, number in self._places[::step]], []])
        self.name_axis(self.plot, "bottom", html.escape(f"run, at size: {entries[-1].size}"))
        self.setToolTip(widgets.tooltip(f"The runs at this size on {entries[-1].device_name}. A click chooses one."))
        self.name_axis(self.plot, "left", f"time ({unit})")

    def _clicked(self, event: Any) -> None:
        if self._places and self.plot.vb.sceneBoundingRect().contains(event.scenePos()):
            x = self.plot.vb.mapSceneToView(event.scenePos()).x()
            self.chosen.emit(min(self._places, key=lambda place: abs(place[0] - x))[2])
