"""A problem in someone else's format, as one text: its reference, unchanged, and then a footer of plain data.

The reference keeps its line numbers. The footer has the sizes as constants, `WORKLOADS`, and `PUBLISHED`, from which
the worker knows how to call and to judge. So a request, a stored run and a remote host need nothing but this text.
"""

import ast
import functools
import keyword
import re
import symtable
from collections.abc import Iterable, Mapping
from pathlib import PurePath
from typing import Any

import msgspec

from workbench.core.published import Published, SolProblem
from workbench.core.request import Source

_FOOTER = "\n\n# Kernel Workbench read the rest from the problem's other files.\n"
_RECORD = "PUBLISHED = "
_RESERVED = {
    *("PUBLISHED", "PRESETS", "WORKLOADS", "CHECK_ONLY_WORKLOADS", "INPUT_RANGE", "SCRATCH_INPUTS", "MODEL_DTYPE"),
    *("Model", "get_inputs", "get_init_inputs"),
}


def with_footer(reference: str, published: Published, assignments: Mapping[str, Any]) -> str:
    """Raises ValueError for a value that Python has no literal for, such as a date or a NaN."""
    lines = [f"{name} = {value!r}" for name, value in assignments.items()]
    lines.append(f"{_RECORD}{msgspec.to_builtins(published)!r}")
    for line in lines:
        try:
            ast.literal_eval(line.partition(" = ")[2])
        except (SyntaxError, ValueError, RecursionError):
            raise ValueError("it has a value that is not a finite number, a text or a list of these") from None
    return reference.rstrip("\n") + "\n" + _FOOTER + "\n".join(lines) + "\n"


def reference_of(text: str) -> str:
    """The part of a problem's text that its author wrote."""
    return text.rpartition(_FOOTER)[0] or text


@functools.lru_cache(maxsize=8)
def published_in(text: str) -> Published | None:
    """None for a problem in the workbench's own format."""
    _, found, footer = text.rpartition(_FOOTER)
    if not found:
        return None
    try:
        published: Published = msgspec.convert(ast.literal_eval(footer.rpartition(f"\n{_RECORD}")[2]), Published)
    except (SyntaxError, ValueError, RecursionError):
        return None
    return published


def name_of(problem: Source) -> str:
    """What a problem is called. A folder's name has no suffix to drop."""
    path = PurePath(problem.name)
    return path.name if published_in(problem.text) else path.stem


def reference_file(problem: Source) -> str:
    """The file that holds the lines of a problem's reference."""
    if (published := published_in(problem.text)) is None:
        return problem.name
    file = "definition.json[reference]" if isinstance(published, SolProblem) else "reference.py"
    return str(PurePath(problem.name, file))


def constant_names(reference: str, wanted: Iterable[str]) -> dict[str, str]:
    """A constant for each name. It is the name itself, unless the reference means something else by that."""
    scopes, taken = [symtable.symtable(reference, "reference", "exec")], set(_RESERVED)
    for scope in scopes:  # grows while it is read
        scopes.extend(scope.get_children())
        taken |= {symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()}
    names = {}
    for name in wanted:
        constant = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
        while constant in taken or keyword.iskeyword(constant):
            constant += "_"
        taken.add(constant)
        names[name] = constant
    return names
