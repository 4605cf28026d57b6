"""Finds a problem by its name or path, or all those of a folder, in any format. Failures raise `DocumentError`."""

import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from msgspec import structs

from workbench import catalog
from workbench.core.request import Source
from workbench.formats import gpu_mode, kernelbench, shape_sweep, sol_execbench
from workbench.source import projects, published_text
from workbench.source.documents import Document, DocumentError, file_and_entry
from workbench.source.projects import Project

SCAN_LIMIT = 20_000  # files and folders
_STAND_FOR_THEIR_FOLDER = ("task.yml", "definition.json", "workload.jsonl", "shapes.py", "problem.yaml")
_NOT_SEARCHED = {"__pycache__", "node_modules", "site-packages"}


class Format(Protocol):
    """The functions of a format's module."""

    def recognises(self, path: Path) -> bool:
        """Whether this file or folder is a problem in this format. It is quick, and never raises."""

    def read(self, path: Path) -> Document:
        """The problem as the Python module that the worker runs."""

    def problem_for(self, candidate: Path, start: Path) -> Path | None:
        """The problem that this format's naming gives a candidate, looked for in and above `start`, or None."""

    def looks_like_answer(self, path: Path, text: str) -> bool:
        """Whether a file's name or code marks it as a candidate for a problem in this format."""


# The first that recognises a path reads it. The last also reads what none recognises, or says why it cannot.
FORMATS: list[Format] = [gpu_mode, sol_execbench, shape_sweep, kernelbench]


@dataclass(frozen=True)
class OpenedProblem:
    """A problem that has been read, shipped or the user's. A file's source is named by its whole path."""

    name: str
    source: Source
    path: Path | None = None  # None for a shipped problem
    encoding_warning: str | None = None
    project: Project = field(default_factory=Project)  # the files that its code uses

    @property
    def key(self) -> str:
        """What `find` takes to read it again."""
        return self.source.with_entry(str(self.path)) if self.path else self.name

    @property
    def short_source(self) -> Source:
        """The source, named without its folder."""
        return structs.replace(self.source, name=Path(self.source.name).name)

    def entered_by(self, entry: str | None) -> "OpenedProblem":
        """The same file with another function or class as the reference. None means its Model."""
        source = structs.replace(self.source, entry=entry)
        return replace(self, name=source.with_entry(Path(source.name).stem), source=source)


def shipped_names() -> list[str]:
    return [problem.name for problem in catalog.problems()]


def shipped(name: str) -> OpenedProblem:
    # The folder in its name tells its diagnostics from those of a candidate that is named after it.
    return OpenedProblem(name, Source(f"problems/{name}.py", catalog.problem(name).source.text))


def find(key: str, base: Path = Path()) -> OpenedProblem:
    """Read a shipped problem by its name, or any other by its path from `base`, which may end in :NAME."""
    if key in shipped_names():
        return shipped(key)
    path, entry = file_and_entry(key, base)
    return read(locate(path, base), entry)


def locate(key: str, base: Path) -> Path:
    """The path of a problem that is not shipped."""
    if not os.path.exists(base / key):
        raise DocumentError(f"{key!r} is neither a file nor a shipped problem ({', '.join(shipped_names())}).")
    return base / key


def read(path: Path, entry: str | None = None) -> OpenedProblem:
    """`entry` names the reference, in a file that has no Model or has more than one thing to check against."""
    path = _whole_problem(path.absolute()) if entry is None else path.absolute()
    if path.is_dir() and not format_of(path):
        kinds = "task.yml, definition.json, or reference.py beside shapes.py"
        raise DocumentError(f"{path} is a folder, and has no {kinds}. Choose a problem's file or folder.")
    document = (format_of(path) or FORMATS[-1]).read(path)
    name = str(path).encode(errors="replace").decode()  # a path need not be UTF-8, but a source's name must
    project = projects.with_files(projects.read(path, document.source.text), document.files)
    problem = OpenedProblem(
        name_of(path), structs.replace(document.source, name=name), path, document.encoding_warning, project
    )
    return problem.entered_by(entry) if entry else problem


def name_of(path: Path) -> str:
    """What the problem in a file or a folder is called."""
    return (path.name if path.is_dir() else path.stem).encode(errors="replace").decode()


def why_unusable(problem: OpenedProblem) -> str | None:
    """Say why a file that was chosen as the problem cannot be one, where its text shows that."""
    if published_text.published_in(problem.source.text):
        return None
    return kernelbench.why_not_a_problem(problem.short_source.name, problem.source.text)


def scan(folder: Path, cancel: threading.Event) -> tuple[dict[str, list[Path]], bool]:
    """Return a folder's problems by subfolder, and whether the search stopped at its limit."""
    root = kernelbench.problems_folder(folder)
    if format_of(root):
        return {root.parent.name: [root]}, False
    found: list[Path] = []
    found_folders: set[Path] = set()  # what lies in one of these is a part of its problem
    for count, path in enumerate(walk(root)):
        cut_short = count >= SCAN_LIMIT
        if cut_short or cancel.is_set():
            return _by_subfolder(root, found), cut_short
        if format_of(path) and not (found_folders & set(path.parents)):
            found_folders |= {path} if path.is_dir() else set()
            found.append(path)
    return _by_subfolder(root, found), False


def walk(root: Path) -> Iterator[Path]:
    """Every file and folder below `root` in a fixed order, leaving out hidden folders and installed packages."""
    for parent, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _NOT_SEARCHED)
        for name in (*sorted(files), *folders):
            yield Path(parent, name)


def _whole_problem(path: Path) -> Path:
    """A dialog can choose only files, so one that describes a folder's problem opens it."""
    describes = path.name in _STAND_FOR_THEIR_FOLDER or (path.name == "reference.py" and not format_of(path))
    if path.is_dir():
        return Path(os.path.normpath(path))  # so that ".." has a name
    return path.parent if describes and format_of(path.parent) else path


def format_of(path: Path) -> Format | None:
    return next((each for each in FORMATS if each.recognises(path)), None)


def _by_subfolder(root: Path, paths: list[Path]) -> dict[str, list[Path]]:
    groups: dict[str, list[Path]] = {}
    for path in sorted(paths, key=_natural_order):
        title = root.name if path.parent == root else str(path.parent.relative_to(root))
        groups.setdefault(title, []).append(path)
    return groups


def _natural_order(path: Path) -> list[tuple[int, str]]:
    """Puts 2_x before 10_x."""
    return [(int(digits or 0), rest.lower()) for digits, rest in re.findall(r"(\d{0,9})(\D*)", str(path))]
