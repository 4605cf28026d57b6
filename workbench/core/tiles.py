"""Heatmap tiles: the tensors stay in the worker, and the window asks for what fits its pixels."""

from typing import TYPE_CHECKING, Any, Literal

from workbench.core.record import Record

if TYPE_CHECKING:
    from numpy.typing import NDArray

Metric = Literal["absolute", "relative", "over_bound"]

NOT_FINITE = 1
UNWRITTEN = 2


class TileQuery(Record):
    token: str  # `CheckReport.token`
    output: int  # index in `CheckReport.outputs`
    row_axis: int | None  # None gives one row, for an output with a single axis
    column_axis: int
    metric: Metric = "absolute"
    # Axis to index. Any other axis that is not shown is reduced to its worst element.
    slices: dict[int, int] = {}  # noqa: RUF012 - msgspec copies it
    rows: tuple[int, int] | None = None  # half-open; None is the whole axis
    columns: tuple[int, int] | None = None
    max_rows: int = 512
    max_columns: int = 512


class Tile(Record):
    """A grid of cells, each of which stands for its worst element.

    Cell (r, c) covers `row_step` rows from `row_start + r * row_step`, and columns likewise.
    The last row and column of cells may cover fewer.
    """

    height: int
    width: int
    row_start: int
    row_step: int
    column_start: int
    column_step: int
    error: bytes  # float64: the metric
    reference: bytes  # float64
    candidate: bytes  # float64
    index: bytes  # int64: the element's flat index in the output
    flags: bytes  # uint8: 0, NOT_FINITE or UNWRITTEN

    def values(self, plane: Literal["error", "reference", "candidate"]) -> "NDArray[Any]":
        return self._grid(getattr(self, plane), "float64")

    def indices(self) -> "NDArray[Any]":
        return self._grid(self.index, "int64")

    def marks(self) -> "NDArray[Any]":
        return self._grid(self.flags, "uint8")

    def _grid(self, data: bytes, dtype: str) -> "NDArray[Any]":
        import numpy  # here, because it would add a fifth of a second to every start

        return numpy.frombuffer(data, dtype).reshape(self.height, self.width)
