"""The function, class or operator that a file is entered by, and the module that is made of it."""

import copy
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from workbench.worker.models.calling.parameters import Parameters, arguments


class NoEntry(Exception):
    """The name leads to nothing that can be called with tensors. Its text finishes "The file ..."."""


class FunctionModel(nn.Module):
    """A function as a model."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        # Copying a model copies its attributes, but never a plain function, which an operator is not.
        self._call = lambda *args, **kwargs: function(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)


@dataclass(frozen=True)
class Entry:
    """What `Source.entry` names, or else the file's Model or ModelNew."""

    value: Any
    parameters: Parameters  # of a call of the model
    is_constructor: bool  # whether it is called with `get_init_inputs()` to make the model

    @classmethod
    def of_model(cls, constructor: Any) -> "Entry":
        """Model and ModelNew are constructors even if they are functions."""
        call = getattr(constructor, "forward", None)
        if call is None and isinstance(constructor, type):
            call = constructor.__call__
        return cls(constructor, Parameters.of(call, skipped=1) if call else Parameters(), is_constructor=True)

    @classmethod
    def named(cls, name: str, names: Mapping[str, Any]) -> "Entry":
        """`name` may have dots, as `Norm.apply` does, or be an operator's, as `mylib::norm` is. Raises `NoEntry`."""
        value = _look_up(name, names)
        owner = getattr(value, "__self__", None)
        if _is_autograd_function(owner) and value.__name__ == "apply":
            value = owner
        if _is_autograd_function(value):
            has_context = value.setup_context is torch.autograd.Function.setup_context
            return cls(value, Parameters.of(value.forward, skipped=int(has_context)), is_constructor=False)
        if isinstance(value, type):
            return cls.of_model(value)
        if type(value).__module__.startswith("triton.runtime"):
            raise NoEntry(f"has {name} as a Triton kernel, which needs a grid. Name the function that launches it")
        if not callable(value):
            raise NoEntry(f"has {name} as a value of type {type(value).__name__}, which cannot be called")
        call = value.forward if isinstance(value, nn.Module) else value
        return cls(value, Parameters.of(call), is_constructor=False)

    def build(self, init_inputs: Any) -> nn.Module:
        """A new model. `init_inputs` is what `get_init_inputs` returned."""
        if _is_autograd_function(self.value):
            return FunctionModel(functools.partial(_apply, self.value, self.parameters))
        if not self.is_constructor:
            return copy.deepcopy(self.value) if isinstance(self.value, nn.Module) else FunctionModel(self.value)
        is_module = isinstance(self.value, type) and issubclass(self.value, nn.Module)
        parameters = Parameters.of(self.value.__init__, skipped=1) if is_module else Parameters.of(self.value)
        positional, keywords = arguments(init_inputs, parameters)
        made = self.value(*positional, **keywords)
        return made if isinstance(made, nn.Module) else FunctionModel(made if callable(made) else made.forward)


def _look_up(name: str, names: Mapping[str, Any]) -> Any:
    first, *rest = name.replace("::", ".").split(".")
    try:
        start = getattr(torch.ops, first) if "::" in name else names[first]
        return functools.reduce(getattr, rest, start)
    except (KeyError, AttributeError):
        raise NoEntry(f"has no {name}") from None


def _is_autograd_function(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, torch.autograd.Function)


def _apply(function: Any, parameters: Parameters, /, *args: Any, **kwargs: Any) -> Any:
    """`apply` takes no keywords."""
    if kwargs:
        bound = parameters.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        args = bound.args
    return function.apply(*args)
