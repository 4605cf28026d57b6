"""Finds out whether a problem can be worked out a few rows at a time, each slice without the others."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from workbench.core.request import CheckSettings
from workbench.worker.check.low_memory.row_places import rows_ignore_their_place
from workbench.worker.check.trial import Trial
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.inputs import PLAIN, Distribution
from workbench.worker.models.outputs import Outputs, comparable_tensors, flatten, only_tensors, with_inputs
from workbench.worker.models.reference import Reference
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import ReferenceFailed, is_out_of_memory
from workbench.worker.runtime.offloaded import offloaded
from workbench.worker.runtime.tensors import bits, cloned, is_fp8, map_tensors, pieces, tensors_in

Rows = slice | list[int]

PROBED_ROWS = 4
_HALVES = slice(0, PROBED_ROWS // 2), slice(PROBED_ROWS // 2, PROBED_ROWS)
# Another batch size may choose another order of summation, and nothing else.
_SAME = {torch.float64: 1e-9, torch.float32: 1e-4}


@dataclass
class Slicing:
    """Every output, and each of `inputs`, has one row along its first axis for each of `count` independent items."""

    inputs: Collection[str]
    count: int
    # Learnt by running out of memory.
    rows_at_once: int | None = None
    guards_inputs: bool = True

    def of_inputs(self, inputs: list[Any], rows: Rows) -> list[Any]:
        sliced = {id(tensor) for name, tensor in tensors_in(inputs).items() if name in self.inputs}
        return list(map_tensors(lambda tensor: _take(tensor, rows) if id(tensor) in sliced else tensor, inputs))

    @staticmethod
    def of_outputs(outputs: Outputs, rows: Rows) -> Outputs:
        """Copies, so that a slice that is kept does not keep the whole."""
        return outputs | {name: cloned(_take(tensor, rows)) for name, tensor in only_tensors(outputs).items()}


def find_slicing(reference: Reference, seed: int, settings: CheckSettings) -> Slicing | None:
    """None unless it is shown that a few rows give what they give in the whole, whatever the other rows hold."""
    draw = partial(input_sets.draw, reference.problem, reference.device, seed)
    for slicing in _guesses(draw()):
        try:
            few = offloaded(slicing.of_inputs(draw(), _probed_rows(slicing)))
            if _rows_ignore_each_other(reference, slicing, few, seed):
                agrees = rows_agree_with_whole(reference, slicing, seed, settings)
                return slicing if agrees and rows_ignore_their_place(reference, slicing.inputs, seed) else None
        except ReferenceFailed:
            if devices.lasting_error():
                raise
        except Exception as error:
            if not is_out_of_memory(error):
                raise
    return None


def _probed_rows(slicing: Slicing) -> list[int]:
    """Out of order, so that a row's place among the few is not its place in the whole, even as odd or even."""
    return [1, 0, slicing.count - 1, slicing.count // 2]


def rows_agree_with_whole(
    reference: Reference, slicing: Slicing, seed: int, settings: CheckSettings, distribution: Distribution = PLAIN
) -> bool:
    """Whether a few rows of the reference's run at full size pass as the answer for those rows alone."""
    inputs, rows = input_sets.draw(reference.problem, reference.device, seed, distribution), _probed_rows(slicing)
    few = offloaded(slicing.of_inputs(inputs, rows))
    reference.reset()
    # There is no room for a copy of the inputs, and they are not needed again.
    whole = with_inputs(flatten(reference.forward(False).run(inputs)), inputs, reference.updated_inputs)
    del inputs
    if not _has_rows(whole, slicing.count):
        return False
    picked = [offloaded(slicing.of_outputs(whole, rows[half])) for half in _HALVES]
    del whole

    def agrees(half: slice, outputs: Outputs) -> bool:
        trial = Trial(reference, seed, distribution, settings, lambda seed: slicing.of_inputs(few, half))
        if not trial.is_fair:
            return True  # no slice of these inputs will be judged
        result = trial.judge_outputs(outputs, {}, trial.precision)
        # Slices that hold on the problem's own inputs are not given up for what a looser precision explains.
        return result.passed if distribution == PLAIN else result.meets is not None

    return all(map(agrees, _HALVES, picked))


def _guesses(inputs: list[Any]) -> list[Slicing]:
    """The largest input's first axis, shared with every input of that length, or else with none."""
    tensors = {name: t for name, t in tensors_in(inputs).items() if t.layout == torch.strided and t.dim()}
    largest = max(tensors, key=lambda name: tensors[name].nbytes, default=None)
    if largest is None or (count := len(tensors[largest])) <= PROBED_ROWS:
        return []
    alike = [name for name, tensor in tensors.items() if len(tensor) == count]
    return [Slicing(alike, count), *([Slicing([largest], count)] if len(alike) > 1 else [])]


def _rows_ignore_each_other(reference: Reference, slicing: Slicing, few: list[Any], seed: int) -> bool:
    """Whether each half gives the same alone as beside another half that is made very different."""
    if not _has_rows(reference.run(few, seed, "default"), PROBED_ROWS):
        return False
    if reference.is_random or reference.state.changed or not reference.updated_inputs <= set(slicing.inputs):
        return False

    def truth(inputs: list[Any]) -> dict[str, torch.Tensor]:
        return comparable_tensors(reference.run(inputs, seed, reference.truth_arithmetic))

    # Each half is the smaller one in turn, so that a maximum over all rows shows as well as a minimum.
    for kept, changed in itertools.product(_HALVES, repeat=2):
        mixed = offloaded(slicing.of_inputs(few, list(range(PROBED_ROWS))))
        for name, tensor in tensors_in(mixed).items():
            if name in slicing.inputs and tensor.is_floating_point() and not is_fp8(tensor.dtype):
                tensor.detach()[changed] /= 4  # still positive, or still a probability, if it was
        # In a small batch these rows are much of the problem, so one run's tensors never stay beside the other's.
        beside = offloaded({name: rows[kept] for name, rows in truth(mixed).items()})
        alone = truth(slicing.of_inputs(mixed, kept))
        if alone.keys() != beside.keys() or not all(_same(alone[name], beside[name]) for name in alone):
            return False
        del alone
    return True


def _same(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.shape != second.shape:
        return False
    if not first.is_floating_point() or not first.numel():
        return torch.equal(first, second)
    scale = max(float(first[box].nan_to_num(0, 0, 0).abs().max()) for box in pieces(first))
    atol = _SAME.get(first.dtype, 0) * scale
    return all(torch.allclose(first[box], second[box], rtol=0, atol=atol, equal_nan=True) for box in pieces(first))


def _has_rows(outputs: Outputs, count: int) -> bool:
    tensors = only_tensors(outputs).values()
    return bool(tensors) and all(t.layout == torch.strided and t.dim() and len(t) == count for t in tensors)


def _take(tensor: torch.Tensor, rows: Rows) -> torch.Tensor:
    """As integers, since torch cannot pick rows of every type, such as packed floats."""
    values = tensor.detach()
    taken = values[rows] if values.is_complex() or values.is_quantized else bits(values)[rows].view(values.dtype)
    return taken.requires_grad_(tensor.requires_grad)
