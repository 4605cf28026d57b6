"""Finds a candidate's calls of load_inline and load, and their arguments, without executing it."""

import posixpath
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, Literal

from msgspec.structs import replace

from workbench.core.record import Record
from workbench.core.request import Source
from workbench.source.embedded.evaluator.library import OUTSIDE, ROOT
from workbench.source.embedded.evaluator.program import Call
from workbench.source.embedded.evaluator.values import UNKNOWN, is_known
from workbench.source.embedded.source_map import SourceMap

# They change nothing that the compilers see, so they need not be known.
_IGNORED = ("verbose", "build_directory", "keep_intermediates")


class StaticCall(Record, frozen=True):
    """A call of load_inline or load as plain data. `kwargs` has each argument that is known, by its name."""

    function: Literal["load_inline", "load"]
    line: int
    end_line: int
    kwargs: dict[str, Any]
    unresolved: str | None = None  # why the call cannot be built from the text alone
    helper: str | None = None  # the local file that makes it, unless the candidate does

    @property
    def place(self) -> tuple[int | None, tuple[str, int] | None]:
        """As a transcript's `call_line` and `helper_call`."""
        return (None, (self.helper, self.line)) if self.helper else (self.line, None)


def find_calls(candidate: Source, local_files: Sequence[Source] = (), arch: str | None = None) -> list[StaticCall]:
    """Calls in helpers, and in code that does not run, count too. Paths come out relative to the candidate's folder.

    `arch`, such as "sm_90", answers a file that asks torch for the GPU's compute capability.
    """
    found: list[StaticCall] = []
    builders = [file for file in local_files if file.name.endswith(".py") and "cpp_extension" in file.text]
    for helper in (None, *(file for file in builders if file.text != candidate.text)):
        sources = SourceMap(helper or candidate, tuple(local_files), arch, is_helper=bool(helper))
        for call in sources.calls:
            static = replace(_static(call, set(sources.files)), helper=helper.name if helper else None)
            if static not in found:
                found.append(static)
    return found


def _static(call: Call, local_names: set[str]) -> StaticCall:
    given = {str(name): value for name, value in call.arguments.items() if name is not UNKNOWN and name not in _IGNORED}
    if "name" in given and not is_known(given["name"]):
        given["name"] = f"extension_at_line_{call.node.lineno}"  # often a hash of the source
    climb = max((name.split("/").count("..") for name in local_names), default=0)
    kwargs = {name: _plain(value, climb) for name, value in given.items() if is_known(value)}
    sources = kwargs.get("sources", [])
    paths = [str(path) for path in (sources if isinstance(sources, list | tuple) else [sources])]
    unresolved = None
    if UNKNOWN in call.arguments:
        unresolved = "its arguments are known only when the file runs"
    elif unknown := [name for name in given if name not in kwargs]:
        unresolved = f"{' and '.join(unknown)} {'are' if unknown[1:] else 'is'} known only when the file runs"
    elif outside := [name for name, value in kwargs.items() if ascii(OUTSIDE)[1:-1] in ascii(value)]:
        unresolved = f"{outside[0]} names a path outside the candidate's folder"
    elif absent := [path for path in paths if posixpath.normpath(path) not in local_names]:
        unresolved = f"{absent[0]} is not in the candidate's folder"
    return StaticCall(call.function, call.node.lineno, call.node.end_lineno or call.node.lineno, kwargs, unresolved)


def _plain(value: Any, climb: int) -> Any:
    """`climb` is how far above the candidate's folder its files go. A path that goes further stays marked."""
    if isinstance(value, str | PurePosixPath):
        text = str(value).replace(f"{ROOT}/", "").replace(ROOT, ".")
        for levels, folder in enumerate(PurePosixPath(ROOT).parents[:-1][:climb], 1):
            text = text.replace(str(folder), "/".join([".."] * levels))
        return text
    if isinstance(value, list | tuple):
        return type(value)(_plain(item, climb) for item in value)
    if isinstance(value, dict):
        return {_plain(key, climb): _plain(item, climb) for key, item in value.items()}
    return value
