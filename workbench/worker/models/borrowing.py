"""Lends a candidate the names of the problem that it reads and never defines.

KernelBench runs both files in one namespace, so its answers rely on the problem's imports, constants and classes.
"""

import copy
import symtable
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from workbench.source import published_text
from workbench.worker.models.problem import Problem
from workbench.worker.runtime import workspace
from workbench.worker.runtime.tensors import tensors_in

# Every class has these, so defining them changes nothing.
_BOOKKEEPING = {"__module__", "__doc__", "__annotations__", "__firstlineno__", "__static_attributes__"}


class Loan:
    """The borrowed names. Classes and functions come from a second run of the problem's file, and data is copied,
    so nothing that the candidate does to them reaches the reference.
    """

    def __init__(self, problem: Problem, candidate_text: str) -> None:
        self._problem = problem
        wanted = sorted(_undefined_names(candidate_text) & problem.names.keys())
        self.names = [name for name in wanted if not name.startswith("__")]
        if any(_is_defined_by(problem, problem.names[name]) for name in self.names):
            self._namespace = _second_run(problem)
            self._namespace |= _data(problem, list(problem.names))  # a tensor drawn at module level is the same in both
        else:
            self._namespace = {name: problem.names[name] for name in self.names} | _data(problem, self.names)

    @property
    def values(self) -> dict[str, Any]:
        return {name: self._namespace[name] for name in self.names}

    def follow(self, problem: Problem) -> None:
        """Give the borrowed classes and functions the data of the problem at another size."""
        if problem is not self._problem:
            self._problem = problem
            self._namespace |= _data(problem, list(self._namespace))


def own_copy(arguments: Any) -> Any:
    """The constructor's arguments, whose lists and settings the reference may hold too. Tensors are not copied."""
    try:
        return copy.deepcopy(arguments, {id(tensor): tensor for tensor in tensors_in(arguments).values()})
    except (TypeError, RuntimeError):  # such as a module, or a lock
        return arguments


def is_only_the_reference(model_class: Any, problem: Problem, candidate_path: Path) -> bool:
    """Whether it is the reference, borrowed or imported, or a subclass that overrides none of it."""
    if model_class is problem.entry.value:
        return True
    if not isinstance(model_class, type) or not isinstance(problem.entry.value, type):
        return _is_same_definition(model_class, problem)
    if _is_same_definition(model_class, problem):
        return True
    for depth, base in enumerate(model_class.__mro__):
        file = getattr(sys.modules.get(base.__module__), "__file__", None)
        is_reference = base.__name__ == problem.entry.value.__name__ or not problem.source.entry
        is_copy = file and base.__module__ != candidate_path.stem and _holds_problem(Path(file), problem)
        if (is_reference and is_copy) or base is problem.entry.value:  # which both may import from one helper
            own = {name for subclass in model_class.__mro__[:depth] for name in vars(subclass)} - _BOOKKEEPING
            return not any(hasattr(base, name) for name in own)
    return False


def _is_same_definition(value: Any, problem: Problem) -> bool:
    """The reference itself, from another run of the problem's text."""
    name = getattr(problem.entry.value, "__qualname__", None)
    if not problem.source.entry or name in (None, "<lambda>") or getattr(value, "__qualname__", None) != name:
        return False
    file = getattr(sys.modules.get(value.__module__), "__file__", None)
    return "<locals>" not in value.__qualname__ and bool(file) and _holds_problem(Path(str(file)), problem)


def _holds_problem(file: Path, problem: Problem) -> bool:
    """The problem's own file, or the same text as a module beside the candidate."""
    space = workspace.current()
    source = space.sources.get(str(file)) if space else None
    reference = published_text.reference_of(problem.source.text)
    return file == problem.path or (source is not None and source.text.rstrip() == reference.rstrip())


def _undefined_names(text: str) -> set[str]:
    top = symtable.symtable(text, "candidate", "exec")
    scopes, read = [top], set()
    for scope in scopes:  # grows while it is read
        scopes.extend(scope.get_children())
        read |= {name.get_name() for name in scope.get_symbols() if name.is_global() and name.is_referenced()}
    return read - {name.get_name() for name in top.get_symbols() if name.is_assigned() or name.is_imported()}


def _is_defined_by(problem: Problem, value: Any) -> bool:
    return getattr(value, "__module__", None) == problem.path.stem


def _second_run(problem: Problem) -> dict[str, Any]:
    registered = sys.modules[problem.path.stem]
    try:
        return problem.resized({}).names
    finally:
        sys.modules[problem.path.stem] = registered


def _data(problem: Problem, names: list[str]) -> dict[str, Any]:
    """Copies of those values that are neither code nor modules."""
    copies = {}
    for name in names:
        value = problem.names.get(name)
        if name in problem.names and not (name.startswith("__") or callable(value) or isinstance(value, ModuleType)):
            with suppress(TypeError, RuntimeError):  # such as a lock, or a tensor inside an autograd graph
                copies[name] = copy.deepcopy(value)
    return copies
