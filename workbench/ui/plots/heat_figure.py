"""The heatmap's picture: a coarse tile of everything, under a finer one of what is in view."""

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QObject, QPointF, QRectF, Qt, Signal
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QGraphicsRectItem

from workbench.core.tiles import Tile
from workbench.ui.model.heat import QUANTITIES, Quantity, Span, View
from workbench.ui.model.heat_scale import AT_TOLERANCE, STEPS, Scale, failing_cells, tolerance_colours
from workbench.ui.model.theme import DARK
from workbench.ui.plots.canvas import Canvas
from workbench.ui.plots.hatching import Hatching

_CELL_PIXELS = 3  # one bad cell must be big enough to see
_CLOSE_UP = 12  # elements on each side of one that is jumped to
_RINGED = 24  # up to this many failing cells each get a ring, since a few pixels are easy to miss
_PANS = {Qt.Key.Key_Left: (-1, 0), Qt.Key.Key_Right: (1, 0), Qt.Key.Key_Up: (0, -1), Qt.Key.Key_Down: (0, 1)}
_ZOOMS = {Qt.Key.Key_Plus: 0.5, Qt.Key.Key_Equal: 0.5, Qt.Key.Key_Minus: 2.0}


def _index_ticks(low: float, high: float, pixels: float) -> list[tuple[float, list[float]]]:
    """Ticks on whole indices, at powers of two: tiles and warps end there."""
    low, high = sorted((low, high))
    step = 2 ** max(0, math.ceil(math.log2(max(high - low, 1) * (28 + 7 * len(f"{high:.0f}")) / max(pixels, 1))))
    return [(step, [float(i) for i in range(math.ceil(low / step) * step, math.floor(high) + 1, step)])]


def _area_of(tile: Tile) -> QRectF:
    size = tile.width * tile.column_step, tile.height * tile.row_step
    return QRectF(tile.column_start - 0.5, tile.row_start - 0.5, *size)


class HeatFigure(Canvas):
    """Draws the error, or reference and candidate side by side. It emits `moved` when other tiles are needed."""

    moved = Signal()
    pointed = Signal(int, int)  # row and column; -1 when the pointer is off the picture
    clicked = Signal(int, int)  # row and column

    def __init__(self) -> None:
        super().__init__()
        colour_map = pg.colormap.get("viridis")
        self._viridis = self._colours = colour_map.getLookupTable(nPts=STEPS, alpha=False)
        self.plots = [self.add_plot(column, movable=True) for column in (0, 1)]
        self.images: list[list[Any]] = []  # for each plot, the coarse and the fine one
        self._outlines = []
        for plot in self.plots:
            plot.invertY(True)
            self.images.append([pg.ImageItem(axisOrder="row-major") for _ in range(2)])
            self._outlines.append(QGraphicsRectItem())
            self._outlines[-1].setZValue(5)
            for item in (*self.images[-1], self._outlines[-1]):
                plot.addItem(item)
            for side in ("left", "bottom"):
                plot.getAxis(side).tickValues = _index_ticks
                plot.getAxis(side).tickStrings = lambda values, *_: [f"{value:.0f}" for value in values]
            plot.vb.sigRangeChanged.connect(self._follow)
        self.hatchings = [Hatching(), Hatching()]  # over the coarse and the fine picture of the error
        for layer, (image, hatching) in enumerate(zip(self.images[0], self.hatchings, strict=True)):
            image.setZValue(2 * layer)
            hatching.setZValue(2 * layer + 1)
            self.plots[0].addItem(hatching)
        self.rings = pg.ScatterPlotItem(size=20, brush=None)
        self.rings.setZValue(4)
        self.plots[0].addItem(self.rings)
        self._outline_ring = pg.ScatterPlotItem(size=26, brush=None)  # since the outlined cell may be one pixel wide
        self._outline_ring.setZValue(6)
        self.plots[0].addItem(self._outline_ring)
        self.bar = pg.ColorBarItem(width=12, colorMap=colour_map, interactive=False, colorMapMenu=False)
        self.bar.axis.enableAutoSIPrefix(False)
        self.bar.axis.setWidth(None)
        self.bar.getAxis("bottom").setHeight(36)
        self.view.addItem(self.bar, row=0, col=2)
        self.axes.append(self.bar.axis)
        self.view.scene().sigMouseMoved.connect(self._point)
        self.view.scene().sigMouseClicked.connect(self._click)
        self.view.installEventFilter(self)
        self.view.setAccessibleName("Heatmap. Arrows pan, plus and minus zoom")
        self.plots[0].vb.sigResized.connect(self.moved)
        self._extent = (1, 1)
        self._paired = True
        self._following = False

    def set_view(self, view: View, quantity: Quantity, keep_zoom: bool, axis_names: Sequence[str | None]) -> None:
        def title(axis: int) -> str:
            return f"{html.escape(name)} (axis {axis})" if (name := axis_names[axis]) else f"axis {axis}"

        if self._paired != (paired := quantity == "values"):
            self._paired = paired
            if paired:
                self.view.addItem(self.plots[1], row=0, col=1)
            else:
                self.view.ci.layout.removeItem(self.plots[1])
            self.plots[1].setVisible(paired)
        self._extent = (view.height, view.width)
        columns = title(view.column_axis)
        for plot, name in zip(self.plots, ("reference", "candidate"), strict=True):
            self.name_axis(plot, "bottom", f"<b>{name}</b>, {columns}" if paired else columns)
            plot.setLimits(
                xMin=-0.5, xMax=view.width - 0.5, yMin=-0.5, yMax=view.height - 0.5, minXRange=1, minYRange=1
            )
            self.name_axis(plot, "left", "" if view.row_axis is None else title(view.row_axis))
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
        self._outline_ring.clear()
        if cell:
            theme = self._theme or DARK
            pens = [pg.mkPen(theme.base, width=6), pg.mkPen(theme.accent, width=2)]  # one of them shows on any colour
            self._outline_ring.setData(x=[cell[1]] * len(pens), y=[cell[0]] * len(pens), pen=pens)

    @property
    def has_outline(self) -> bool:
        return any(outline.isVisible() for outline in self._outlines) or len(self._outline_ring.points()) > 0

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
        theme = self._theme or DARK
        without_tile = AT_TOLERANCE if quantity == "over_bound" else Scale(0, 1, False)
        scale = Scale.fitting(coarse, quantity, log) if coarse else without_tile
        colours = tolerance_colours(theme.name) if scale.anchored else self._viridis
        if not np.array_equal(colours, self._colours):
            self._colours = colours
            self.bar.setColorMap(pg.ColorMap(None, colours))
        self.bar.setLevels((scale.low, scale.high))
        self.bar.axis.setTicks([_bar_ticks(scale), []])
        for outline in self._outlines:
            outline.setPen(pg.mkPen(theme.accent if scale.anchored else "#ff4040", width=3))
        planes = ("reference", "candidate") if quantity == "values" else ("error",)
        for plane, images in zip(planes, self.images, strict=False):
            for tile, image in zip((coarse, fine), images, strict=True):
                image.setVisible(tile is not None)
                if tile:
                    flags = None if plane == "reference" else tile.marks()
                    picture = scale.paint(tile.values(plane), flags, colours)  # type: ignore[arg-type]
                    image.setImage(picture, levels=None, autoLevels=False)
                    image.setRect(_area_of(tile))
        for tile, hatching in zip((coarse, fine), self.hatchings, strict=True):
            if tile and scale.anchored:
                hatching.cover(failing_cells(tile), _area_of(tile), theme.base)
            else:
                hatching.hide()
        self._ring_failures((fine or coarse) if scale.anchored else None, theme.bad)

    def _ring_failures(self, tile: Tile | None, colour: str) -> None:
        self.rings.clear()
        # Where a cell is as large as its ring, the stripes show it well enough.
        if tile and max(tile.height, tile.width) > 2 * _CLOSE_UP + 3 and failing_cells(tile).sum() <= _RINGED:
            rows, columns = np.nonzero(failing_cells(tile))
            self.rings.setData(
                x=tile.column_start + (columns + 0.5) * tile.column_step - 0.5,
                y=tile.row_start + (rows + 0.5) * tile.row_step - 0.5,
                pen=pg.mkPen(colour, width=2),
            )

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
        self.pointed.emit(*(self._cell_at(position) or (-1, -1)))

    def _click(self, event: Any) -> None:
        if event.button() == Qt.MouseButton.LeftButton and (cell := self._cell_at(event.scenePos())):
            self.clicked.emit(*cell)

    def _cell_at(self, position: QPointF) -> tuple[int, int] | None:
        for plot in self.plots:
            if plot.isVisible() and plot.vb.sceneBoundingRect().contains(position):
                place = plot.vb.mapSceneToView(position)
                return math.floor(place.y() + 0.5), math.floor(place.x() + 0.5)
        return None


def _bar_ticks(scale: Scale) -> list[tuple[float, str]]:
    if scale.anchored:
        return [(-2, "0.01×"), (-1, "0.1×"), (0, "1× limit"), (1, "10×"), (2, "100×")]
    if scale.log:
        return [(power, f"{10.0**power:.0e}") for power in range(math.ceil(scale.low), math.floor(scale.high) + 1)]
    rough = max(scale.high / 5 - scale.low / 5, 1e-300)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = unit * next(factor for factor in (1, 2, 5, 10) if factor * unit >= rough)
    values = step * np.arange(math.ceil(scale.low / step), math.floor(scale.high / step) + 1)
    digits = min(3 + int(math.log10(max(abs(scale.low), abs(scale.high), step) / step)), 15)
    return [(float(value), f"{value:.{digits}g}") for value in values]
