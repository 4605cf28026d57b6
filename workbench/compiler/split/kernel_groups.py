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


def deal(functions: DeviceFunctions, instances: Mapping[str, Sequence[str]], most: int) -> list[Part]:
    """At most `most` parts, or none if the unit must stay whole. `instances` lists those of each kernel's name.

    Only names and counts decide, so an edit inside one kernel leaves the other kernels' parts as they were.
    """
    parts = _deal(functions, {name: instances.get(name, ()) for name in functions.kernels}, most)
    return parts if len(parts) > 1 and _can_be_dealt(functions, instances) else []


def deal_used_first(
    functions: DeviceFunctions, instances: Mapping[str, Sequence[str]], used: Collection[str], most: int
) -> tuple[list[Part], list[Part]]:
    """The parts with what is `used`, which are instances and the names of plain kernels, and those with the rest."""
    first: dict[str, Sequence[str]] = {}
    later: dict[str, Sequence[str]] = {}
    for name, declarations in functions.kernels.items() if _can_be_dealt(functions, instances) else ():
        own = instances.get(name, ())
        if not _is_divisible(declarations):
            (first if any(one in used for one in (name, *own)) else later)[name] = own
            continue
        if wanted := [one for one in own if one in used]:
            first[name] = wanted
        if others := [one for one in own if one not in used]:
            later[name] = others
        if not own:
            first[name] = ()
    parts = _deal(functions, first, most)
    return parts, _deal(functions, later, max(most - len(parts), most // 2))


def _can_be_dealt(functions: DeviceFunctions, instances: Mapping[str, Sequence[str]]) -> bool:
    return not functions.kernels_are_named and instances.keys() <= functions.kernels.keys()


def _deal(functions: DeviceFunctions, instances: Mapping[str, Sequence[str]], most: int) -> list[Part]:
    """Only the kernels that `instances` names."""
    kernels = functions.kernels
    counts = {name: len(own) if _is_divisible(kernels[name]) else 1 for name, own in instances.items()}
    shares = {name: 1 for name, count in counts.items() if count}
    while shares and sum(shares.values()) < min(most, sum(counts.values())):
        shares[max(shares, key=lambda name: counts[name] / shares[name])] += 1
    pieces = [(name, instances[name][at::share]) for name, share in shares.items() for at in range(share)]
    parts = []
    for first in range(min(most, len(pieces))):
        own = dict(pieces[first::most])
        # Templates without instances cost nothing. The first part holds them, so that their errors are found.
        others = (name for name in kernels if name not in own and (first or counts.get(name) != 0))
        removals = [Edit(one.start, one.end) for name in others for one in kernels[name]]
        parts.append(Part(removals, [instance for some in own.values() for instance in some], list(own)))
    return parts
