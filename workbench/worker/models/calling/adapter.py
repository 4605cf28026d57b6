"""Gives a model a `forward` that takes the flat list of inputs and returns every output."""

import copy
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils import _pytree as pytree

from workbench.worker.models.calling.buffers import Buffer, allocated, as_returned, holds_buffer
from workbench.worker.models.calling.convention import Convention
from workbench.worker.models.calling.parameters import Parameters
from workbench.worker.runtime.tensors import row_major_strides

# A parameter that the problem has no input for is taken for an output buffer only if its name says so.
_OUTPUT_NAME = re.compile(r"(?i)(.*_)?(out|output|result|dst|dest)s?(_.*|\d*)|[coyz]\d*")

_ADAPTER = "_workbench_adapter"  # the attribute of a model that has one

Supplier = Callable[[nn.Module], Any]  # an argument that is not among the inputs, from the model that is called


@dataclass(frozen=True)
class Answer:
    """The form of what the reference gives, for a candidate that gives the same by writing into buffers."""

    structure: pytree.TreeSpec
    outputs: tuple[Buffer, ...]
    buffers: tuple[int, ...] | None  # which buffer each output is; None if the answer holds anything else
    is_one_buffer: bool

    @classmethod
    def of(cls, returned: Any, written: list[torch.Tensor]) -> "Answer":
        """`written` is the buffers that the reference was given."""
        leaves, structure = pytree.tree_flatten(returned)
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        outputs = tuple(Buffer(tuple(t.shape), tuple(row_major_strides(t.shape)), t.dtype, t.device) for t in tensors)
        order = tuple(at for t in tensors for at, buffer in enumerate(written) if buffer is t)
        order = order if written else tuple(range(len(tensors)))
        is_one_buffer = isinstance(returned, torch.Tensor) and order == (0,)
        return cls(structure, outputs, order if len(order) == len(leaves) else None, is_one_buffer)


class _Call(NamedTuple):
    """A model's own arguments, before its buffers are allocated."""

    positional: list[Any]
    named: dict[str, Any]
    with_buffers: list[int | str]  # the positions and the names of those that hold any


def bare_call(model: Callable[..., Any], inputs: list[Any]) -> Callable[[], Any]:
    """The arguments are put in order now, so that the time of the call is the model's and not its adapter's."""
    if isinstance(model, nn.Module) and (adapter := vars(model).get(_ADAPTER)):
        return partial(model, adapter.arrange(model, inputs))
    return partial(model, *inputs)


@dataclass
class Adapter:
    """One model's way from the flat list of inputs to its own arguments, and from its buffers to its outputs."""

    convention: Convention
    parameters: Parameters
    left_out: frozenset[int] = frozenset()  # the buffers that the model does not take, since it returns its answer
    supplied: dict[str, Supplier] = field(default_factory=dict)
    answer: Answer | None = None

    @classmethod
    def for_reference(cls, convention: Convention) -> "Adapter":
        takes_all = convention.fits(convention.reference)
        return cls(convention, convention.reference, frozenset() if takes_all else convention.buffer_inputs)

    @classmethod
    def for_candidate(
        cls,
        convention: Convention,
        parameters: Parameters,
        model: nn.Module,
        reference_model: Callable[[], nn.Module] | None,
        reference_answer: Callable[[], Answer],
    ) -> "Adapter":
        """A candidate may also ask, by name, for the reference's defaults and weights, and for output buffers.

        `reference_model` is None for a candidate that has weights of its own. The two callables are costly.
        """
        adapter = cls(convention, parameters, _not_taken(convention, parameters))
        if not convention.fits(parameters, adapter.left_out):
            adapter._supply(model, reference_model, reference_answer)
        if convention.buffer_leaves:
            adapter.answer = reference_answer()
        return adapter

    def install(self, model: nn.Module) -> nn.Module:
        """A model that takes the inputs as they are is left as it is."""
        if not (self.convention.keywords or self.convention.buffer_leaves or self.supplied):
            return model

        def forward(model: Any, *inputs: Any) -> Any:
            is_arranged = len(inputs) == 1 and isinstance(inputs[0], _Call)
            return self.call(model.own_forward, inputs[0] if is_arranged else self.arrange(model, inputs))[0]

        # Bound methods follow a copy of the model, and its weights keep their names.
        vars(model).update({_ADAPTER: self}, own_forward=model.forward, forward=MethodType(forward, model))
        return model

    def __deepcopy__(self, memo: dict[int, Any]) -> "Adapter":
        """It holds nothing of one model's, so a model's copies share it."""
        return self

    def arrange(self, model: nn.Module, inputs: Any) -> _Call:
        count = self.convention.count
        positional = [value for at, value in enumerate(inputs[:count]) if at not in self.left_out]
        named = {name: inputs[at] for at, name in enumerate(self.convention.keywords, count) if at not in self.left_out}
        if self.supplied:
            named |= {name: supplier(model) for name, supplier in self.supplied.items()}
            for at, name in enumerate(self.parameters.positional):
                if name in self.supplied and at <= len(positional):
                    positional.insert(at, named.pop(name))
        arguments: list[tuple[int | str, Any]] = [*enumerate(positional), *named.items()]
        return _Call(positional, named, [place for place, value in arguments if holds_buffer(value)])

    def call(self, function: Callable[..., Any], arranged: _Call) -> tuple[Any, list[torch.Tensor]]:
        """The outputs, and the buffers that the model was given. This is timed with the model, so it does little."""
        positional, named, with_buffers = arranged
        if not with_buffers:
            return function(*positional, **named), []
        buffers: list[torch.Tensor] = []
        positional, named = positional.copy(), named.copy()
        for place in with_buffers:
            if isinstance(place, int):
                positional[place] = allocated(positional[place], buffers)
            else:
                named[place] = allocated(named[place], buffers)
        returned = function(*positional, **named)
        if returned is not None and returned is not buffers[0]:
            buffers = as_returned(buffers, returned)
        return self._outputs(returned, buffers), buffers

    def _outputs(self, returned: Any, buffers: list[torch.Tensor]) -> Any:
        """Every buffer is an output, whatever is returned: a model that is given one must fill it."""
        is_the_answer = self.answer.is_one_buffer if self.answer else returned is None or returned is buffers[0]
        if is_the_answer and len(buffers) == 1:
            return buffers[0]
        if self.answer and self.answer.buffers and len(self.answer.buffers) == len(buffers):
            return pytree.tree_unflatten([buffers[at] for at in self.answer.buffers], self.answer.structure)
        tensors = [leaf for leaf in pytree.tree_leaves(returned) if isinstance(leaf, torch.Tensor)]
        others = [buffer for buffer in buffers if not any(buffer is tensor for tensor in tensors)]
        if not tensors:
            return others[0] if len(others) == 1 else tuple(others)
        return (*others, *(returned if isinstance(returned, tuple) else [returned])) if others else returned

    def _supply(
        self, model: nn.Module, reference_model: Callable[[], nn.Module] | None, reference_answer: Callable[[], Answer]
    ) -> None:
        """Find a value for each parameter that the inputs leave open. If any has none, the call says what it lacks."""
        convention, parameters = self.convention, self.parameters
        given = [name for at, name in enumerate(convention.names) if at not in self.left_out]
        open_names = [name for name in parameters.named if name not in given and name not in parameters.defaults]
        defaults = convention.reference.defaults
        supplied = {name: _constant(defaults[name]) for name in open_names if name in defaults}
        if reference_model and (rest := [name for name in open_names if name not in supplied]):
            supplied |= _from_reference(rest, reference_model(), model)
        lacking = len(parameters.named) - len(parameters.defaults.keys() - given) - len(given) - len(supplied)
        rest = [name for name in open_names if name not in supplied]
        outputs = [name for name in rest if name in parameters.written or _OUTPUT_NAME.fullmatch(name)]
        if 0 < lacking <= len(outputs) and len((answer := reference_answer()).outputs) == lacking:
            self.answer = answer
            supplied |= dict(zip(outputs[-lacking:], map(_constant, answer.outputs), strict=True))
        self.supplied = supplied


def _not_taken(convention: Convention, parameters: Parameters) -> frozenset[int]:
    """The problem's buffers, if the candidate does without them."""
    buffers = convention.buffer_inputs
    names_one = any(convention.names[at] in parameters.named for at in buffers)
    if names_one or parameters.takes_any_number or not convention.fits(parameters, buffers):
        return frozenset()
    return buffers


def _constant(value: Any) -> Supplier:
    return lambda model: value


def _from_reference(names: list[str], reference: nn.Module, model: nn.Module) -> Mapping[str, Supplier]:
    """A function has no weights, so `model` holds copies for it. `fc.weight` is asked for as fc_weight or weight."""
    settings = {
        f"{prefix}.{name}".lstrip("."): value
        for prefix, module in reference.named_modules()
        for name, value in vars(module).items()
        if isinstance(value, int | float | str | tuple | torch.Tensor) and name != "training"
    }
    buffers = dict(reference.named_buffers())
    held = settings | buffers | dict(reference.named_parameters())
    found: dict[str, Supplier] = {}
    for name in names:
        paths = [path for path in held if path.replace(".", "_") == name]
        paths = paths or [path for path in held if path.endswith(f".{name}")]
        if len(paths) == 1:
            found[name] = _hold(model, paths[0], copy.deepcopy(held[paths[0]]), paths[0] in buffers)
    return found


def _hold(model: nn.Module, path: str, value: Any, is_buffer: bool) -> Supplier:
    """Under the reference's own name, by which the check pairs the two."""
    *parents, attribute = path.split(".")
    owner = model
    for parent in parents:
        if not hasattr(owner, parent):
            owner.add_module(parent, nn.Module())
        owner = owner.get_submodule(parent)
    if is_buffer:
        owner.register_buffer(attribute, value)
    else:
        setattr(owner, attribute, value)
    return lambda model: getattr(model.get_submodule(".".join(parents)), attribute)
