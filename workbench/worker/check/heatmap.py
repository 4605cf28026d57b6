"""Reduces an output's errors to a grid in which each cell shows its worst element."""

import math

import torch
from torch.nn.functional import pad

from workbench.core.tiles import NOT_FINITE, UNWRITTEN, Metric, Tile, TileQuery
from workbench.worker.check.comparison import Comparison
from workbench.worker.runtime.tensors import Box, boxes, row_major_strides, unravel

MAX_CELLS = 4096  # along a side
_NOTHING = -1.0  # below every error


def tile(comparison: Comparison, query: TileQuery) -> Tile:
    values = comparison.candidate
    shape, device = tuple(values.shape), values.device
    region = _region(shape, query)
    rows = region[query.row_axis] if query.row_axis is not None else range(1)
    columns = region[query.column_axis]
    row_step = math.ceil(len(rows) / min(max(1, query.max_rows), MAX_CELLS))
    column_step = math.ceil(len(columns) / min(max(1, query.max_columns), MAX_CELLS))
    height, width = math.ceil(len(rows) / row_step), math.ceil(len(columns) / column_step)

    worst = torch.full((height, width), _NOTHING, dtype=torch.float64, device=device)
    where = torch.zeros((height, width), dtype=torch.int64, device=device)
    for part in boxes([len(span) for span in region], device):
        box = tuple(
            slice(span.start + cut.start, span.start + cut.stop) for span, cut in zip(region, part, strict=True)
        )
        errors, flat = _plane(_metric(comparison, query.metric, box), box, shape, query)
        errors, flat, left = _pool(errors, flat, part[query.column_axis].start, column_step)
        first_row = part[query.row_axis].start if query.row_axis is not None else 0
        errors, flat, top = _pool(errors.T, flat.T, first_row, row_step)
        cells = slice(top, top + errors.shape[1]), slice(left, left + errors.shape[0])
        where[cells] = torch.where(worst[cells] < errors.T, flat.T, where[cells])
        worst[cells] = torch.maximum(errors.T, worst[cells])

    index = unravel(where, shape)
    shown = values[index]
    wrong = worst > 0
    flags = torch.where(
        comparison.is_unwritten(index), UNWRITTEN, torch.where(wrong & ~shown.isfinite(), NOT_FINITE, 0)
    )
    truth = comparison.truth.values
    planes = worst, truth[index].double(), shown.double(), where, flags.to(torch.uint8)
    error, reference, candidate, indices, marks = (plane.cpu().numpy().tobytes() for plane in planes)
    grid = height, width, rows.start, row_step, columns.start, column_step
    return Tile(*grid, error, reference, candidate, indices, marks)


def _region(shape: tuple[int, ...], query: TileQuery) -> list[range]:
    axes = [axis for axis in (query.row_axis, query.column_axis) if axis is not None]
    if len(set(axes)) < len(axes) or not all(0 <= axis < len(shape) for axis in axes):
        raise ValueError(f"An output of shape {list(shape)} has no pair of axes {axes}.")
    limits: dict[int | None, tuple[int, int] | None] = {axis: (at, at + 1) for axis, at in query.slices.items()}
    limits |= {query.row_axis: query.rows, query.column_axis: query.columns}
    region = []
    for axis, size in enumerate(shape):
        start, stop = limits.get(axis) or (0, size)
        region.append(range(max(0, start), min(size, stop)))
        if not region[-1]:
            raise ValueError(f"Axis {axis} has {size} elements, and none from {start} to {stop}.")
    return region


def _metric(comparison: Comparison, metric: Metric, box: Box) -> torch.Tensor:
    if metric == "over_bound":
        return comparison.scores(box)
    errors = comparison.errors(box)
    if metric == "absolute":
        return errors
    # Against a truth smaller than its bound, any rounding would look enormous.
    return errors.div_(torch.maximum(comparison.magnitudes(box), comparison.limits(box)))


def _plane(errors: torch.Tensor, box: Box, shape: tuple[int, ...], query: TileQuery) -> tuple[torch.Tensor, ...]:
    """Reduce the axes that are not shown. Returns the worst errors and their flat indices, as rows × columns."""
    shown = [axis for axis in (query.row_axis, query.column_axis) if axis is not None]
    hidden = [axis for axis in range(len(shape)) if axis not in shown]
    sizes = errors.shape
    errors, which = errors.permute(*hidden, *shown).reshape(-1, *(sizes[axis] for axis in shown)).max(0)
    at = dict(zip(hidden, unravel(which, [sizes[axis] for axis in hidden]), strict=True))
    grids = torch.meshgrid(*(torch.arange(sizes[axis], device=errors.device) for axis in shown), indexing="ij")
    at.update(zip(shown, grids, strict=True))
    flat = sum((at[axis] + box[axis].start) * stride for axis, stride in enumerate(row_major_strides(shape)))
    return torch.atleast_2d(errors), torch.atleast_2d(flat)


def _pool(errors: torch.Tensor, flat: torch.Tensor, start: int, step: int) -> tuple[torch.Tensor, torch.Tensor, int]:
    """Keep the worst of each cell along the last axis, which begins at element `start`. Also returns the first cell."""
    length = errors.shape[1]
    before = start % step
    if before + length <= step:
        worst, which = errors.max(1, keepdim=True)
        return worst, flat.gather(1, which), start // step
    padded = pad(errors, (before, -(before + length) % step), value=_NOTHING)
    worst, which = padded.unflatten(1, (-1, step)).max(2)
    which += torch.arange(worst.shape[1], device=errors.device) * step - before
    return worst, flat.gather(1, which), start // step
