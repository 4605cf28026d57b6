"""Works out which problem a candidate answers, from what its file or its folder is called."""

import contextlib
import re
from pathlib import Path

from workbench.formats import folder_files, kernelbench, problems
from workbench.formats.problems import OpenedProblem
from workbench.source.documents import DocumentError, file_and_entry


def suggest_shipped(candidate: Path) -> OpenedProblem | None:
    """The shipped problem that a file's name mentions. That is looser than `Pairing`, since the user sees it."""
    for name in problems.shipped_names():
        if name in candidate.stem or name == candidate.parent.name:
            return problems.shipped(name)
    return None


def suggest_enclosing(candidate: Path) -> OpenedProblem | None:
    """The problem whose folder a file lies in, if that can be read."""
    with contextlib.suppress(DocumentError):
        return problems.read(folder) if (folder := _enclosing(candidate)) else None
    return None


def is_part_of_a_problem(path: Path, text: str) -> bool:
    """Whether a file lies in a problem's folder without being an answer, as a harness or a template does."""
    folder = _enclosing(path)
    problem_format = problems.format_of(folder) if folder else None
    if problem_format is None or kernelbench.looks_like_answer(path, text):
        return False
    return not problem_format.looks_like_answer(path, text)


def _enclosing(path: Path) -> Path | None:
    return folder_files.enclosing(path, problems.format_of)


class Pairing:
    """Finds the problems of many candidates, and reads each only once. Lookups raise `DocumentError`."""

    def __init__(self, start: Path, folder: Path | None) -> None:
        """Without a `folder` of problems, a published set is looked for in and above `start`."""
        self._start = (folder or start).resolve()
        self._levels = kernelbench.find_levels(self._start)
        self._shipped = {name: problems.shipped(name) for name in problems.shipped_names()}
        self._in_folder = {path.stem: path for path in folder.glob("*.py")} if folder else {}
        self._opened: dict[Path, OpenedProblem] = {}

    @property
    def helpers(self) -> set[str]:
        """The paths of the files that the problems read so far use."""
        projects = (problem.project for problem in self._opened.values())
        return {str(project.path_of(file.name)) for project in projects for file in project.files}

    def is_problem(self, path: Path) -> bool:
        """Whether this file is a problem, and so no candidate, although it may lie among them."""
        path = path.resolve()
        known = path in self._opened or path in map(Path.resolve, self._in_folder.values())
        return known or kernelbench.is_in_levels(path, self._levels)

    def named(self, name: str, base: Path) -> OpenedProblem:
        """A problem of the folder, a shipped one, or a path from `base`. Its name may end in :FUNCTION."""
        name, entry = file_and_entry(name, base)
        problem = self._file_named(name, base)
        return problem.entered_by(entry) if entry else problem

    def _file_named(self, name: str, base: Path) -> OpenedProblem:
        if name in self._in_folder:
            return self._read(self._in_folder[name])
        if name in self._shipped:
            return self._shipped[name]
        return self._read(problems.locate(name, base))

    def numbered(self, level: int, number: int) -> OpenedProblem:
        return self._read(kernelbench.numbered_problem(self._start, level, number))

    def for_candidate(self, candidate: Path) -> OpenedProblem:
        for problem_format in problems.FORMATS:
            if path := problem_format.problem_for(candidate, self._start):
                return self._read(path)
        folder = candidate.absolute().parent.name
        for name in sorted({*self._in_folder, *self._shipped}, key=len, reverse=True):
            if name == folder or re.match(rf"{re.escape(name)}($|[-_. ])", candidate.stem):
                return self.named(name, candidate.parent)
        raise DocumentError(
            f"The name of {candidate.name} does not say which problem it answers. Give one with --problem."
        )

    def _read(self, path: Path) -> OpenedProblem:
        path = path.resolve()
        if path not in self._opened:
            self._opened[path] = problems.read(path)
        return self._opened[path]
