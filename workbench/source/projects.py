"""Reads the files that a candidate or a problem uses, and puts them into a request."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from workbench.core.layout import Layout, Place
from workbench.core.request import BINARY_SUFFIXES, Request, Source
from workbench.source import documents, sol_solution
from workbench.source.local_files import Project as Project
from workbench.source.local_files import TooLarge, check_limits, used_by


def read(path: Path, text: str, unsaved: Mapping[Path, str] | None = None) -> Project:
    """What the text of this file or folder uses. `unsaved` texts take the place of their files'.

    Raises `DocumentError` if that is over the limits.
    """
    if sol_solution.is_code_of_solution(text):  # it holds all of its sources
        return Project()
    edited = {os.path.realpath(each): text for each, text in (unsaved or {}).items()}

    def text_of(file: Path) -> str | None:
        known = edited.get(os.path.realpath(file)) if edited else None
        return documents.local_text(file) if known is None else known

    try:
        return used_by(path, text, text_of)
    except TooLarge as error:
        raise documents.DocumentError(str(error)) from None


def with_files(project: Project, files: tuple[Source, ...]) -> Project:
    """These files join the project's, or take the place of those with the same names."""
    joined = {file.name: file for file in (*project.files, *files)}
    return dataclasses.replace(project, files=tuple(joined.values()), given=files)


def stored(files: tuple[Source, ...], place: Place) -> Project:
    """One side of a stored run, whose files no longer lie anywhere."""
    return Project(files, None, place.name, place.package, place.roots, place.withheld)


def given(texts: Mapping[str, str]) -> Project:
    """Files that come as text, by their relative names. Raises `DocumentError` for a bad name, or over the limits."""
    for name in texts:
        parts = name.split("/")
        if not all(part.isprintable() and 0 < len(part.encode()) < 256 and part[0] != "." for part in parts):
            raise documents.DocumentError(f"{name[:100]!r} is no name for a file. Give one such as csrc/kernel.cu.")
        if name.endswith(BINARY_SUFFIXES):
            raise documents.DocumentError(f"{name} is the name of a binary file, and only text can be given.")
        if folder := next(filter(texts.__contains__, map(str, PurePosixPath(name).parents)), None):
            raise documents.DocumentError(f"{folder} is given both as a file and as the folder of {name}.")
    files = tuple(Source(name, text.replace("\r\n", "\n")) for name, text in sorted(texts.items()))
    try:
        check_limits("The candidate", {file.name: file.size_bytes for file in files})
    except TooLarge as error:
        raise documents.DocumentError(str(error)) from None
    return Project(files)


def attached(request: Request, candidate: Project, problem: Project) -> Request:
    """The request with both sides' files."""
    return replace(request, local_files=candidate.files, problem_files=problem.files, layout=layout(candidate, problem))


def as_stored(request: Request, stored_layout: Layout | None) -> Request:
    """A stored candidate shares files with its problem as it did, while that problem's are as they were."""
    if not (stored_layout and stored_layout.shared and request.layout):
        return request
    then = replace(request, layout=stored_layout)
    own = {file.name: file.text for file in request.local_files}
    agree = all(own.get(then.name_of_problem_file(file.name), file.text) == file.text for file in request.problem_files)
    is_same_problem = replace(request.layout.problem, folder="") == replace(stored_layout.problem, folder="")
    return then if agree and is_same_problem else request


def layout(candidate: Project, problem: Project) -> Layout | None:
    """It names no more of the user's folders than the files need."""
    if not any(each.folder or each.name or each.files for each in (candidate, problem)):
        return None
    own, other = _texts(candidate), _texts(problem)
    in_common = own.keys() & other.keys()
    shared = bool(in_common) and all(own[path] == other[path] for path in in_common)
    folders = _folders(candidate), _folders(problem)
    return Layout(
        _place(candidate, folders[0] + folders[1] if shared else folders[0]),
        _place(problem, folders[0] + folders[1] if shared else folders[1]),
        shared,
    )


def _texts(project: Project) -> dict[Path, str]:
    return {project.path_of(file.name): file.text for file in project.files} if project.folder else {}


def _folders(project: Project) -> list[Path]:
    if project.folder is None:
        return []
    return [project.folder, *map(project.path_of, project.roots), *(path.parent for path in _texts(project))]


def _place(project: Project, folders: list[Path]) -> Place:
    if project.folder is None:
        folder = project.package.replace(".", "/") or "."
    else:
        folder = os.path.relpath(project.folder, os.path.commonpath(folders)).encode(errors="replace").decode()
    return Place(folder, project.name, project.package, project.roots, project.withheld)
