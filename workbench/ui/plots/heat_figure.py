"""The heatmap's picture: a coarse tile of everything, under a finer one of what is in view."""

import math
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QObject, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QGraphicsRectItem

from workbench.core.tiles import Tile
from workbench.ui.model.heat import QUANTITIES, Quantity, Span, View
from workbench.ui.model.heat_scale import Scale
from workbench.ui.plots.canvas import Canvas

_CELL_PIXELS = 3  # one bad cell must be big enough to see
_CLOSE_UP = 12  # elements on each side of one that is jumped to
_PANS = {Qt.Key.Key_Left: (-1, 0), Qt.Key.Key_Right: (1, 0), Qt.Key.Key_Up: (0, -1), Qt.Key.Key_Down: (0, 1)}
_ZOOMS = {Qt.Key.Key_Plus: 0.5, Qt.Key.Key_Equal: 0.5, Qt.Key.Key_Minus: 2.0}


def _index_ticks(low: float, high: float, pixels: float) -> list[tuple[float, list[float]]]:
    """Ticks on whole indices, at powers of two: tiles and warps end there."""
    low, high = sorted((low, high))
    step = 2 ** max(0, math.ceil(math.log2(max(high - low, 1) * (28 + 7 * len(f"{high:.0f}")) / max(pixels, 1))))
    return [(step, [float(i) for i in range(math.ceil(low / step) * step, math.floor(high) + 1, step)])]


class HeatFigure(Canvas):
    """Draws the error, or reference and candidate side by side. It emits `moved` when other tiles are needed."""

    moved = Signal()
    pointed = Signal(int, int)  # row and column; -1 when the pointer is off the picture

    def __init__(self) -> None:
        super().__init__()
        colour_map = pg.colormap.get("viridis")
        self._colours = colour_map.getLookupTable(nPts=256, alpha=False)
        self.plots = [self.add_plot(column, movable=True) for column in (0, 1)]
        self.images: list[list[Any]] = []  # for each plot, the coarse and the fine one
        self._outlines = []
        for plot in self.plots:
            plot.invertY(True)
            self.images.append([pg.ImageItem(axisOrder="row-major") for _ in range(2)])
            self._outlines.append(QGraphicsRectItem())
            self._outlines[-1].setPen(pg.mkPen("#ff4040", width=2))
            for item in (*self.images[-1], self._outlines[-1]):
                plot.addItem(item)
            for side in ("left", "bottom"):
                plot.getAxis(side).tickValues = _index_ticks
                plot.getAxis(side).tickStrings = lambda values, *_: [f"{value:.0f}" for value in values]
            plot.vb.sigRangeChanged.connect(self._follow)
        self.bar = pg.ColorBarItem(width=12, colorMap=colour_map, interactive=False, colorMapMenu=False)
        self.bar.axis.enableAutoSIPrefix(False)
        self.bar.axis.setWidth(None)
        self.bar.getAxis("bottom").setHeight(36)
        self.view.addItem(self.bar, row=0, col=2)
        self.axes.append(self.bar.axis)
        self.view.scene().sigMouseMoved.connect(self._point)
        self.view.installEventFilter(self)
        self.view.setAccessibleName("Heatmap. Arrows pan, plus and minus zoom")
        self.plots[0].vb.sigResized.connect(self.moved)
        self._extent = (1, 1)
        self._paired = True
        self._following = False

    def set_view(self, view: View, quantity: Quantity, keep_zoom: bool) -> None:
        if self._paired != (paired := quantity == "values"):
            self._paired = paired
            if paired:
                self.view.addItem(self.plots[1], row=0, col=1)
            else:
                self.view.ci.layout.removeItem(self.plots[1])
            self.plots[1].setVisible(paired)
        self._extent = (view.height, view.width)
        columns = f"axis {view.column_axis} (index)"
        for plot, name in zip(self.plots, ("reference", "candidate"), strict=True):
            self.name_axis(plot, "bottom", f"<b>{name}</b>, axis {view.column_axis}" if paired else columns)
            plot.setLimits(
                xMin=-0.5, xMax=view.width - 0.5, yMin=-0.5, yMax=view.height - 0.5, minXRange=1, minYRange=1
            )
            self.name_axis(plot, "left", "" if view.row_axis is None else f"axis {view.row_axis} (index)")
            plot.showAxis("left", view.row_axis is not None)
        self.bar.axis.setLabel("value" if paired else QUANTITIES[quantity].lower())
        if not keep_zoom:
            self.outline(None)
            self.fit()

    def fit(self) -> None:
        self.plots[0].setRange(xRange=(-0.5, self._extent[1] - 0.5), yRange=(-0.5, self._extent[0] - 0.5), padding=0)

    def zoom_to_cell(self, row: int, column: int) -> None:
        self.plots[0].setRange(
            xRange=(column - _CLOSE_UP - 0.5, column + _CLOSE_UP + 0.5),
            yRange=(row - _CLOSE_UP - 0.5, row + _CLOSE_UP + 0.5),
            padding=0,
        )
        self.outline((row, column))

    def outline(self, cell: tuple[int, int] | None) -> None:
        for outline in self._outlines:
            outline.setVisible(cell is not None)
            if cell:
                outline.setRect(cell[1] - 0.5, cell[0] - 0.5, 1, 1)

    def window_in_view(self) -> tuple[Span, Span]:
        (left, right), (top, bottom) = self.plots[0].viewRange()
        rows, columns = (
            (max(math.floor(low + 0.5), 0), min(math.ceil(high + 0.5), length))
            for low, high, length in ((top, bottom, self._extent[0]), (left, right, self._extent[1]))
        )
        return rows, columns

    def cells_that_fit(self) -> Span:
        box = self.plots[0].vb
        return max(int(box.height()) // _CELL_PIXELS, 16), max(int(box.width()) // _CELL_PIXELS, 16)

    def draw(self, coarse: Tile | None, fine: Tile | None, quantity: Quantity, log: bool) -> None:
        scale = Scale.fitting(coarse, quantity, log) if coarse else Scale(0, 1, False)
        self.bar.setLevels((scale.low, scale.high))
        self.bar.axis.setTicks([_bar_ticks(scale), []])
        planes = ("reference", "candidate") if quantity == "values" else ("error",)
        for plane, images in zip(planes, self.images, strict=False):
            for tile, image in zip((coarse, fine), images, strict=True):
                image.setVisible(tile is not None)
                if tile:
                    flags = None if plane == "reference" else tile.marks()
                    picture = scale.paint(tile.values(plane), flags, self._colours)  # type: ignore[arg-type]
                    image.setImage(picture, levels=None, autoLevels=False)
                    size = tile.width * tile.column_step, tile.height * tile.row_step
                    image.setRect(QRectF(tile.column_start - 0.5, tile.row_start - 0.5, *size))

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Leave:
            self.pointed.emit(-1, -1)
        if not (isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress):
            return False
        key, box = Qt.Key(event.key()), self.plots[0].vb
        if key in _PANS:
            area = box.viewRect()
            box.translateBy(x=_PANS[key][0] * area.width() / 4, y=_PANS[key][1] * area.height() / 4)
        elif key in _ZOOMS:
            box.scaleBy((_ZOOMS[key], _ZOOMS[key]))
        return key in _PANS or key in _ZOOMS

    def _follow(self, box: Any, ranges: Any) -> None:
        """Keep the two pictures on the same elements. pyqtgraph's own link aligns pixels instead."""
        if not self._following:
            self._following = True
            for plot in self.plots:
                if plot.vb is not box:
                    plot.setRange(xRange=ranges[0], yRange=ranges[1], padding=0)
            self._following = False
            self.moved.emit()

    def _point(self, position: QPointF) -> None:
        for plot in self.plots:
            if plot.isVisible() and plot.vb.sceneBoundingRect().contains(position):
                place = plot.vb.mapSceneToView(position)
                self.pointed.emit(math.floor(place.y() + 0.5), math.floor(place.x() + 0.5))
                return
        self.pointed.emit(-1, -1)


def _bar_ticks(scale: Scale) -> list[tuple[float, str]]:
    if scale.log:
        return [(power, f"{10.0**power:.0e}") for power in range(math.ceil(scale.low), math.floor(scale.high) + 1)]
    rough = max(scale.high / 5 - scale.low / 5, 1e-300)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = unit * next(factor for factor in (1, 2, 5, 10) if factor * unit >= rough)
    values = step * np.arange(math.ceil(scale.low / step), math.floor(scale.high / step) + 1)
    digits = min(3 + int(math.log10(max(abs(scale.low), abs(scale.high), step) / step)), 15)
    return [(float(value), f"{value:.{digits}g}") for value in values]
