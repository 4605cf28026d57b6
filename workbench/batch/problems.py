"""Finds a candidate's problem, by name or from what the candidate's file is called."""

import re
from pathlib import Path

from workbench import catalog
from workbench.batch.jobs import BatchError
from workbench.core.request import Source
from workbench.source import documents

# KernelBench's runs/: level_1_problem_19_sample_0_kernel.py. Some forks leave the level to the folder's name.
_NUMBERED = re.compile(r"(?:level_?(\d+)_)?problem_(\d+)(?:_sample_\d+)?_kernel")
_LEVEL = re.compile(r"level_?(\d+)")


def is_numbered(candidate: Path) -> bool:
    return _NUMBERED.fullmatch(candidate.stem) is not None


class Problems:
    """Lookups raise `DocumentError`. Each file is read once, and never executed."""

    def __init__(self, start: Path, folder: Path | None) -> None:
        """Without a `folder` of problems, KernelBench's are looked for in and above `start`."""
        if folder and not folder.is_dir():
            raise BatchError(f"--problems {folder} is not a folder.")
        self._folder = folder
        start = (folder or start).resolve()
        roots = (root for base in (start, *start.parents) for root in (base / "KernelBench", base))
        self._levels = next((root for root in roots if _has_levels(root)), None)
        self._shipped = {problem.name: problem.source for problem in catalog.problems()}
        self._own = {path.stem: path for path in folder.glob("*.py")} if folder else {}
        self._read: dict[Path, Source] = {}

    def is_one(self, path: Path) -> bool:
        """Whether this file is a problem, and so no candidate, although it may lie among them."""
        path = path.resolve()
        in_levels = path.parent.parent == self._levels and _LEVEL.fullmatch(path.parent.name) is not None
        named = path in self._read or path in map(Path.resolve, self._own.values())
        return named or (in_levels and not is_numbered(path))

    def named(self, name: str, base: Path) -> Source:
        """A problem of the folder, a shipped one, or a path from `base`."""
        if name in self._own:
            return self._source(self._own[name])
        if name in self._shipped:
            return self._shipped[name]
        if not (base / name).exists():
            shipped = ", ".join(self._shipped)
            raise documents.DocumentError(f"{name!r} is neither a file nor a shipped problem ({shipped}).")
        return self._source(base / name)

    def numbered(self, level: int, number: int) -> Source:
        if self._levels is None:
            raise documents.DocumentError("KernelBench's problems were not found. Name its checkout with --problems.")
        if not (found := sorted((self._levels / f"level{level}").glob(f"{number}_*.py"))):
            raise documents.DocumentError(f"{self._levels / f'level{level}'} has no problem {number}.")
        return self._source(found[0])

    def of(self, candidate: Path) -> Source:
        folder = candidate.absolute().parent.name
        if match := _NUMBERED.fullmatch(candidate.stem):
            if level := match[1] or next(iter(_LEVEL.findall(folder)), None):
                return self.numbered(int(level), int(match[2]))
            raise documents.DocumentError(f"Neither {candidate.name} nor its folder's name says which level it is of.")
        for name in sorted({*self._own, *self._shipped}, key=len, reverse=True):
            if name == folder or re.match(rf"{re.escape(name)}($|[-_. ])", candidate.stem):
                return self.named(name, candidate.parent)
        raise documents.DocumentError(
            f"The name of {candidate.name} does not say which problem it answers. Give one with --problem."
        )

    def _source(self, path: Path) -> Source:
        if (path := path.resolve()) not in self._read:
            self._read[path] = documents.read(path).source
        return self._read[path]


def _has_levels(root: Path) -> bool:
    try:
        return any(root.glob("level[0-9]*/[0-9]*_*.py"))
    except OSError:
        return False
