"""Deals a file's kernels, and the instances of its kernel templates, out to parts that can be compiled side by side."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from workbench.compiler.split.flatten import Edit
from workbench.compiler.split.visibility import specialised
from workbench.source.cxx.declarations import Declaration

# Below these, starting more compilers costs about what it saves.
_FEWEST_INSTANCES = 4
_FEWEST_KERNELS = 3
_FEWEST_TOKENS = 5000

Instances = Mapping[str, Sequence[str]]  # the code that makes each instance, by the name of its template
Ties = Sequence[Collection[str]]  # each holds instances and names of plain kernels, which must be in one part
_Piece = list[tuple[str, str]]  # what cannot be divided: a kernel's name, with each instance or with that name again


class DeviceFunctions(NamedTuple):
    """The functions of a device unit."""

    kernels: Mapping[str, Sequence[Declaration]]  # all declarations of each name
    helper_tokens: int  # in the bodies of its device functions
    kernels_are_named: bool  # by any device code but their own declarations


class Part(NamedTuple):
    """A device unit with only some of its kernels."""

    removals: list[Edit]  # of the other kernels
    instances: list[str]
    kernels: list[str]  # the names of those that it holds


def _is_divisible(declarations: Sequence[Declaration]) -> bool:
    """Whether these make no kernel until an instance is asked for, so that several parts can hold them."""
    return all("template" in one.head and not specialised(one) for one in declarations)


def _copies(name: str, declarations: Sequence[Declaration], instances: Mapping[str, Collection[str]]) -> int:
    plain = sum(bool(one.body) and "template" not in one.head for one in declarations)
    return plain + len(instances.get(name, ()))


def is_large(functions: DeviceFunctions, instances: Mapping[str, Collection[str]]) -> bool:
    """Whether it has many instances, whose short text may unroll to any length, or several long kernels."""
    kernels = tokens = 0
    for name, declarations in functions.kernels.items():
        copies = _copies(name, declarations, instances)
        kernels += copies
        tokens += copies * (functions.helper_tokens + max(len(one.body) for one in declarations))  # all may be inlined
    has_many_instances = sum(map(len, instances.values())) >= _FEWEST_INSTANCES
    return has_many_instances or (kernels >= _FEWEST_KERNELS and tokens >= _FEWEST_TOKENS)


def deal(functions: DeviceFunctions, instances: Instances, most: int, ties: Ties = ()) -> list[Part]:
    """At most `most` parts, or none if the unit must stay whole.

    Only names and counts decide, so an edit inside one kernel leaves the other kernels' parts as they were.
    """
    if not _can_be_dealt(functions, instances):
        return []
    parts = _deal(functions, instances, _pieces(functions, instances, ties), most, holds_uninstantiated=True)
    return parts if len(parts) > 1 else []


def deal_used_first(
    functions: DeviceFunctions, instances: Instances, used: Collection[str], most: int, ties: Ties = ()
) -> tuple[list[Part], list[Part]]:
    """The parts with what is `used`, which are instances and the names of plain kernels, and those with the rest."""
    pieces = _pieces(functions, instances, ties) if _can_be_dealt(functions, instances) else []
    wanted = [piece for piece in pieces if any(item in used for _, item in piece)]
    first = _deal(functions, instances, wanted, most, holds_uninstantiated=True)
    others = [piece for piece in pieces if piece not in wanted]
    return first, _deal(functions, instances, others, max(most - len(first), most // 2), holds_uninstantiated=False)


def _can_be_dealt(functions: DeviceFunctions, instances: Instances) -> bool:
    return not functions.kernels_are_named and instances.keys() <= functions.kernels.keys()


def _pieces(functions: DeviceFunctions, instances: Instances, ties: Ties) -> list[_Piece]:
    pieces: list[_Piece] = []
    for name, declarations in functions.kernels.items():
        own = [(name, instance) for instance in instances.get(name, ())]
        pieces += [[one] for one in own] if _is_divisible(declarations) else [[(name, name), *own]]
    for tie in ties:
        if tied := [piece for piece in pieces if any(item in tie for _, item in piece)]:
            pieces = [piece for piece in pieces if piece not in tied] + [[one for piece in tied for one in piece]]
    return pieces


def _deal(
    functions: DeviceFunctions, instances: Instances, pieces: Sequence[_Piece], most: int, holds_uninstantiated: bool
) -> list[Part]:
    """Templates without instances cost nothing. The first part holds them, so that their errors are found."""
    alike: dict[object, list[_Piece]] = {}  # the single instances of each template, and each other piece by itself
    for number, piece in enumerate(pieces):
        alike.setdefault(piece[0][0] if len(piece) == 1 else number, []).append(piece)
    shares = dict.fromkeys(alike, 1)
    while sum(shares.values()) < min(most, len(pieces)):
        shares[max(shares, key=lambda kind: len(alike[kind]) / shares[kind])] += 1
    hands = [alike[kind][at::share] for kind, share in shares.items() for at in range(share)]
    kernels = functions.kernels
    uninstantiated = {name for name, own in kernels.items() if _is_divisible(own) and not instances.get(name)}
    parts = []
    for number in range(min(most, len(hands))):
        own = [one for hand in hands[number::most] for piece in hand for one in piece]
        names = {name for name, _ in own}
        kept = names | uninstantiated if holds_uninstantiated and number == 0 else names
        removals = [Edit(one.start, one.end) for name in kernels if name not in kept for one in kernels[name]]
        parts.append(Part(removals, [item for name, item in own if item != name], sorted(names)))
    return parts
