"""Relates the open tabs to the files that a candidate and its problem use."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from workbench.core.request import Source
from workbench.formats.problems import OpenedProblem
from workbench.source import documents, projects
from workbench.source.documents import DocumentError
from workbench.ui.documents.buffer import Buffer
from workbench.ui.model.state import State

_DEFINES_MODEL = re.compile(r"^class\s+ModelNew\b", re.MULTILINE)


def user_of(file: Buffer, tabs: Sequence[Buffer], state: State) -> Buffer | None:
    """The first of the tabs that uses a file, itself or through its problem.

    The modules of a package all reach each other, so a Python file counts as a helper only if it is not judged itself.
    """
    if file.path is None and file.stored_for:
        return next((tab for tab in tabs if tab.key == file.stored_for[0]), None)
    if file.path is None or (not file.editor.cuda_file and _is_judged(file, state)):
        return None
    for tab in tabs:
        may_use = tab is not file and not tab.editor.cuda_file and (file.editor.cuda_file or _is_judged(tab, state))
        if may_use and (_name_in_problem(file.path, tab.problem) or _is_local_file(file.path, tab)):
            return tab
    return None


def name_for(file: Buffer, candidate: Buffer, state: State) -> str | None:
    """What the candidate's diagnostics call another tab, or None if they cannot refer to it."""
    if file.path is None:
        return file.stored_for[1] if file.stored_for and file.stored_for[0] == candidate.key else None
    known = state.results_by_candidate.get(candidate.key)
    texts = known.marks.texts if known else {}
    name = os.path.relpath(file.path, candidate.home.parent) if candidate.home else None
    if name not in texts and (problems_name := _name_in_problem(file.path, candidate.problem)):
        return problems_name if problems_name in texts else name
    return name if file.editor.cuda_file or name in texts else None


def with_unsaved_files(problem: OpenedProblem, is_edited: bool, tabs: Sequence[Buffer]) -> OpenedProblem:
    """The problem with the files that it uses as the tabs stand. `is_edited`: its own text is not the disk's."""
    project = problem.project
    unsaved = {tab.path.resolve(): tab for tab in tabs if tab.path and tab.unsaved}
    if problem.path is None or project.folder is None or not (is_edited or unsaved):
        return problem
    if not is_edited and not any(_name_in_problem(tab.path, problem) for tab in unsaved.values() if tab.path):
        return problem
    texts = {path: tab.editor.text() for path, tab in unsaved.items()}

    def as_in_tab(file: Source) -> Source:
        """A format may have made a file's text, which the tab's then does not replace."""
        tab = unsaved.get(project.path_of(file.name).resolve())
        return Source(file.name, tab.editor.text()) if tab and tab.saved_digest == file.digest else file

    try:
        found = projects.read(problem.path, problem.source.text, texts)
    except DocumentError:  # what the edit added is over the limits, so the run will say that it is missing
        found = replace(project, files=tuple(map(as_in_tab, project.files)))
    return replace(problem, project=projects.with_files(found, tuple(map(as_in_tab, project.given))))


def _is_judged(tab: Buffer, state: State) -> bool:
    results = state.results_by_candidate.get(tab.key)
    return bool(
        (results and results.latest)
        or (tab.entry and not tab.entry_is_guess)
        or _DEFINES_MODEL.search(tab.editor.text())
    )


def _name_in_problem(path: Path, problem: OpenedProblem | None) -> str | None:
    """A problem's file is known by its whole path, as the problem itself is."""
    if problem is None or problem.project.folder is None or not problem.project.files:
        return None
    project = problem.project
    names = _names_from(path, problem.project.folder)
    return next((str(project.path_of(file.name)) for file in project.files if file.name in names), None)


def _is_local_file(path: Path, tab: Buffer) -> bool:
    if tab.home is None:
        return False
    names = _names_from(path, tab.home.parent)
    return any(file.name in names for file in documents.local_files(tab.home, tab.editor.text()))


def _names_from(path: Path, folder: Path) -> set[str]:
    return {os.path.relpath(path, folder), os.path.relpath(path.resolve(), folder.resolve())}
