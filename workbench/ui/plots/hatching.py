"""Stripes over the cells of a picture that fail, so that they are not told by their colour alone."""

from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QBrush, QColor, QImage, QPainter


class Hatching(pg.GraphicsObject):  # type: ignore[misc]
    """The stripes keep their spacing on the screen at every zoom."""

    def __init__(self) -> None:
        super().__init__()
        self.cells: NDArray[np.bool_] = np.zeros((0, 0), np.bool_)
        self._mask, self._area, self._colour = QImage(), QRectF(), QColor()

    def cover(self, cells: NDArray[np.bool_], area: QRectF, colour: str) -> None:
        """`cells` says which cells of a grid over `area` get stripes."""
        self.prepareGeometryChange()
        self.cells, self._area, self._colour = cells, area, QColor(colour)
        self._colour.setAlpha(150)
        height, width = cells.shape
        opacity = (cells * np.uint8(255)).tobytes()
        self._mask = QImage(opacity, width, height, width, QImage.Format.Format_Alpha8).copy()
        self.setVisible(bool(cells.any()))
        self.update()

    def boundingRect(self) -> QRectF:
        return self._area

    def paint(self, painter: QPainter, *_: Any) -> None:
        to_screen = painter.transform()
        seen = to_screen.mapRect(self._area.intersected(self.viewRect())).toRect()
        if seen.isEmpty():
            return
        stripes = QImage(seen.size(), QImage.Format.Format_ARGB32_Premultiplied)
        stripes.fill(Qt.GlobalColor.transparent)
        with QPainter(stripes) as own:
            own.drawImage(to_screen.mapRect(self._area).translated(-seen.topLeft()), self._mask)
            own.setCompositionMode(QPainter.CompositionMode.CompositionMode_SourceIn)
            pattern = QImage(seen.size(), QImage.Format.Format_ARGB32_Premultiplied)
            pattern.fill(Qt.GlobalColor.transparent)
            with QPainter(pattern) as filler:
                filler.fillRect(pattern.rect(), QBrush(self._colour, Qt.BrushStyle.BDiagPattern))
            own.drawImage(0, 0, pattern)
        painter.save()
        painter.resetTransform()
        painter.drawImage(seen.topLeft(), stripes)
        painter.restore()
