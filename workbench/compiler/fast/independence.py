"""Reads from their PTX whether the parts of a device unit can stand in for the whole.

Each part is loaded as a module of its own, so parts can share neither a variable nor a function's address. Where only
the layout of memory could differ from the whole's, the parts are refused too, since the machine code holds it.
"""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

from workbench.compiler.fast import symbols

_CALLS = re.compile(r"\.(func|callprototype|calltargets|texref|surfref|samplerref)\b")
_SHARED = re.compile(r"\.shared \.align (\d+) \.\w+ ([\w$]+)(\[\])?")


class Needs(NamedTuple):
    """What the kernels of one part use beyond their arguments."""

    module_state: bool  # a variable or a string in global or constant memory, or a function that was not inlined
    shared_variables: list[str]
    dynamic_alignments: list[int]  # of its `extern __shared__` arrays
    ties: tuple[tuple[str, ...], ...] = ()  # the kernels that use one `__shared__` variable, for each that has several


def _has_module_state(ptx: str) -> bool:
    # Headers leave variables that no kernel uses. Such a name stands once, in its definition.
    variables = (one.mangled for one in symbols.on_device(ptx) if not one.is_kernel)
    return bool(_CALLS.search(ptx)) or any(ptx.count(name) > 1 for name in variables)


def _ties(ptx: str) -> set[tuple[str, ...]]:
    """A variable that only one kernel uses is declared inside it."""
    opening, *entries = ptx.split(".entry ")
    if not (variables := [name for _, name, is_dynamic in _SHARED.findall(opening) if not is_dynamic]):
        return set()
    words = {symbols.full_name(re.split(r"[(\s]", one)[0]): set(re.findall(r"[\w$]+", one)) for one in entries}
    users = (tuple(sorted(kernel for kernel, own in words.items() if name in own)) for name in variables)
    return {kernels for kernels in users if len(kernels) > 1}


def needs_of(listings: Sequence[str]) -> Needs:
    """From a part's PTX for each architecture."""
    shared = [found for ptx in listings for found in _SHARED.findall(ptx)]
    return Needs(
        any(map(_has_module_state, listings)),
        sorted({symbols.readable(name) for _, name, is_dynamic in shared if not is_dynamic}),
        sorted({int(alignment) for alignment, _, is_dynamic in shared if is_dynamic}),
        tuple(sorted({tie for ptx in listings for tie in _ties(ptx)})),
    )


def are_independent(parts: Sequence[Needs], kernels: Sequence[Sequence[str]]) -> bool:
    """`kernels` are the linker names of each part's kernels."""
    names = collections.Counter(name for part in parts for name in part.shared_variables)
    names.update(name for own in kernels for name in set(map(symbols.readable, own)))
    alignments = {alignment for part in parts for alignment in part.dynamic_alignments}
    return not any(part.module_state for part in parts) and max(names.values(), default=1) == 1 and len(alignments) <= 1
