"""Follows the files that a run reads besides the candidate: each tab's problem and its files, and local files."""

import contextlib
import os
from pathlib import Path

from workbench.formats import problems
from workbench.formats.problems import OpenedProblem
from workbench.source import documents
from workbench.source.documents import DocumentError
from workbench.ui.documents.buffer import Stamp, stamp_of
from workbench.ui.documents.new_files import NewFiles
from workbench.ui.documents.tabs import Tabs
from workbench.ui.model.state import Store
from workbench.ui.tasks import Tasks


class RunInputs:
    """Keeps the store's copy of those files equal to the disk's, so that no result outlives the text that it judged."""

    def __init__(self, store: Store, tabs: Tabs, tasks: Tasks) -> None:
        self._store, self._tabs = store, tabs
        self._new_files = NewFiles(store, tasks)
        self._problems: dict[str, tuple[list[Stamp], OpenedProblem]] = {}  # by `OpenedProblem.key`
        self._local_files: dict[Path, tuple[Stamp, str | None]] = {}

    def refresh(self, force: bool = False) -> None:
        """Read again the files whose stamps have changed, or with `force` every problem."""
        if force:
            self._problems.clear()
        for buffer in self._tabs.buffers:
            buffer.problem = self._as_on_disk(buffer.problem)
        candidate = self._tabs.candidate
        problem = candidate.problem if candidate else self._as_on_disk(self._store.state.problem)
        if self._tabs.with_unsaved_edits(problem) != self._store.state.problem:
            self._tabs.set_problem(problem)
        self._refresh_local_files()
        self._new_files.refresh()

    def _as_on_disk(self, problem: OpenedProblem | None) -> OpenedProblem | None:
        # A run from the command line stores only its problem's file name, which says nothing of where that file is.
        if problem is None or problem.path is None or not problem.path.is_absolute():
            return problem
        known = self._problems.get(problem.key)
        project = (known[1] if known else problem).project
        stamps = [*_stamps_in(problem.path), *(stamp_of(project.path_of(file.name)) for file in project.files)]
        stamps += map(stamp_of, project.searched)
        if known is None or known[0] != stamps:
            with contextlib.suppress(DocumentError):  # in mid-save, or gone: the text that was read still serves
                problem = problems.find(problem.key)
            known = self._problems[problem.key] = stamps, problem
        return known[1]

    def _refresh_local_files(self) -> None:
        state = self._store.state
        if state.candidate is None or state.candidate.path is None:
            return
        folder = state.candidate.path.parent
        paths = {folder / file.name for run in state.results.runs for file in run.request.local_files}
        self._local_files = {path: self._local_file(path) for path in paths}
        texts = {path: text for path, (_, text) in self._local_files.items()}
        if texts != state.texts_on_disk:
            self._store.update(texts_on_disk=texts)

    def _local_file(self, path: Path) -> tuple[Stamp, str | None]:
        stamp, known = stamp_of(path), self._local_files.get(path)
        return known if known and known[0] == stamp else (stamp, documents.local_text(Path(os.path.normpath(path))))


def _stamps_in(path: Path) -> list[Stamp]:
    """A problem may be a folder, whose own stamp does not change when one of its files is written."""
    return [stamp_of(each) for each in (path, *sorted(path.glob("*")))]
