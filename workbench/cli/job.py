"""What the commands that run a job share: their common options, reading the files, and the exit code."""

import inspect
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from workbench.cli import display
from workbench.core.host import HostError, parse_host
from workbench.core.protocol import KEEP_VARIABLE
from workbench.core.request import DEFAULT_TIMEOUT_S, Action, Request, Source
from workbench.core.result import Result
from workbench.engine import Engine
from workbench.formats import problems
from workbench.history import History
from workbench.source import documents, projects
from workbench.source.projects import Project

PROBLEM_HELP = "A shipped problem's name, a KernelBench-format file, FILE.py:FUNCTION, or a published problem's folder."
ProblemOption = Annotated[str | None, typer.Option("--problem", help=PROBLEM_HELP)]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

Fields = dict[str, Any]


def _checked_host(text: str | None) -> str | None:
    try:
        if text is not None:
            parse_host(text)
    except HostError as error:
        raise typer.BadParameter(str(error)) from None
    return text


_HOST_HELP = "Run there, through ssh: user@box, or user@box:~/folder to say where the workbench is installed."
HostOption = Annotated[str | None, typer.Option("--host", metavar="SSH_HOST", help=_HOST_HELP, callback=_checked_host)]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", min=0.001, help="The limit for the job, builds included.")]
StockBuild = Annotated[bool, typer.Option("--stock-build", help="Build as stock load_inline does.")]


def _always(
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    stock_build: StockBuild = False,
    as_json: Json = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Stream the whole log to stderr.")] = False,
    host: HostOption = None,
) -> Fields:
    return {"timeout_s": timeout, "stock_build": stock_build, "as_json": as_json, "verbose": verbose, "host": host}


def job_command(action: Action, purpose: str, *groups: Callable[..., Fields]) -> Callable[..., None]:
    """A command with the parameters of all its groups. Each group turns its own into fields of the request."""
    parameters = {group: inspect.signature(group).parameters for group in (*groups, _always)}

    def command(**given: Any) -> None:
        fields: Fields = {}
        for group, names in parameters.items():
            fields |= group(**{name: given[name] for name in names})
        raise typer.Exit(_run(action, **fields))

    every = [parameter for group in parameters.values() for parameter in group.values()]
    command.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in every}
    command.__doc__ = purpose
    return command


def _run(
    action: Action, problem: str | None, candidate: Path, as_json: bool, verbose: bool, host: str | None, **fields: Any
) -> int:
    request = None
    try:
        path, entry = documents.file_and_entry(str(candidate))
        candidate = Path(path)
        source = replace(_read(candidate), entry=entry)
        reference, its_project = (None, Project()) if problem is None else _problem(problem)
        request = Request(action, source, reference, **fields)
        request = projects.attached(request, projects.read(candidate, source.text), its_project)
    except documents.DocumentError as error:
        result = Result("not_checked", str(error), action)
    else:
        cancel = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, frame: cancel.set())
        variables = {} if request.kind.runs_variants else {KEEP_VARIABLE: "0"}  # no second check will come
        with display.Progress(verbose) as progress, Engine(History(), host, variables) as engine:
            result = engine.run(request, progress.hear, cancel)
        if not verbose and not as_json and result.status != "compile_error":
            progress.show_end_of_log(result)
    if as_json:
        display.print_json(result)
    else:
        display.print_result(result, request)
    return result.exit_code


def _read(path: Path) -> Source:
    document = documents.read(path)
    _warn(document.encoding_warning)
    return _named_as_typed(document.source, path)


def _problem(key: str) -> tuple[Source, Project]:
    problem = problems.find(key)
    _warn(problem.encoding_warning)
    as_typed = Path(documents.file_and_entry(key)[0])
    return _named_as_typed(problem.source, as_typed) if problem.path else problem.short_source, problem.project


def _named_as_typed(source: Source, path: Path) -> Source:
    """With that name, a terminal can open the place that a diagnostic gives."""
    return replace(source, name=str(path).encode(errors="replace").decode())


def _warn(warning: str | None) -> None:
    if warning:
        display.console_for(stderr=True).print(f"Note: {warning}", style="yellow")
