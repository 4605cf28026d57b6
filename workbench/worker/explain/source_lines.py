"""Turns the file names and lines in line tables into places in the user's files."""

import functools
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from workbench.core.protocol import CANDIDATE_FILE
from workbench.core.request import Source
from workbench.core.transcript import Transcript
from workbench.diagnostics import diagnose
from workbench.worker.languages.triton.functions import Functions

if TYPE_CHECKING:
    from workbench.worker.models.candidate import Candidate


@dataclass(frozen=True)
class SourceLines:
    """For one extension, or with no transcript for kernels that are written in Python."""

    candidate: Source
    local_files: tuple[Source, ...]
    transcript: Transcript | None

    @classmethod
    def of(cls, candidate: "Candidate", library: Path | None) -> Self:
        transcript = next((each.transcript for each in candidate.builder.libraries if each.path == library), None)
        return cls(candidate.request.candidate, candidate.request.local_files, transcript)

    def innermost(self, places: Iterable[tuple[str, int]]) -> tuple[str, int] | None:
        """The first of the places that is in one of the user's files."""
        return next(filter(None, (_place(self, file, line) for file, line in places if line)), None)


@functools.lru_cache(maxsize=1024)
def _place(lines: SourceLines, file: str, line: int) -> tuple[str, int] | None:
    if file.endswith(".jit"):  # each of the user's Triton functions is compiled from a file of its own
        in_triton = Functions((lines.candidate, *lines.local_files)).place(file, line)
        return in_triton[:2] if in_triton else None
    if file.endswith(".py"):
        # A cached kernel names the folder of the job that compiled it, so only the end of the path can be compared.
        names = {CANDIDATE_FILE: lines.candidate.name} | {each.name: each.name for each in lines.local_files}
        endings = {f"/{os.path.normpath(ending).replace('../', '')}": name for ending, name in names.items()}
        fitting = max((ending for ending in endings if f"/{file}".endswith(ending)), key=len, default=None)
        return (endings[fitting], line) if fitting else None
    found = lines.transcript and diagnose.place(lines.candidate, lines.local_files, [lines.transcript], file, line)
    return found[:2] if found else None
