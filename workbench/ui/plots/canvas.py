"""What every figure has in common."""

import math
from collections.abc import Callable
from typing import Any

import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from workbench.ui import widgets
from workbench.ui.model.theme import Theme


class Canvas(QWidget):
    """The base of every figure: a pyqtgraph view whose background and axes follow the theme."""

    def __init__(self) -> None:
        super().__init__()
        self.view = pg.GraphicsLayoutWidget()
        self.view.ci.setContentsMargins(4, 6, 8, 2)
        self.view.ci.setSpacing(4)
        self.view.setMinimumHeight(40)
        self.axes: list[Any] = []
        self._theme: Theme | None = None
        widgets.column(self, self.view)

    def add_plot(self, column: int = 0, movable: bool = False) -> Any:
        plot = self.view.addPlot(row=0, col=column, enableMenu=False)
        plot.hideButtons()
        plot.setMouseEnabled(movable, movable)
        plot.disableAutoRange()
        for side in ("left", "bottom"):
            axis = plot.getAxis(side)
            axis.enableAutoSIPrefix(False)
            axis.setStyle(maxTickLevel=1, tickLength=3)
            self.axes.append(axis)
        return plot

    @staticmethod
    def name_axis(plot: Any, side: str, markup: str) -> None:
        plot.setLabel(side, markup)
        plot.getAxis(side).resizeEvent()  # which centres the new text

    def set_theme(self, theme: Theme) -> None:
        if theme is not self._theme:
            self._theme = theme
            self.view.setBackground(theme.base)
            for axis in self.axes:
                axis.setPen(theme.faint)
                axis.setTextPen(theme.muted)


def log_ticks(low: float, high: float, text: Callable[[float], str]) -> list[list[tuple[float, str]]]:
    """Ticks for an axis whose coordinates are exponents of ten: decades, and steps between them if there is room."""
    span = high - low
    factors = (1,) if span > 2.5 else (1, 2, 5) if span > 0.8 else (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
    powers = range(math.floor(low), math.ceil(high) + 1, max(math.ceil(span / 7), 1))
    values = [factor * 10.0**power for power in powers for factor in factors]
    return [[(math.log10(value), text(value)) for value in values if low <= math.log10(value) <= high], []]


def series_look(name: str, theme: Theme) -> tuple[str, str, Qt.PenStyle]:
    """Colour, symbol and line of a timed model, so that none is told by its colour alone."""
    if name == "candidate":
        return theme.accent, "o", Qt.PenStyle.SolidLine
    if name == "eager":
        return theme.muted, "s", Qt.PenStyle.DashLine
    if name == "compile":
        return theme.builtin, "t1", Qt.PenStyle.DotLine
    return theme.keyword, "d", Qt.PenStyle.DashDotLine
