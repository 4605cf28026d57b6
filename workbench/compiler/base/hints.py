"""Sets of strings that grow in the cache: what earlier builds and runs have shown, which only ever saves time."""

import itertools
from collections.abc import Collection

import msgspec

from workbench.compiler.base import cache


def _read(lease: cache.Lease, key: str) -> tuple[set[str], str]:
    """The set, and the name for more of it. An entry of the cache never changes, so each addition is a new one."""
    known: set[str] = set()
    names = (cache.key(key, number) for number in itertools.count())
    while entry := lease.find(name := next(names)):
        known.update(msgspec.json.decode((entry / "hints").read_bytes(), type=list[str]))
    return known, name


def recall(lease: cache.Lease, key: str) -> set[str]:
    return _read(lease, key)[0]


def add(lease: cache.Lease, key: str, hints: Collection[str]) -> None:
    known, name = _read(lease, key)
    if new := sorted(set(hints) - known):
        lease.store(name, {"hints": msgspec.json.encode(new)})
