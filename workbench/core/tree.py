"""Arranges a request's files as they lie in a worker's scratch folder."""

import posixpath

from msgspec.structs import replace

from workbench.core.layout import Layout, Place
from workbench.core.protocol import CANDIDATE_FILE, PROBLEM_FILE
from workbench.core.request import Request, Source

CANDIDATE_TOP = "files"


class Tree:
    """Paths are relative to the job's folder. The two sides lie apart, unless they have files in common.

    Raises `ValueError` for a name that would leave that folder.
    """

    def __init__(self, request: Request) -> None:
        layout = request.layout or Layout()
        problem_top = CANDIDATE_TOP if layout.shared else "problem"
        self.candidate_folder = _folder(CANDIDATE_TOP, layout.candidate, request.local_files)
        self.problem_folder = _folder(problem_top, layout.problem, request.problem_files)
        if request.layout is None and not request.problem_files:  # a program may list both sides' files as local
            self.problem_folder = self.candidate_folder
        problems = {
            _inside(self.problem_folder, file.name): replace(file, name=request.name_of_problem_file(file.name))
            for file in request.problem_files
        }
        if request.problem:
            problems[_inside(self.problem_folder, PROBLEM_FILE)] = request.problem
        own = {_inside(self.candidate_folder, file.name): file for file in request.local_files}
        own[_inside(self.candidate_folder, CANDIDATE_FILE)] = request.candidate
        # Each under the name that diagnostics give it.
        self.sources: dict[str, Source] = own | {path: file for path, file in problems.items() if path not in own}
        self.problems_files = {_inside(self.problem_folder, file.name) for file in request.problem_files}
        self.only_the_problems = problems.keys() - own.keys()
        # A package's `__init__.py` may import either file once more, under its own name.
        for folder, place, source in (
            (self.candidate_folder, layout.candidate, request.candidate),
            (self.problem_folder, layout.problem, request.problem),
        ):
            path = _inside(folder, place.name)
            if source and path in self.sources and self.sources[path].text == source.text:
                self.sources[path] = source

    def find(self, path: str) -> str | None:
        """The key in `sources` for a path that a worker printed, whichever job's folder it names."""
        path = posixpath.normpath(path)
        return max((key for key in self.sources if path.endswith(f"/{key}")), key=len, default=None)


def _folder(top: str, place: Place, files: tuple[Source, ...]) -> str:
    """A header named ../common.cuh needs a folder above, even where the request does not name one."""
    names = [*place.roots, *(file.name for file in files)]
    paths = [posixpath.normpath(posixpath.join(place.folder, name)) for name in (".", *names)]
    climb = max(path.split("/").count("..") for path in paths)
    return _inside(posixpath.join(top, *["up"] * climb), place.folder)


def _inside(folder: str, name: str) -> str:
    path = posixpath.normpath(posixpath.join(folder, name))
    if path.split("/")[0] != folder.split("/")[0]:
        raise ValueError(f"The local file {name} must be named relative to the candidate or the problem.")
    return path
