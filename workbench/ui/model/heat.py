"""What the heatmap shows of an output. Nothing here knows of Qt."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from workbench.core.tiles import NOT_FINITE, UNWRITTEN, Metric, Tile, TileQuery
from workbench.ui.model import wording

Quantity = Literal["over_bound", "absolute", "relative", "values"]
Span = tuple[int, int]

QUANTITIES: dict[Quantity, str] = {
    "over_bound": "Error ÷ tolerance",
    "absolute": "Absolute error",
    "relative": "Relative error",
    "values": "Both outputs",
}
# Neither colour occurs in a colour map, so flagged cells stand out.
FLAG_COLOURS = {NOT_FINITE: "#ff3da6", UNWRITTEN: "#a583ff"}


@dataclass(frozen=True)
class View:
    """Which two axes of an output the heatmap shows. Another axis is either sliced or reduced to its worst element."""

    shape: tuple[int, ...]
    row_axis: int | None
    column_axis: int
    slices: dict[int, int] = field(default_factory=dict)

    @staticmethod
    def default(shape: tuple[int, ...]) -> "View":
        """Show the last two axes that are longer than 1."""
        long = [axis for axis, length in enumerate(shape) if length > 1] or [len(shape) - 1]
        return View(shape, long[-2] if len(long) > 1 else None, long[-1])

    @property
    def height(self) -> int:
        return 1 if self.row_axis is None else self.shape[self.row_axis]

    @property
    def width(self) -> int:
        return self.shape[self.column_axis]

    @property
    def hidden_axes(self) -> list[int]:
        shown = (self.row_axis, self.column_axis)
        return [axis for axis, length in enumerate(self.shape) if axis not in shown and length > 1]

    def with_rows(self, axis: int) -> "View":
        """Show an axis on the rows. If it is on the columns now, the two axes swap."""
        if axis == self.column_axis:
            return self if self.row_axis is None else self._shown(axis, self.row_axis)
        return self._shown(axis, self.column_axis)

    def with_columns(self, axis: int) -> "View":
        return self._shown(self.column_axis if axis == self.row_axis else self.row_axis, axis)

    def with_slice(self, axis: int, index: int | None) -> "View":
        slices = {other: at for other, at in self.slices.items() if other != axis}
        return replace(self, slices=slices if index is None else {**slices, axis: index})

    def through(self, index: tuple[int, ...]) -> "View":
        return replace(self, slices={axis: index[axis] for axis in self.hidden_axes})

    def cell_of(self, index: tuple[int, ...]) -> tuple[int, int]:
        return 0 if self.row_axis is None else index[self.row_axis], index[self.column_axis]

    def query(
        self, token: str, output: int, quantity: Quantity, cells: Span, window: tuple[Span, Span] | None
    ) -> TileQuery:
        metric: Metric = "over_bound" if quantity == "values" else quantity
        rows, columns = window or (None, None)
        rows = None if self.row_axis is None else rows
        return TileQuery(token, output, self.row_axis, self.column_axis, metric, self.slices, rows, columns, *cells)

    def _shown(self, row_axis: int | None, column_axis: int) -> "View":
        slices = {axis: index for axis, index in self.slices.items() if axis not in (row_axis, column_axis)}
        return View(self.shape, row_axis, column_axis, slices)


def _cell(tile: Tile, row: int, column: int) -> tuple[int, int]:
    return (row - tile.row_start) // tile.row_step, (column - tile.column_start) // tile.column_step


def element_at(tile: Tile, view: View, row: int, column: int) -> tuple[int, ...] | None:
    """The index of the element that the cell at a place in the output stands for, if the tile covers it."""
    cell = _cell(tile, row, column)
    if not (0 <= cell[0] < tile.height and 0 <= cell[1] < tile.width and row < view.height and column < view.width):
        return None
    flat = int(tile.indices()[cell])
    return tuple(flat // math.prod(view.shape[axis + 1 :]) % length for axis, length in enumerate(view.shape))


def describe_cell(tile: Tile, view: View, quantity: Quantity, row: int, column: int) -> str | None:
    """The element behind the cell at a place in the output, or None if the tile does not cover it."""
    if (index := element_at(tile, view, row, column)) is None:
        return None
    cell = _cell(tile, row, column)
    name = QUANTITIES["over_bound" if quantity == "values" else quantity].lower()
    unwritten = tile.marks()[cell] == UNWRITTEN
    candidate = "unwritten" if unwritten else wording.number(tile.values("candidate")[cell], 6)
    return (
        f"{wording.index(index)}   reference {wording.number(tile.values('reference')[cell], 6)}"
        f"   candidate {candidate}   {name} {wording.number(tile.values('error')[cell])}"
    )
