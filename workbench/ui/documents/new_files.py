"""Notices a new file that the candidate would now use, such as one that hides a module or overrides a setting."""

from pathlib import Path

from workbench.source.projects import Project
from workbench.ui.documents.buffer import Stamp, stamp_of
from workbench.ui.model.requests import project_of
from workbench.ui.model.state import Candidate, FilesInUse, Store
from workbench.ui.tasks import Tasks


class NewFiles:
    """Looks for the candidate's files again, in the background, when a folder that may hold one has changed."""

    def __init__(self, store: Store, tasks: Tasks) -> None:
        self._store, self._tasks = store, tasks
        self._searched: tuple[Candidate, dict[Path, Stamp]] | None = None
        self._folders: tuple[Path, ...] = ()
        self._is_searching = False

    def refresh(self) -> None:
        state = self._store.state
        candidate = state.candidate
        if self._is_searching or candidate is None or candidate.path is None:
            return
        if all(map(state.is_edited_since, state.results.runs)):
            return
        # Taken before the search, so that a file that is made during it leads to another.
        now = candidate, {folder: stamp_of(folder) for folder in self._folders}
        if now != self._searched:
            self._searched, self._is_searching = now, True
            self._tasks.call(
                lambda: project_of(candidate),
                lambda project: self._found(candidate, project),
                lambda error: self._found(candidate, None),  # over the limits, which the next run reports
            )

    def _found(self, candidate: Candidate, project: Project | None) -> None:
        self._is_searching = False
        if project is None:
            return
        self._folders = project.searched
        in_use = FilesInUse(candidate, frozenset(file.name for file in project.files))
        if in_use != (known := self._store.state.files_in_use).get(candidate.key):
            self._store.update(files_in_use={**known, candidate.key: in_use})
