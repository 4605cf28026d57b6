"""What a callable takes, and how the value of `get_inputs` or `get_init_inputs` becomes its arguments."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Any

import torch
from torch._library.custom_ops import CustomOpDef

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_ANYTHING = Signature([Parameter("args", Parameter.VAR_POSITIONAL), Parameter("kwargs", Parameter.VAR_KEYWORD)])


@dataclass(frozen=True)
class Parameters:
    """A callable's parameters. One that does not tell, as a compiled function does not, takes anything."""

    signature: Signature = _ANYTHING
    written: frozenset[str] = frozenset()  # those that an operator's schema marks as changed

    @classmethod
    def of(cls, function: Callable[..., Any], skipped: int = 0) -> "Parameters":
        """`skipped` leaves out `self` or `ctx`."""
        try:
            if (schema := _schema(function)) is not None:
                return _from_schema(schema)
            signature = inspect.signature(function)
        except (TypeError, ValueError):
            return cls()
        parameters = list(signature.parameters.values())
        kept = [each for at, each in enumerate(parameters) if at >= skipped or each.kind not in _POSITIONAL]
        return cls(Signature(kept))

    @property
    def positional(self) -> list[str]:
        return [name for name, each in self.signature.parameters.items() if each.kind in _POSITIONAL]

    @property
    def named(self) -> list[str]:
        return [name for name, each in self.signature.parameters.items() if each.kind not in _VARIADIC]

    @property
    def defaults(self) -> dict[str, Any]:
        parameters = self.signature.parameters
        return {name: each.default for name, each in parameters.items() if each.default is not Parameter.empty}

    @property
    def takes_any_number(self) -> bool:
        return any(each.kind == Parameter.VAR_POSITIONAL for each in self.signature.parameters.values())

    def accept(self, count: int, keywords: Iterable[str] = ()) -> bool:
        """Whether a call with this many positional arguments and these keywords is complete."""
        try:
            self.signature.bind(*range(count), **dict.fromkeys(keywords))
        except TypeError:
            return False
        return True


def arguments(made: Any, parameters: Parameters) -> tuple[list[Any], dict[str, Any]]:
    """A dict is keywords, and a pair of a list and a dict is both kinds, unless the callable takes them as they are."""
    as_they_are = list(made) if isinstance(made, list | tuple) else [made]
    match made:
        case Mapping():
            positional, keywords = [], made
        case [list() | tuple() as given, Mapping() as keywords]:
            positional = list(given)
        case _:
            return as_they_are, {}
    if not all(isinstance(name, str) for name in keywords):
        return as_they_are, {}
    # A buffer among the keywords may be for the candidate alone.
    wanted = [name for name in keywords if name in parameters.named or not name.startswith("out")]
    fits = parameters.accept(len(positional), keywords) or parameters.accept(len(positional), wanted)
    if parameters.accept(len(as_they_are)) and not fits:
        return as_they_are, {}
    return positional, dict(keywords)


def _schema(function: Any) -> torch.FunctionSchema | None:
    if isinstance(function, CustomOpDef):
        function = function._opoverload
    if isinstance(function, torch._ops.OpOverloadPacket) and len(overloads := function.overloads()) == 1:
        function = getattr(function, overloads[0])
    return function._schema if isinstance(function, torch._ops.OpOverload) else None


def _from_schema(schema: torch.FunctionSchema) -> Parameters:
    parameters = [
        Parameter(
            each.name,
            Parameter.KEYWORD_ONLY if each.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
            default=each.default_value if each.has_default_value() else Parameter.empty,
        )
        for each in schema.arguments
    ]
    written = frozenset(each.name for each in schema.arguments if each.alias_info and each.alias_info.is_write)
    return Parameters(Signature(parameters), written)
