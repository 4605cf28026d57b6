"""Groups a tensor's elements into rows and columns, so that a bound can follow the scale of each."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from workbench.worker.runtime.tensors import Box

# Fewer elements than this say too little about their scale.
LEAST_GROUP = 4
# A figure is kept for each group and arithmetic, so a large tensor has larger groups.
LARGE_TENSOR, LEAST_GROUP_OF_LARGE = 1 << 22, 32
WINDOW = 8


@dataclass(frozen=True)
class Groups:
    """Elements are in one group if they differ only along `axes`, and along `windowed` lie in one run of `window`."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    windowed: int | None = None
    window: int = 1

    def zeros(self, like: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """A tensor with one element for each group."""
        sizes = [1 if axis in self.axes else size for axis, size in enumerate(self.shape)]
        if self.windowed is not None:
            sizes[self.windowed] = math.ceil(sizes[self.windowed] / self.window)
        return like.new_zeros(sizes, dtype=dtype)

    def gather(self, figures: torch.Tensor, box: Box, values: torch.Tensor, reduction: str) -> None:
        """Take the `values` of one box into each group's "amax" or "sum"."""
        if self.axes:
            values = values.amax(self.axes, True) if reduction == "amax" else values.sum(self.axes, True)
        target, values = figures[self._among_groups(box)], values.to(figures.dtype)
        if self.windowed is not None:
            windows = self._windows(box, values.device).view([-1 if a == self.windowed else 1 for a in range(len(box))])
            target.scatter_reduce_(self.windowed, windows.expand_as(values), values, reduction)
        elif reduction == "amax":
            torch.maximum(target, values, out=target)
        else:
            target += values

    def spread(self, figures: torch.Tensor, box: Box) -> torch.Tensor:
        """Each element's group's figure, in a shape that broadcasts over the box."""
        part = figures[self._among_groups(box)]
        return part if self.windowed is None else part.index_select(self.windowed, self._windows(box, part.device))

    def _among_groups(self, box: Box) -> Box:
        return tuple(slice(None) if axis in (*self.axes, self.windowed) else part for axis, part in enumerate(box))

    def _windows(self, box: Box, device: torch.device) -> torch.Tensor:
        assert self.windowed is not None
        return torch.arange(box[self.windowed].start, box[self.windowed].stop, device=device) // self.window


def groupings(shape: Sequence[int]) -> list[Groups]:
    """Rows, which keep the leading indices, and columns, which keep the trailing ones.

    A tensor with one long axis has neither. Its neighbours along that axis stand in for a row.
    """
    shape, total = tuple(shape), math.prod(shape)
    least = LEAST_GROUP_OF_LARGE if total > LARGE_TENSOR else LEAST_GROUP
    everything = tuple(range(len(shape)))
    found = []
    for order in (everything[::-1], everything):
        spans = (tuple(sorted(order[:count])) for count in range(1, len(shape)))
        axes = next((span for span in spans if least <= math.prod(shape[axis] for axis in span) < total), None)
        if axes:
            found.append(Groups(shape, axes))
    if len(found) < 2 and shape and max(shape) >= 2 * (window := max(WINDOW, least)):
        longest = shape.index(max(shape))
        found.append(Groups(shape, tuple(axis for axis in everything if axis != longest), longest, window))
    return found
