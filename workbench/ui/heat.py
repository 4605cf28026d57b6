"""What the heatmap shows of an output, and how a tile's numbers become colours. Nothing here knows of Qt."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from workbench.core.tiles import NOT_FINITE, UNWRITTEN, Metric, Tile, TileQuery
from workbench.ui import wording

Quantity = Literal["over_bound", "absolute", "relative", "values"]
Span = tuple[int, int]

QUANTITIES: dict[Quantity, str] = {
    "over_bound": "Error ÷ bound",
    "absolute": "Absolute error",
    "relative": "Relative error",
    "values": "Reference and candidate",
}
# Neither is on the colour map.
FLAG_COLOURS = {NOT_FINITE: "#ff3da6", UNWRITTEN: "#ff8c2e"}
_LOG_DECADES = 6


@dataclass(frozen=True)
class View:
    shape: tuple[int, ...]
    row_axis: int | None
    column_axis: int
    slices: dict[int, int] = field(default_factory=dict)

    @staticmethod
    def default(shape: tuple[int, ...]) -> "View":
        """The last two axes that have any length."""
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
        """An axis that is already shown the other way changes places."""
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


@dataclass(frozen=True)
class Scale:
    """The ends of the colour bar: exponents of ten, if `log`."""

    low: float
    high: float
    log: bool

    @staticmethod
    def fitting(tile: Tile, quantity: Quantity, log: bool) -> "Scale":
        values = tile.values("reference") if quantity == "values" else tile.values("error")[tile.marks() == 0]
        values = values[np.isfinite(values)]
        if quantity == "values" and values.size:
            # The candidate may widen the scale, but not so far that a wild value flattens both pictures.
            theirs, reach = tile.values("candidate"), float(np.ptp(values) or np.abs(values).max() or 1.0) / 2
            theirs = np.clip(
                theirs[np.isfinite(theirs) & (tile.marks() == 0)], values.min() - reach, values.max() + reach
            )
            values = np.concatenate((values, theirs))
        if log:
            sizes = np.abs(values[values != 0])
            high = math.log10(sizes.max()) if sizes.size else 0.0
            low = max(math.log10(sizes.min()), high - _LOG_DECADES) if sizes.size else high
            return Scale(min(low, high - 1), high, True)
        low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 0.0)
        if high == low:  # an even picture still shows how far it is from zero
            low, high = min(low, 0.0), max(high, 0.0)
        return Scale(low, high if high > low else 1.0, False)

    def paint(
        self, values: NDArray[np.float64], flags: NDArray[np.uint8] | None, colours: NDArray[np.uint8]
    ) -> NDArray[np.uint8]:
        """An RGB picture. `colours` is the colour map, from low to high."""
        with np.errstate(all="ignore"):
            shares = ((np.log10(np.abs(values)) if self.log else values) - self.low) / (self.high - self.low)
        steps = np.rint(np.clip(np.nan_to_num(shares), 0, 1) * (len(colours) - 1)).astype(np.intp)
        picture: NDArray[np.uint8] = colours[steps]
        picture[np.isnan(values)] = tuple(bytes.fromhex(FLAG_COLOURS[NOT_FINITE][1:]))
        if flags is not None:
            for flag, colour in FLAG_COLOURS.items():
                picture[flags == flag] = tuple(bytes.fromhex(colour[1:]))
        return picture


def describe_cell(tile: Tile, view: View, quantity: Quantity, row: int, column: int) -> str | None:
    """The element behind the cell at a place in the output, or None if the tile does not cover it."""
    cell = (row - tile.row_start) // tile.row_step, (column - tile.column_start) // tile.column_step
    if not (0 <= cell[0] < tile.height and 0 <= cell[1] < tile.width and row < view.height and column < view.width):
        return None
    index = tuple(int(i) for i in np.unravel_index(tile.indices()[cell], view.shape))
    name = QUANTITIES["over_bound" if quantity == "values" else quantity].lower()
    unwritten = tile.marks()[cell] == UNWRITTEN
    candidate = "unwritten" if unwritten else wording.number(tile.values("candidate")[cell], 6)
    return (
        f"{wording.index(index)}   reference {wording.number(tile.values('reference')[cell], 6)}"
        f"   candidate {candidate}   {name} {wording.number(tile.values('error')[cell])}"
    )
