"""Names for the open tabs, of which no two are the same."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

_LONGEST_NAME = 40  # characters


class Named(NamedTuple):
    name: str
    folder: PurePath | None  # None for a copy that no file holds
    problem: str | None


def shortened(name: str) -> str:
    """A long file name without its middle, so that one tab does not push the others out of sight."""
    half = _LONGEST_NAME // 2
    return name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"


def titles(tabs: Sequence[Named]) -> list[str]:
    """A name that several tabs share is followed by as much of the folder as tells them apart, or by the problem."""
    placed = []
    for tab in tabs:
        namesakes = [other for other in tabs if other.name == tab.name]
        place = _place(tab, namesakes) if len(namesakes) > 1 else None
        placed.append(f"{tab.name} · {place}" if place else tab.name)
    seen: Counter[str] = Counter()
    numbered = []
    for title in placed:
        seen[title] += 1
        numbered.append(title if seen[title] == 1 else f"{title} ({seen[title]})")
    return numbered


def _place(tab: Named, namesakes: Sequence[Named]) -> str | None:
    if tab.folder is None:
        return tab.problem
    parts = tab.folder.parts
    others = [other.folder.parts for other in namesakes if other.folder and other.folder != tab.folder]
    depths = (depth for depth in range(1, len(parts)) if all(other[-depth:] != parts[-depth:] for other in others))
    return str(PurePath(*parts[-next(depths, len(parts)) :]))
