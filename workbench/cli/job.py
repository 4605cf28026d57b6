"""Turns a command's arguments into a request, runs it, and exits with its code."""

import signal
import threading
from pathlib import Path
from typing import Any, NoReturn

import typer
from msgspec.structs import replace

from workbench import catalog, engine
from workbench.cli import display
from workbench.core import documents
from workbench.core.request import Action, Request, Source
from workbench.core.result import Result


def run_job(
    action: Action, problem: str | None, candidate: Path, as_json: bool, verbose: bool, **fields: Any
) -> NoReturn:
    request = None
    try:
        source = _read(candidate)
        local_files = documents.local_files(candidate, source.text)
        request = Request(action, source, None if problem is None else _problem(problem), local_files, **fields)
    except documents.DocumentError as error:
        result = Result("not_checked", str(error), action)
    else:
        cancel = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, frame: cancel.set())
        with display.Progress(verbose) as progress:
            result = engine.run(request, progress.hear, cancel)
        if not verbose and not as_json and result.status != "compile_error":
            progress.show_end_of_log(result)
    if as_json:
        display.print_json(result)
    else:
        display.print_result(result, request)
    raise typer.Exit(result.exit_code)


def parse_settings(settings: list[str] | None) -> dict[str, str]:
    overrides = {}
    for setting in settings or []:
        name, equals, value = setting.partition("=")
        if not equals or not name.strip().isidentifier():
            raise typer.BadParameter(f"{setting!r} is not NAME=VALUE, such as N=4.", param_hint="--set")
        overrides[name.strip()] = value
    return overrides


def _read(path: Path) -> Source:
    """Named as it was typed, so that a terminal can open the place that a diagnostic gives."""
    return replace(documents.read(path).source, name=str(path).encode(errors="replace").decode())


def _problem(name: str) -> Source:
    shipped = {problem.name: problem.source for problem in catalog.problems()}
    if name in shipped:
        return shipped[name]
    if not Path(name).exists():
        raise documents.DocumentError(f"{name!r} is neither a file nor a shipped problem ({', '.join(shipped)}).")
    return _read(Path(name))
