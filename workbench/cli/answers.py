"""How the commands that run no single job answer, and fail."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import typer

from workbench.batch.jobs import BatchError
from workbench.cli import display
from workbench.core.result import Status
from workbench.engine import EngineError
from workbench.history import HistoryError


def answer(status: Status, summary: str) -> dict[str, Any]:
    """The keys that every command's JSON has."""
    return {"status": status, "summary": summary, "diagnostics": [], "findings": [], "builds": [], "timings": []}


@contextmanager
def reporting(as_json: bool) -> Iterator[None]:
    try:
        yield
    except (BatchError, EngineError, HistoryError) as error:
        if as_json:
            display.print_json(answer("not_checked", str(error)))
        else:
            typer.echo(str(error), err=True)
        raise typer.Exit(2) from None
