"""What every figure has in common."""

from typing import Any

import pyqtgraph as pg
from PySide6.QtWidgets import QWidget

from workbench.ui import widgets
from workbench.ui.theme import Theme


class Canvas(QWidget):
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

    def set_theme(self, theme: Theme) -> None:
        if theme is not self._theme:
            self._theme = theme
            self.view.setBackground(theme.base)
            for axis in self.axes:
                axis.setPen(theme.faint)
                axis.setTextPen(theme.muted)
