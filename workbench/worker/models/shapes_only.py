"""Runs a model of any size in a moment on the CPU, by working out only the shapes of its large tensors."""

import math
from typing import Any

import torch

from workbench.worker.models.operators import OperatorMode
from workbench.worker.runtime.tensors import map_tensors, tensors_in

LARGE_ELEMENTS = 1 << 16


class ShapesOnly(OperatorMode):
    """Large and uninitialised tensors are made on the meta device, and so is all that is computed from them.

    Small ones keep their values, since host code reads lengths and offsets to choose its launches. Reading a value
    of the others is an error, and not a guess.
    """

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        is_unknown = any(tensor.is_meta for tensor in tensors_in([args, kwargs]).values())
        if is_unknown and name.endswith("_") and torch.Tag.inplace_view not in operator.tags:
            return args[0]
        if is_unknown or "empty" in name:
            args, kwargs = map_tensors(lambda tensor: tensor.to("meta"), [args, kwargs])
            return operator(*args, **kwargs | ({"device": torch.device("meta")} if "device" in kwargs else {}))
        size = next((each for each in args if isinstance(each, list | tuple)), ()) if "device" in kwargs else ()
        if math.prod(size) < LARGE_ELEMENTS:
            return operator(*args, **kwargs)
        # Many operators for the meta device are written in Python, and take seconds to import.
        dtype = operator(*([0] if each is size else each for each in args), **kwargs).dtype
        return torch.empty(size, dtype=dtype, device="meta")
