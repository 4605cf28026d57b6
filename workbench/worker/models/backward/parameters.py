"""Finds each of the reference's parameters in the candidate, which may have renamed, transposed or joined them."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import torch

from workbench.worker.models.backward.plan import GradientPlan
from workbench.worker.models.weights import Matching, slots
from workbench.worker.runtime.tensors import identical

MOST_PERMUTED_AXES = 5
MOST_STARTS = 64  # places that are tried in one tensor, of those that hold a parameter's first value


@dataclass(frozen=True)
class ParameterPlace:
    """With its axes in `order`, `holder` has the values of `like` in one run from `start`."""

    holder: torch.Tensor
    like: torch.Tensor
    order: tuple[int, ...] | None = None
    start: int = 0

    def within(self, tensor: torch.Tensor) -> torch.Tensor:
        """The parameter's part of a tensor that is shaped like the holder, such as its gradient."""
        if self.order is None:
            return tensor.reshape(self.like.shape).to(self.like.dtype)
        run = tensor.permute(self.order).flatten()[self.start : self.start + self.like.numel()]
        return run.view(self.like.shape).to(self.like.dtype)

    def holds_it(self) -> bool:
        rounded = self.like.detach().to(self.holder.dtype).to(self.like.dtype)
        return identical(self.within(self.holder.detach()), rounded)


def own_places(model: torch.nn.Module, plan: GradientPlan) -> dict[str, ParameterPlace]:
    """For the model that the plan was made from, or a copy of it. By the gradient's name."""
    parameters = dict(model.named_parameters())
    return {gradient: ParameterPlace(parameters[name], parameters[name]) for name, gradient in plan.parameters.items()}


def places_in(
    candidate: torch.nn.Module, reference: torch.nn.Module, matching: Matching, plan: GradientPlan
) -> dict[str, ParameterPlace]:
    """A parameter whose values the candidate does not hold is left out."""
    paired = {id(ours.tensor): theirs.tensor for ours, theirs in matching.pairs}
    # Parameters first, since a candidate may keep a repacked copy beside the one that it trains.
    held = sorted((slot.tensor for slot in slots(candidate)), key=lambda tensor: not tensor.requires_grad)
    holders = [tensor for tensor in held if tensor.is_floating_point() and tensor.layout == torch.strided]
    found = {}
    for gradient, own in own_places(reference, plan).items():
        partner = paired.get(id(own.like))
        if partner is not None and (place := ParameterPlace(partner, own.like)).holds_it():
            found[gradient] = place
        elif searched := _search(own.like, holders):
            found[gradient] = searched
    return found


def _search(wanted: torch.Tensor, holders: Iterable[torch.Tensor]) -> ParameterPlace | None:
    values = wanted.detach().flatten()
    if not len(values) or (len(values) > 1 and (values == values[0]).all()):
        return None  # a constant could be anywhere
    for holder in holders:
        first = values[0].to(holder)
        if holder.device != wanted.device or holder.numel() < len(values) or not (holder == first).any():
            continue
        axes = range(holder.dim())
        for order in itertools.permutations(axes) if len(axes) <= MOST_PERMUTED_AXES else [tuple(axes)]:
            flat = holder.detach().permute(order).flatten()
            fits = flat[: len(flat) - len(values) + 1] == first
            fits &= flat[len(values) - 1 :] == values[-1].to(holder)
            for start in fits.nonzero()[:MOST_STARTS, 0].tolist():
                if (place := ParameterPlace(holder, wanted, order, start)).holds_it():
                    return place
    return None
