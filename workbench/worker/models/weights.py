"""Giving the candidate the reference's weights, whatever it calls them."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from workbench.worker.runtime.tensors import are_identical, cloned, comparable, copy_into, identical, is_fp8

PERTURBATION = 0.5
_STATISTICS = ("running_mean", "running_var")


@dataclass(eq=False)
class Slot:
    """A place in a model that holds a tensor."""

    name: str
    module: nn.Module
    attribute: str
    kind: Literal["parameter", "buffer", "attribute"]

    @property
    def tensor(self) -> torch.Tensor:
        tensor: torch.Tensor = getattr(self.module, self.attribute)
        return tensor

    def constant(self) -> float | None:
        """The value that all its elements have, if there is one."""
        if not self.tensor.is_floating_point() or self.tensor.layout != torch.strided or not self.tensor.numel():
            return None
        low, high = (float(end) for end in comparable(self.tensor).aminmax())
        # A single element may well be a random draw.
        return low if low == high and (self.tensor.numel() > 1 or low in (0, 1)) else None

    def starts_constant(self) -> bool:
        """Whether it is learnt but starts out constant, like a norm's ones, so that ignoring it would not show."""
        is_learnt = self.kind == "parameter" or self.attribute in _STATISTICS
        return is_learnt and not is_fp8(self.tensor.dtype) and self.constant() is not None


def slots(model: nn.Module) -> list[Slot]:
    found: dict[int, Slot] = {}
    for prefix, module in model.named_modules():
        holders = (("parameter", module._parameters), ("buffer", module._buffers), ("attribute", vars(module)))
        for kind, holder in holders:
            for attribute, value in holder.items():
                if isinstance(value, torch.Tensor) and not nn.parameter.is_lazy(value):
                    name = f"{prefix}.{attribute}".lstrip(".")
                    found.setdefault(id(value), Slot(name, module, attribute, kind))  # type: ignore[arg-type]
    return list(found.values())


class Matching:
    """Which of the candidate's tensors stands for each of the reference's. Both models must be freshly built."""

    def __init__(self, reference: nn.Module, candidate: nn.Module) -> None:
        self.unmatched = slots(reference)
        self._free = slots(candidate)
        self.pairs: list[tuple[Slot, Slot]] = []
        self._pair_by(lambda slot: (slot.name, slot.tensor.numel()))
        # Renamed layers keep their order among the tensors that look the same.
        self._pair_by(lambda slot: (slot.kind, slot.attribute, slot.tensor.shape, slot.constant()))
        self._pair_by(lambda slot: (slot.kind, slot.tensor.squeeze().shape, slot.constant()))

    def _pair_by(self, key: Callable[[Slot], Hashable]) -> None:
        waiting: dict[Hashable, list[Slot]] = {}
        for slot in self._free:
            waiting.setdefault(key(slot), []).append(slot)
        for ours in list(self.unmatched):
            if alike := waiting.get(key(ours)):
                theirs = alike.pop(0)
                self.pairs.append((ours, theirs))
                self.unmatched.remove(ours)
                self._free.remove(theirs)

    def differs(self) -> bool:
        return any(not identical(_like(ours, theirs), theirs.tensor) for ours, theirs in self.pairs)

    def copy(self, only: Iterable[Slot] | None = None) -> None:
        chosen = None if only is None else set(only)
        for ours, theirs in self.pairs:
            if chosen is None or ours in chosen:
                copy_into(theirs.tensor.detach(), _like(ours, theirs))

    def missing(self) -> list[str]:
        return [slot.name for slot in self.unmatched if slot.kind == "parameter"]

    def perturb(self, seed: int) -> list[Slot]:
        """Move the reference's parameters that start out constant: ones and zeros hide a kernel that ignores them."""
        chosen = [ours for ours, _ in self.pairs if ours.starts_constant()]
        # Another constant that the candidate does not hold as a tensor is taken for a setting.
        chosen += [slot for slot in self.unmatched if slot.starts_constant() and slot.constant() in (0, 1)]
        generator = torch.Generator().manual_seed(seed)
        for slot in chosen:
            offsets = torch.empty(slot.tensor.shape).uniform_(-PERTURBATION, PERTURBATION, generator=generator)
            slot.tensor.detach().add_(offsets.to(slot.tensor), alpha=slot.constant() or 1.0)
        return chosen

    def stale(self, changed: set[str]) -> list[str]:
        """The state on which the two models disagree, once each has run on the same inputs."""
        tracked = [
            (ours, theirs)
            for ours, theirs in self.pairs
            if ours.name in changed and all(isinstance(slot.tensor, torch.Tensor) for slot in (ours, theirs))
            if ours.tensor.is_floating_point() and ours.tensor.numel() == theirs.tensor.numel()
        ]
        return [
            ours.name
            for ours, theirs in tracked
            if not torch.allclose(
                comparable(theirs.tensor), comparable(_like(ours, theirs)), 1e-2, 1e-3, equal_nan=True
            )
        ]


def _like(ours: Slot, theirs: Slot) -> torch.Tensor:
    return ours.tensor.detach().reshape(theirs.tensor.shape).to(theirs.tensor)


@dataclass(frozen=True, eq=False)
class _Saved:
    slot: Slot
    tensor: torch.Tensor
    memory: torch.Tensor  # a view, which stays behind when the tensor is resized or its `data` is assigned
    values: torch.Tensor

    def has_moved(self) -> bool:
        is_plain = type(self.tensor) in (torch.Tensor, nn.Parameter) and self.tensor.layout == torch.strided
        return is_plain and _place(self.tensor) != _place(self.memory)


def _place(tensor: torch.Tensor) -> Hashable:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


class State:
    """What a forward pass may change, such as BatchNorm's statistics, kept so that every run starts alike."""

    def __init__(self, model: nn.Module, places: Iterable[Slot]) -> None:
        self._saved = [
            _Saved(slot, slot.tensor, slot.tensor.detach(), cloned(slot.tensor))
            for slot in places
            if slot.kind != "parameter"
        ]
        # A step counter, or a hidden state that starts as None.
        self._plain = [
            (f"{prefix}.{attribute}".lstrip("."), module, attribute, value)
            for prefix, module in model.named_modules()
            for attribute, value in (vars(module) | module._buffers).items()
            if value is None or isinstance(value, int | float)
        ]
        self.changed: set[str] = set()

    def note_changes(self) -> None:
        self.changed |= {name for name, module, key, value in self._plain if getattr(module, key, value) is not value}
        self.changed |= {
            saved.slot.name
            for saved, is_same in zip(self._saved, self._have_their_values(), strict=True)
            if saved.slot.tensor is not saved.tensor or not is_same or saved.has_moved()
        }

    def restore(self, names: set[str]) -> None:
        """Puts back every tensor's values, and of the other attributes those that are named.

        A named tensor also gets its own memory back. Another keeps the type and layout that a candidate packed it in.
        """
        for name, module, attribute, value in self._plain:
            if name in names:
                setattr(module, attribute, value)
        for saved in self._saved:
            if saved.slot.tensor is not saved.tensor:
                setattr(saved.slot.module, saved.slot.attribute, saved.tensor)
            # Before any copy, which would land in whatever the tensor has come to share memory with.
            if (saved.slot.name in names or saved.tensor.shape != saved.values.shape) and saved.has_moved():
                saved.tensor.data = saved.memory
        for saved, is_same in zip(self._saved, self._have_their_values(), strict=True):
            if not is_same:
                copy_into(saved.tensor.detach(), saved.values)

    def _have_their_values(self) -> Iterator[bool]:
        return are_identical([(saved.tensor, saved.values) for saved in self._saved])
