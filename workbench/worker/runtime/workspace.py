"""A job's files on disk. Triton, `inspect` and `__file__` all need the source to be a real file."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from workbench.core.layout import Layout, Place
from workbench.core.protocol import CANDIDATE_FILE, PROBLEM_FILE
from workbench.core.request import Request, Source
from workbench.core.tree import CANDIDATE_TOP, Tree
from workbench.source.local_files import RESERVED_MODULES
from workbench.worker.runtime.imports import Imports, View
from workbench.worker.runtime.user_code import own_modules

# The working directory and the table of modules belong to the process, so there is one workspace at a time.
_entered: list[tuple["Workspace", Imports]] = []


class Workspace:
    """Where a request's files lie below `top`."""

    def __init__(self, request: Request, top: Path) -> None:
        self._request, self._tree = request, Tree(request)
        self._layout = request.layout or Layout()
        self.top = top
        self.candidate_top = top / CANDIDATE_TOP  # all of the candidate's files lie below it
        self.root = top / self._tree.candidate_folder
        self.candidate = self.root / CANDIDATE_FILE
        self.problem = top / self._tree.problem_folder / PROBLEM_FILE
        # By path, under the names that diagnostics give them.
        self.sources: dict[str, Source] = {str(top / name): source for name, source in self._tree.sources.items()}

    def write(self) -> None:
        self.problem.parent.mkdir(parents=True, exist_ok=True)
        for name, file in self.sources.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(file.content)
        for stand_in, source in ((self.candidate, self._request.candidate), (self.problem, self._request.problem)):
            own = self._own_path(stand_in)
            if source and not os.path.lexists(own):
                own.write_bytes(source.content)
                self.sources[str(own)] = source

    def sources_of(self, path: Path) -> dict[str, Source]:
        """The files on whose lines the errors of the candidate, or of the problem, are placed."""
        others = {str(self.top / name) for name in self._tree.only_the_problems} if path == self.candidate else ()
        return {name: source for name, source in self.sources.items() if name not in others}

    def module_names(self, path: Path) -> dict[str, str]:
        """What the candidate's or the problem's code is told about its own file."""
        return {"__file__": str(self._own_path(path)), "__package__": self._place(path).package}

    def name_in_package(self, path: Path) -> str | None:
        """The name under which the candidate's package imports it, if it does."""
        place = self._layout.candidate
        is_imported = place.name.endswith(".py") and any(file.name == place.name for file in self._request.local_files)
        if path != self.candidate or not (place.package and is_imported) or place.name == "__init__.py":
            return None
        return f"{place.package}.{place.name.removesuffix('.py')}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Work in the candidate's folder, with the user's modules."""
        stand_ins = {self.candidate.stem, self.problem.stem}
        problem = View(self.problem.parent, self._roots(self.problem), [self.problem.parent], self._layout.problem.name)
        # A submission may import its task's modules without having a copy of them.
        borrowed = [*problem.roots, problem.folder] if self._request.problem_files else []
        candidate = View(self.root, self._roots(self.candidate), [self.root, *borrowed], self._layout.candidate.name)
        imports = Imports(candidate, problem, stand_ins, {str(self.top / name) for name in self._tree.problems_files})
        with own_modules(), imports.installed():
            _entered.append((self, imports))
            try:
                yield
            finally:
                _entered.pop()

    def _place(self, path: Path) -> Place:
        return self._layout.candidate if path == self.candidate else self._layout.problem

    def _roots(self, path: Path) -> list[Path]:
        return [Path(os.path.normpath(path.parent / root)) for root in self._place(path).roots]

    def _own_path(self, path: Path) -> Path:
        """The file under its own name, from which its code may derive those of others."""
        name = Path(self._place(path).name)
        is_usable = name.suffix == ".py" and len(name.parts) == 1 and name.stem not in RESERVED_MODULES
        return path.with_name(f"{name.stem}.py") if is_usable else path


def current() -> Workspace | None:
    return _entered[-1][0] if _entered else None


def as_the_problem() -> AbstractContextManager[None]:
    """Inside, imports and relative paths are the problem's."""
    return _entered[-1][1].as_the_problem() if _entered else nullcontext()


@contextmanager
def workspace(request: Request, scratch: Path) -> Iterator[Workspace]:
    """Write the request's files and work in their folder. Their modules and environment end with the job."""
    top = Path(tempfile.mkdtemp(prefix="job-", dir=scratch))
    environment = dict(os.environ)
    try:
        space = Workspace(request, top)
        space.write()
        with space.entered():
            yield space
    finally:
        os.environ.clear()
        os.environ.update(environment)
        shutil.rmtree(top, ignore_errors=True)
