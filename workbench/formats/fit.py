"""How well a candidate's model fits a problem's, from the two texts alone."""

import ast
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass

from workbench.formats.problems import OpenedProblem
from workbench.source.python_text import parse_or_none

_LAYER = re.compile(r"\bnn\.([A-Z]\w+)")


@dataclass(frozen=True)
class _Parameters:
    """A method's positional parameters, without `self`."""

    names: tuple[str, ...]
    least: int
    most: float

    def overlaps(self, other: "_Parameters") -> bool:
        """Whether some number of arguments suits both."""
        return max(self.least, other.least) <= min(self.most, other.most)


_ANY = _Parameters((), 0, math.inf)  # of a method that is inherited, absent or unreadable


@dataclass(frozen=True)
class _Model:
    constructor: _Parameters
    forward: _Parameters
    layers: frozenset[str]  # those of torch.nn that it names


@dataclass(frozen=True, order=True)
class _Fit:
    """Greater is better, by the fields in their order."""

    accepts_arguments: bool
    same_parameters: bool
    shared_layers: int


@dataclass(frozen=True)
class Mismatch:
    """A sign that a candidate was written for another problem."""

    reason: str
    better: OpenedProblem | None  # the problem that it fits, if one is known


def mismatch(candidate_text: str, problem: OpenedProblem | None, others: Iterable[OpenedProblem]) -> Mismatch | None:
    """None if the candidate may well answer `problem`, or if the texts do not tell."""
    model = _model_in(candidate_text, "ModelNew")
    present = _fit(model, problem) if model and problem else _Fit(True, False, 0)
    if model is None or present is None:
        return None
    fits = [(fit, other) for other in others if (fit := _fit(model, other))]
    best, better = max(fits, key=lambda pair: pair[0], default=(present, None))
    if better and best > present and best.accepts_arguments and best.same_parameters:
        than = f" better than {problem.name}" if problem else ""
        return Mismatch(f"Its constructor fits {better.name}{than}.", better)
    if problem and not present.accepts_arguments:
        return Mismatch(f"Its ModelNew does not take the arguments of {problem.name}'s Model.", None)
    return None


def _fit(model: _Model, problem: OpenedProblem) -> _Fit | None:
    reference = _model_in(problem.source.text, "Model")
    if reference is None:
        return None
    return _Fit(
        model.constructor.overlaps(reference.constructor) and model.forward.overlaps(reference.forward),
        bool(model.constructor.names) and model.constructor.names == reference.constructor.names,
        len(model.layers & reference.layers),
    )


def _model_in(text: str, name: str) -> _Model | None:
    """Read without parsing the file, since code from a chat often arrives with its indentation lost."""
    found = re.search(rf"^class {name}\b(.*?)(?=^class |\Z)", text, re.MULTILINE | re.DOTALL)
    if found is None:
        return None
    body = found[1]
    return _Model(_parameters(body, "__init__"), _parameters(body, "forward"), frozenset(_LAYER.findall(body)))


def _parameters(class_body: str, method: str) -> _Parameters:
    header = re.search(rf"def {method}(\(.*?\))\s*(?:->[^:]*)?:", class_body, re.DOTALL)
    tree = parse_or_none(f"def method{header[1]}: pass") if header else None
    if tree is None or not isinstance(function := tree.body[0], ast.FunctionDef):
        return _ANY
    arguments = function.args
    names = tuple(argument.arg for argument in (*arguments.posonlyargs, *arguments.args))[1:]
    return _Parameters(names, len(names) - len(arguments.defaults), math.inf if arguments.vararg else len(names))
