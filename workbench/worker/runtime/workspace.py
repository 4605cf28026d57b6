"""A job's files on disk. Triton, `inspect` and `__file__` all need the source to be a real file."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

from workbench.core.protocol import CANDIDATE_FILE, PROBLEM_FILE
from workbench.core.request import Request
from workbench.worker.runtime.user_code import own_modules


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def candidate(self) -> Path:
        return self.root / CANDIDATE_FILE

    @property
    def problem(self) -> Path:
        return self.root / PROBLEM_FILE


@contextmanager
def workspace(request: Request, scratch: Path) -> Iterator[Workspace]:
    """Write the request's files and work in their folder. Their modules and environment end with the job."""
    top = Path(tempfile.mkdtemp(prefix="job-", dir=scratch))
    names = [Path(os.path.normpath(file.name)) for file in request.local_files]
    # A header named ../common.cuh needs a folder above the candidate's.
    climb = max((name.parts.count("..") for name in names), default=0)
    space = Workspace(top.joinpath(*["up"] * climb))
    files = {space.candidate: request.candidate}
    if request.problem:
        files[space.problem] = request.problem
    for name, file in zip(names, request.local_files, strict=True):
        if name.is_absolute():
            raise ValueError(f"The local file {file.name} must be named relative to the candidate.")
        files.setdefault(Path(os.path.normpath(space.root / name)), file)
    environment, search_path = dict(os.environ), list(sys.path)
    try:
        for path, file in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(file.text, encoding="utf-8")
        sys.path.append(str(space.root))  # for modules beside the candidate
        with chdir(space.root), own_modules():
            yield space
    finally:
        os.environ.clear()
        os.environ.update(environment)
        sys.path[:] = search_path
        shutil.rmtree(top, ignore_errors=True)
