"""A candidate's own copies of the problem's constants, which follow when the problem is resized.

Many candidates begin as a copy of the problem's file. A copy is a module-level name with the problem's own value.
"""

import ast
from collections.abc import Mapping
from types import CodeType
from typing import Any

from workbench.source import constants
from workbench.worker.models.problem import Problem


class CopiedConstants:
    """Gives the copies their values as the candidate's file is executed, and again for each later size."""

    def __init__(self, text: str, problem: Problem | None, borrowed: Mapping[str, Any]) -> None:
        self._text = text
        self._loaded_for = problem
        self._values = dict(borrowed)  # the problem's present value for each name that the candidate has too

    def tree(self) -> ast.Module:
        """The candidate's module, in which each copy of a resized constant takes the new value where it is set."""
        if (problem := self._loaded_for) is None:
            return ast.parse(self._text)
        now = problem.constants()
        own = {name: now[name] for name in constants.assigned_names(self._text) if name in now}
        self._values |= own
        written = problem.as_written().constants() if own else {}
        changes = {name: (written[name], new) for name, new in own.items() if written.get(name, new) != new}
        return constants.following(self._text, changes)

    def follow(self, module: dict[str, Any], problem: Problem) -> None:
        """Move the copies, and the constants that were borrowed, to another size without executing the file again.

        Only those move that the reference's model reads as well. For any other, a candidate that reads it has a fixed
        size, which Check Shapes is there to find. One that the file has already built something from cannot move.
        """
        now, known = problem.constants(), self._values
        if all(now.get(name, value) == value for name, value in known.items()):
            return
        for name in (known.keys() & now.keys() & _read_by_model(problem)) - constants.read_on_import(self._text):
            if type(module.get(name)) is type(known[name]) and module[name] == known[name]:
                module[name] = known[name] = now[name]


def _read_by_model(problem: Problem) -> set[str]:
    """The global names that the problem's functions and classes use, apart from those that make its inputs."""
    module = compile(problem.source.text, "problem", "exec", dont_inherit=True)
    pending = [code for code in _nested(module) if code.co_name not in ("get_inputs", "get_init_inputs")]
    names: set[str] = set()
    for code in pending:
        names.update(code.co_names)
        pending += _nested(code)
    return names


def _nested(code: CodeType) -> list[CodeType]:
    return [each for each in code.co_consts if isinstance(each, CodeType)]
