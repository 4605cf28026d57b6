"""Diagnostics as you type for a helper module, which the candidate's own lint does not read as Python."""

import threading

from msgspec.structs import replace

from workbench.core.request import Request
from workbench.core.result import Result
from workbench.engine import Engine

# Its builds are left to the candidate's lint, which has their sources and headers.
_TOOLS = ("python", "pyflakes", "triton")


def with_helper(result: Result, request: Request, name: str | None, engine: Engine, cancel: threading.Event) -> Result:
    """The candidate's lint, with the messages for the local file of this name if it is a Python module."""
    helper = next((file for file in request.local_files if file.name == name and name.endswith(".py")), None)
    if helper is None or result.status == "cancelled":
        return result
    alone = engine.run(replace(request, candidate=helper, local_files=(), layout=None), cancel=cancel)
    found = (each for each in alone.diagnostics if each.tool in _TOOLS)
    return replace(result, diagnostics=tuple(dict.fromkeys((*result.diagnostics, *found))))
