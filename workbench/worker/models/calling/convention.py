"""How a problem calls its models, learnt from one draw of its inputs."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

from workbench.worker.models.calling.buffers import MARKS, Buffer, MarkedAllocations, marked
from workbench.worker.models.calling.parameters import Parameters

Arguments = tuple[list[Any], dict[str, Any]]


@dataclass(frozen=True)
class Convention:
    """The meaning of the flat list of inputs: the positional arguments, and then the keywords' values."""

    count: int  # of the positional ones
    keywords: tuple[str, ...]
    reference: Parameters
    buffer_leaves: frozenset[int] = frozenset()  # the output buffers, counted among all the values nested in the list
    buffer_inputs: frozenset[int] = frozenset()  # those of them that are inputs by themselves, by position

    @property
    def names(self) -> list[str | None]:
        """The reference's name for each input, where it has one."""
        named = self.reference.positional[: self.count]
        return [*named, *[None] * (self.count - len(named)), *self.keywords]

    def call_of(self, name: str) -> str:
        """Such as "norm(x, weight, eps=…)"."""
        positional = [each or "…" for each in self.names[: self.count]]
        return f"{name}({', '.join([*positional, *(f'{each}=…' for each in self.keywords)])})"

    def flat(self, arguments: Arguments) -> list[Any]:
        """The inputs as the check sees them, with a `Buffer` for each output buffer."""
        inputs = [*arguments[0], *arguments[1].values()]
        if not self.buffer_leaves:
            return inputs
        leaves, structure = pytree.tree_flatten(inputs)
        leaves = [Buffer.like(leaf) if at in self.buffer_leaves else leaf for at, leaf in enumerate(leaves)]
        return list(pytree.tree_unflatten(leaves, structure))

    def fits(self, parameters: Parameters, without: Collection[int] = ()) -> bool:
        """Whether the inputs, less some, are a complete call."""
        count = sum(at not in without for at in range(self.count))
        keywords = [name for at, name in enumerate(self.keywords, self.count) if at not in without]
        return parameters.accept(count, keywords)


class _Leaf(NamedTuple):
    position: int  # of the input that holds it
    is_whole_input: bool
    value: Any


def learn(
    draw: Callable[[], Arguments],
    reference: Parameters,
    scratch: Callable[[Convention], Collection[int]],
    run_reference: Callable[[Arguments], object],
) -> Convention:
    """An output buffer is a tensor that `get_inputs` leaves unfilled, and that the reference fills or does not take.

    `scratch` gives the positions of the inputs that the problem declares to be no outputs.
    """
    with MarkedAllocations(MARKS[0]) as allocations:
        arguments = draw()
    convention = Convention(len(arguments[0]), tuple(arguments[1]), reference)
    inputs = convention.flat(arguments)
    leaves = [_Leaf(at, leaf is value, leaf) for at, value in enumerate(inputs) for leaf in pytree.tree_leaves(value)]
    unfilled = {at for at, leaf in enumerate(leaves) if allocations.is_unfilled(leaf.value)}
    unfilled -= {at for at in unfilled if leaves[at].position in scratch(convention)}
    if not unfilled:
        return convention
    if convention.fits(reference) and not any(leaves[at].value.is_meta for at in unfilled):
        unfilled -= _left_unwritten(unfilled, convention, arguments, draw, run_reference)
    positions = frozenset(leaves[at].position for at in unfilled if leaves[at].is_whole_input)
    return replace(convention, buffer_leaves=frozenset(unfilled), buffer_inputs=positions)


def _left_unwritten(
    unfilled: set[int],
    convention: Convention,
    arguments: Arguments,
    draw: Callable[[], Arguments],
    run_reference: Callable[[Arguments], object],
) -> set[int]:
    """The tensors of which the reference does not write every element. They stay inputs."""

    def still_marked(arguments: Arguments, mark: int) -> dict[int, torch.Tensor]:
        run_reference(arguments)
        leaves = pytree.tree_leaves(convention.flat(arguments))
        return {at: marked(leaves[at], mark) for at in unfilled}

    first = still_marked(arguments, MARKS[0])
    if not any(marks.any() for marks in first.values()):
        return set()
    with MarkedAllocations(MARKS[1]):  # the reference may have written the first mark's value
        arguments = draw()
    second = still_marked(arguments, MARKS[1])
    return {at for at in unfilled if first[at].shape != second[at].shape or (first[at] & second[at]).any()}
