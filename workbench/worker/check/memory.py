"""Marks memory, so that what a kernel never wrote, and what it wrote out of bounds, both show."""

import sys
import traceback
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal

import torch

from workbench.core.request import InputLayout
from workbench.core.result import Finding
from workbench.worker.models.operators import TORCH_NAMESPACES, OperatorMode
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.tensors import (
    bits,
    checksum_of_all,
    cloned,
    copy_into,
    copy_of,
    identical,
    map_tensors,
    pieces,
    row_major_strides,
    tensors_in,
)

# A kernel may well write the value of the first. An element that has each in turn was never written.
Poison = Literal["first", "second"]
Pass = Literal["inference", "training", "backward"]  # the first two are forward passes

GUARD_BYTES = 16 * 1024
# A guarded tensor lives until the forward pass ends, so a deep model's temporaries are guarded only up to this sum.
GUARDED_LIMIT_BYTES = 2 << 30
_ALLOCATORS = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
# These get a guard band, but keep their values.
_FILLERS = ("clone", *(form.format(fill) for fill in ("zeros", "ones", "full") for form in ("{}", "{}_like", "new_{}")))


def _poison_byte(dtype: torch.dtype) -> int:
    """All ones is a NaN in every floating-point type, and not one that arithmetic makes."""
    return 0xFF if dtype.is_floating_point or dtype.is_complex else 0x5A


def _poison_bits(tensor: torch.Tensor, poison: Poison) -> int:
    """The value of `bits(tensor)` in a poisoned element."""
    dtype = bits(tensor).dtype
    pattern = bytes([_poison_byte(tensor.dtype)]) * dtype.itemsize
    if poison == "second":
        is_nan = pattern[0] == 0xFF and dtype.itemsize > 1
        pattern = b"\xfe" + pattern[1:] if is_nan else b"\xa5" * dtype.itemsize
    return int.from_bytes(pattern, "little", signed=dtype.is_signed)


def poisoned(tensor: torch.Tensor, poison: Poison) -> torch.Tensor | None:
    """Which elements equal the poison, in the shape of `comparable(tensor)`. None if none does."""
    if tensor.layout != torch.strided:
        return None
    values, pattern = bits(tensor), _poison_bits(tensor, poison)
    return values == pattern if any((values[box] == pattern).any() for box in pieces(values)) else None


@dataclass
class _Guarded:
    """A tensor with poison before and after it."""

    tensor: torch.Tensor
    before: torch.Tensor
    after: torch.Tensor

    @classmethod
    def like(cls, model: torch.Tensor, device: torch.device, strides: list[int], lead_bytes: int) -> "_Guarded":
        extent = 1 + sum((size - 1) * stride for size, stride in zip(model.shape, strides, strict=True))
        end = lead_bytes + extent * model.element_size()
        raw = torch.full((end + GUARD_BYTES,), _poison_byte(model.dtype), dtype=torch.uint8, device=device)
        tensor = torch.empty(0, dtype=model.dtype, device=device)
        tensor.set_(raw.untyped_storage(), lead_bytes // model.element_size(), model.shape, strides)
        return cls(tensor, raw[:lead_bytes], raw[end:])

    def breach(self) -> str | None:
        for side, band in (("before the start", self.before), ("past the end", self.after)):
            if (band != _poison_byte(self.tensor.dtype)).any():
                return side
        return None


def _strides(tensor: torch.Tensor, layout: InputLayout) -> list[int]:
    shape = list(tensor.shape)
    if layout == "transposed":
        return row_major_strides(shape[::-1])[::-1]
    if layout == "padded rows" and shape:
        return row_major_strides([*shape[:-1], shape[-1] + 4]) if len(shape) > 1 else [2]
    return list(tensor.stride())  # a slice of a wider tensor keeps its gaps, and an expanded one its zero strides


class GuardedInputs:
    """The candidate's own copy of the inputs, each between two bands of poison."""

    def __init__(self, originals: list[Any], layout: InputLayout) -> None:
        self._originals = tensors_in(originals)
        guarded: dict[int, _Guarded] = {}

        def guard(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.layout != torch.strided or not tensor.numel():
                return copy_of(tensor)
            lead_bytes = GUARD_BYTES + (tensor.element_size() if layout == "misaligned" else 0)
            copy = _Guarded.like(tensor, tensor.device, _strides(tensor, layout), lead_bytes)
            guarded[id(copy.tensor)] = copy
            distinct = tuple(slice(None if stride else 1) for stride in copy.tensor.stride())
            copy_into(copy.tensor[distinct], tensor.detach()[distinct])
            return copy.tensor.requires_grad_(tensor.requires_grad)

        self.values: list[Any] = map_tensors(guard, originals)
        self._copies = tensors_in(self.values)
        self._guarded = {name: guarded[id(tensor)] for name, tensor in self._copies.items() if id(tensor) in guarded}

    def findings(self, writable: Collection[str], after: Pass = "inference") -> list[Finding]:
        """The candidate may change the inputs that are `writable`: those that the reference updates, and scratch."""
        found = [
            Finding("out_of_bounds_write", f"The candidate wrote {side} of {name}.", "error")
            for name, guarded in self._guarded.items()
            if (side := guarded.breach())
        ]
        for name, copy in self._copies.items():
            if name not in writable and not identical(self._originals[name], copy):
                found.append(_mutated(name, after))
        return found


class BareInputs:
    """The inputs themselves, where there is no room for a copy. A write into them shows; one beside them does not."""

    def __init__(self, originals: list[Any]) -> None:
        self.values = originals
        self._checksums = {name: checksum_of_all(tensor) for name, tensor in tensors_in(originals).items()}

    def findings(self, writable: Collection[str], after: Pass = "inference") -> list[Finding]:
        tensors = {name: tensor for name, tensor in tensors_in(self.values).items() if name not in writable}
        changed = (name for name, tensor in tensors.items() if checksum_of_all(tensor) != self._checksums.get(name))
        return [_mutated(name, after) for name in changed]


def _mutated(name: str, after: Pass) -> Finding:
    advice = "If that is meant, list it in the problem's SCRATCH_INPUTS."
    if after == "backward":
        message = f"The candidate's backward overwrites {name}. That is safe only if nothing else reads it later."
        return Finding("input_overwritten", f"{message} {advice}")
    message = f"The candidate changed {name}, which the reference leaves alone."
    if after == "training":
        message += f" It does so only when gradients are wanted. {advice}"
    return Finding("input_mutated", message, "error")


def _inside_compiled_graph() -> bool:
    """Whether torch.compile is making a CUDA graph. It raises if anyone else holds memory that is allocated then."""
    trees = sys.modules.get("torch._inductor.cudagraph_trees")
    return trees is not None and any(frame.f_globals is vars(trees) for frame, _ in traceback.walk_stack(None))


class PoisonedAllocations(OperatorMode):
    """Fills what `torch::empty` returns with poison, and puts a guard band after it.

    Fresh memory otherwise holds whatever was last there, which may well be the reference's answer.
    """

    opens_python_operators = False  # `call` opens every operator of the candidate's

    def __init__(self, poison: Poison, on_custom_operator: Callable[[], None]) -> None:
        super().__init__()
        self._poison: Poison = poison
        self._on_custom_operator = on_custom_operator
        self._guarded: list[tuple[_Guarded, torch.Size]] = []
        self._guarded_bytes = 0

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if operator.namespace not in TORCH_NAMESPACES and (given := tensors_in([args, kwargs])):
            # The candidate's own operator: go on watching inside it.
            self._on_custom_operator()
            return self.call_inside(operator, any(tensor.is_cuda for tensor in given.values()), args, kwargs)
        result = operator(*args, **kwargs)
        if name not in _ALLOCATORS + _FILLERS or result.layout != torch.strided or result.is_meta or not result.numel():
            return result
        is_spared = kwargs.get("pin_memory") or "out" in kwargs or (result.is_cuda and _inside_compiled_graph())
        if self._guarded_bytes < GUARDED_LIMIT_BYTES and not is_spared:
            self._guarded_bytes += result.untyped_storage().nbytes()
            device, strides = result.device, list(result.stride())
            values = result if name == "clone" else None
            if name != "clone":  # its memory is given back first, since there may be no room for two
                values = cloned(result[(0,) * result.dim()]) if name in _FILLERS else None
                result = torch.empty_like(result, device="meta")
            guarded = _Guarded.like(result, device, strides, 0)
            self._guarded.append((guarded, result.shape))
            result = guarded.tensor if values is None else copy_into(guarded.tensor, values)
        elif name in _ALLOCATORS:
            result.untyped_storage().fill_(_poison_byte(result.dtype))
        if name in _ALLOCATORS and self._poison == "second":
            bits(result).fill_(_poison_bits(result, "second"))
        # A kernel on another stream would race with the fill.
        if result.is_cuda and not torch.cuda.is_current_stream_capturing():
            devices.synchronize(result.device)
        return result

    def findings(self) -> list[Finding]:
        for guarded, shape in self._guarded:
            resized = guarded.tensor.shape != shape  # it may then have grown into the band
            if not resized and (side := guarded.breach()):
                message = f"The candidate wrote {side} of a tensor of shape {list(shape)} that it allocated."
                return [Finding("out_of_bounds_write", message, "error")]
        return []
