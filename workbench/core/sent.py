"""Says which files went to the worker with a request."""

from typing import Literal

from msgspec.structs import replace

from workbench.core.record import Record
from workbench.core.request import Request, Source

_NAMED_IN_LOG = 20


class SentFile(Record):
    """A file besides the candidate and the problem, named as diagnostics name it."""

    name: str
    size_bytes: int
    used_by: Literal["candidate", "problem", "both"]


def sent_files(request: Request) -> tuple[SentFile, ...]:
    own = {file.name: file for file in request.local_files}
    problems = {request.name_of_problem_file(file.name): file for file in request.problem_files}
    return tuple(
        SentFile(name, file.size_bytes, "problem" if name not in own else "both" if name in problems else "candidate")
        for name, file in (own | problems).items()
    )


def size_text(size_bytes: int) -> str:
    if size_bytes < 1000:
        return f"{size_bytes} byte{'s' * (size_bytes != 1)}"
    return f"{size_bytes / 1e3:.3g} kB" if size_bytes < 999_500 else f"{round(size_bytes / 1e6, 1):g} MB"


def total_text(files: tuple[SentFile, ...]) -> str:
    """As in "3 files, 12 kB"."""
    return f"{len(files):,} file{'s' * (len(files) != 1)}, {size_text(sum(file.size_bytes for file in files))}"


def summary_text(files: tuple[SentFile, ...], most_names: int) -> str:
    """One line, or nothing if there are no files."""
    more = f" and {len(files) - most_names:,} more" if len(files) > most_names else ""
    names = ", ".join(file.name for file in files[:most_names])
    return f"Also sent ({total_text(files)}): {names}{more}" if files else ""


def all_sources(request: Request) -> list[Source]:
    """Every file of a request, once, under the name that diagnostics give it."""
    problems = (replace(file, name=request.name_of_problem_file(file.name)) for file in request.problem_files)
    own = [request.candidate, *request.local_files]
    return [*own, *filter(None, [request.problem]), *(file for file in problems if file not in own)]


def withheld_text(request: Request) -> str:
    """Names the files that were kept back. Empty if there are none."""
    if request.layout is None:
        return ""
    names = [*request.layout.candidate.withheld, *map(request.name_of_problem_file, request.layout.problem.withheld)]
    return f"Not sent, as a file that may hold secrets: {', '.join(dict.fromkeys(names))}." if names else ""


def log_text(request: Request) -> str:
    """The lines for the log. Empty if only the candidate and the problem went."""
    lines = summary_text(sent_files(request), _NAMED_IN_LOG), withheld_text(request)
    return "".join(f"{line}\n" for line in lines if line)
