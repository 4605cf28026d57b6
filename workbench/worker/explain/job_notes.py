"""What it takes to put an address in a job's code on a line of its files, even after the worker has gone."""

from dataclasses import dataclass
from pathlib import Path

from workbench.compiler.base.recipe import Recipe
from workbench.core.request import Source
from workbench.core.transcript import Transcript
from workbench.worker.explain.source_lines import SourceLines


@dataclass(frozen=True)
class Library:
    """An extension that the job has loaded."""

    path: Path  # from which it was loaded
    copy: Path  # which outlasts the worker
    address: int
    recipe: Recipe
    architectures: str
    transcript: Transcript


@dataclass(frozen=True)
class JobNotes:
    candidate: Source
    local_files: tuple[Source, ...]
    libraries: tuple[Library, ...] = ()

    def lines(self, library: Library | None) -> SourceLines:
        return SourceLines(self.candidate, self.local_files, library.transcript if library else None)
