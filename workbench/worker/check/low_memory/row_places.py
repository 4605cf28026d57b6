"""Finds out whether a reference singles out any row by its number, which would be another in a slice."""

from collections.abc import Collection
from typing import Any

import torch

from workbench.worker.models import inputs as input_sets
from workbench.worker.models.outputs import comparable_tensors, flatten, with_inputs
from workbench.worker.models.reference import Reference
from workbench.worker.runtime.tensors import CHUNK_ELEMENTS, bits, map_tensors, pieces, tensors_in

# Of the largest row's sum of magnitudes. Another place in memory may choose another order of summation.
_LEAST_TOLERANCE = 1e-4
_MOST_SUMS = 1 << 20  # more rows than this share them


def rows_ignore_their_place(reference: Reference, sliced_inputs: Collection[str], seed: int) -> bool:
    """Whether moving every row of the inputs up by one, at full size, does just that to the outputs."""

    def draw() -> list[Any]:
        return input_sets.draw(reference.problem, reference.device, seed)

    before = _row_sums(reference, draw(), moved_by=0)
    after = _row_sums(reference, _rotated(draw(), sliced_inputs), moved_by=1)
    for (sums, epsilon), (moved, _) in zip(before, after, strict=True):
        if (sums - moved).abs().max() > max(_LEAST_TOLERANCE, epsilon) * sums.max():
            return False
    return True


def _row_sums(reference: Reference, inputs: list[Any], moved_by: int) -> list[tuple[torch.Tensor, float]]:
    """For each output, three sums of each row, and the epsilon of its type.

    They are of its values, of their magnitudes, and of the values weighted by their place, which shows their order.
    """
    reference.reset()
    outputs = with_inputs(flatten(reference.forward(False).run(inputs)), inputs, reference.updated_inputs)
    found = []
    for values in comparable_tensors(outputs).values():
        sums = values.new_zeros((3, min(len(values), _MOST_SUMS)), dtype=torch.float64)
        for box in pieces(values):
            places = torch.arange(box[0].start, box[0].stop, device=values.device)
            places.add_(moved_by).remainder_(len(values)).remainder_(_MOST_SUMS)
            rows = values[box].to(torch.float64, copy=True).nan_to_num_(0, 0, 0).reshape(len(places), -1)
            sums[0].index_add_(0, places, rows.sum(1))
            sums[1].index_add_(0, places, torch.linalg.vector_norm(rows, 1, dim=1))
            rows *= torch.linspace(-1, 1, rows.shape[1], dtype=rows.dtype, device=rows.device)
            sums[2].index_add_(0, places, rows.sum(1))
        found.append((sums, torch.finfo(values.dtype).eps if values.is_floating_point() else 0.0))
    return found


def _rotated(inputs: list[Any], names: Collection[str]) -> list[Any]:
    chosen = {id(tensor): tensor for name, tensor in tensors_in(inputs).items() if name in names}
    rotated = {key: _rotate(tensor.detach().contiguous()) for key, tensor in chosen.items()}
    return list(map_tensors(lambda tensor: rotated.get(id(tensor), tensor), inputs))


def _rotate(tensor: torch.Tensor) -> torch.Tensor:
    """In place and a few rows at a time, since there may be no room for a second tensor."""
    rows = bits(tensor)
    first, step = rows[0].clone(), max(1, CHUNK_ELEMENTS[rows.device.type] // max(1, rows[0].numel()))
    for start in range(0, len(rows) - 1, step):
        below = rows[start + 1 : start + 1 + step].clone()
        rows[start : start + len(below)] = below
    rows[-1] = first
    return tensor
