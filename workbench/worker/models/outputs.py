"""What a model returned, as a flat set of named values."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch

from workbench.core.result import Finding
from workbench.worker.runtime.tensors import comparable, dtype_name, leaves, tensors_in

Outputs = dict[str, Any]


class Named(dict[str, Any]):
    """Values that have their names already, updated inputs among them."""


def named(returned: Any) -> Outputs:
    return returned if isinstance(returned, Named) else leaves(returned, "output")


def flatten(returned: Any) -> Outputs:
    return {name: _plain(value) for name, value in named(returned).items()}


def with_inputs(outputs: Outputs, inputs: list[Any], names: Collection[str]) -> Outputs:
    """Adds the named inputs: one that the reference updates in place is an output too."""
    missing = set(names) - outputs.keys()
    return outputs | {name: _plain(tensor) for name, tensor in tensors_in(inputs).items() if name in missing}


def _plain(value: Any) -> Any:
    """Numbers become tensors, and a tensor becomes a plain one: a subclass could answer comparisons as it likes."""
    if isinstance(value, bool | int | float | complex | np.number | np.ndarray):
        value = torch.as_tensor(np.asarray(value))
    if not isinstance(value, torch.Tensor):
        return value
    with torch._C.DisableTorchFunctionSubclass():
        tensor = torch.Tensor.detach(value)
        if tensor.is_quantized:  # its values are its integers and its scale together
            return tensor.dequantize()
        return tensor if type(tensor) is torch.Tensor else tensor.as_subclass(torch.Tensor)


def comparable_tensors(outputs: Outputs) -> dict[str, torch.Tensor]:
    return {name: comparable(tensor) for name, tensor in only_tensors(outputs).items()}


def only_tensors(outputs: Outputs) -> dict[str, torch.Tensor]:
    return {name: value for name, value in outputs.items() if isinstance(value, torch.Tensor)}


def form_mismatch(expected: Outputs, got: Outputs) -> Finding | None:
    """The first difference that leaves nothing to compare element by element."""
    if expected.keys() != got.keys():
        message = f"The candidate returns {_listed(got)}, but the reference returns {_listed(expected)}."
        return Finding("wrong_structure", message, "error")
    for name, want in expected.items():
        have = got[name]
        if not isinstance(want, torch.Tensor) or not isinstance(have, torch.Tensor):
            if type(have) is not type(want) or have != want:
                message = f"The candidate's {name} is {_brief(have)}, but the reference's is {_brief(want)}."
                return Finding("wrong_structure", message, "error")
            continue
        for aspect, ours, theirs in (
            ("shape", list(want.shape), list(have.shape)),
            ("dtype", dtype_name(want.dtype), dtype_name(have.dtype)),
            ("device", want.device, have.device),
            ("layout", want.layout, have.layout),
        ):
            if ours != theirs:
                message = f"The candidate's {name} has {aspect} {theirs}, but the reference's has {ours}."
                return Finding(f"wrong_{aspect}", message, "error")
    return None


def _listed(outputs: Outputs) -> str:
    return "one value" if list(outputs) == ["output"] else ", ".join(list(outputs)[:8]) or "nothing"


def _brief(value: Any) -> str:
    return "a tensor" if isinstance(value, torch.Tensor) else repr(value)[:60]
