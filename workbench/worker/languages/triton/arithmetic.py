"""The operations of Triton's interpreter, mended where they differ from a GPU's.

The interpreter keeps bfloat16 and float8 as integers, and adds, compares and multiplies those. It also truncates where
a GPU rounds, multiplies in full float32 where tensor cores use TF32, and follows any pointer.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton._C.libtriton import ir
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

_NARROW = {"bf16": torch.bfloat16, "fp8e4nv": torch.float8_e4m3fn, "fp8e5": torch.float8_e5m2}
_NUMPY_TYPES: dict[str, Any] = {}
_TF32_BITS = np.uint32(0xFFFFE000)
_POISON = 0xFF
# A program that reads one value from one place this often is waiting for another, which here has not started.
_MOST_POLLS = 2000


class Unsupported(Exception):
    """The interpreter cannot do this as a GPU would. Its text completes "because"."""


class WildStore(Exception):
    """A store outside every tensor that the kernel was given."""


def is_narrow(dtype: Any) -> bool:
    return bool(dtype.name.startswith(("bf16", "fp8")))


def _numpy_type(dtype: Any) -> Any:
    """Triton builds its whole table for each look-up."""
    if dtype.name not in _NUMPY_TYPES:
        _NUMPY_TYPES[dtype.name] = interpreter._get_np_dtype(dtype)
    return _NUMPY_TYPES[dtype.name]


def _torch_type(dtype: Any) -> torch.dtype:
    if dtype.name not in _NARROW:
        raise Unsupported(f"it has no {dtype.name}")
    return _NARROW[dtype.name]


def widened(handle: Any) -> Any:
    """The same numbers, in a type that NumPy computes with."""
    if not is_narrow(handle.dtype):
        return handle
    bits = torch.from_numpy(np.array(handle.data).view(f"i{handle.data.itemsize}"))
    return TensorHandle(bits.view(_torch_type(handle.dtype)).float().numpy(), tl.float32)


def rounded(values: Any, dtype: Any) -> Any:
    """A handle of this type, rounded to nearest. As on a GPU, float8 saturates."""
    if not is_narrow(dtype):
        return TensorHandle(values.astype(_numpy_type(dtype), copy=False), dtype)
    narrow, wide = _torch_type(dtype), torch.from_numpy(np.array(values, dtype=np.float32))
    if dtype.is_fp8():
        wide = wide.clamp(torch.finfo(narrow).min, torch.finfo(narrow).max)
    bits = wide.to(narrow).view(torch.int8 if dtype.is_fp8() else torch.int16)
    return TensorHandle(bits.numpy().view(f"u{narrow.itemsize}"), dtype)


class GpuArithmetic(interpreter.InterpreterBuilder):  # type: ignore[misc]
    """For one launch. `memory` has the start and the end of each tensor's storage."""

    def __init__(self, memory: list[tuple[int, int]]) -> None:
        super().__init__()
        self.options: Any = dataclasses.replace(self.options, sanitize_overflow=False)
        self._memory: list[tuple[int, int]] | None = memory
        self._polls: Counter[bytes] = Counter()

    def set_grid_idx(self, x: int, y: int, z: int) -> None:
        super().set_grid_idx(x, y, z)
        self._polls.clear()

    def get_bf16(self, value: float) -> Any:
        return rounded(np.array([value]), tl.bfloat16)

    def cast_impl(self, src: Any, dst_type: Any) -> Any:
        return rounded(widened(src).data, dst_type.scalar)

    def create_fp_to_fp(self, src: Any, dst_type: Any, rounding_mode: Any) -> Any:
        if rounding_mode == ir.ROUNDING_MODE.RTZ:
            raise Unsupported("it cannot round towards zero")
        return self.cast_impl(src, dst_type)

    def binary_op(self, lhs: Any, rhs: Any, op: Callable[..., Any]) -> Any:
        if lhs.data.dtype == rhs.data.dtype == np.bool_:  # one bit wraps around, where NumPy's True + True is True
            return TensorHandle((op(lhs.data.astype(np.int8), rhs.data.astype(np.int8)) & 1).astype(bool), tl.int1)
        values = op(widened(lhs).data, widened(rhs).data)
        if values.dtype == np.bool_:
            return TensorHandle(values, tl.int1)
        return rounded(values, lhs.dtype.scalar)

    def unary_op(self, arg: Any, op: Callable[..., Any]) -> Any:
        return rounded(op(widened(arg).data), arg.dtype.scalar)

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        return rounded(widened(x).data.astype(np.float64) * widened(y).data + widened(z).data, z.dtype.scalar)

    def create_minnumf(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, np.fmin)

    def create_maxnumf(self, lhs: Any, rhs: Any) -> Any:
        return self.binary_op(lhs, rhs, np.fmax)

    def create_clampf(self, arg: Any, low: Any, high: Any, propagate_nans: Any) -> Any:
        keeps_nan = propagate_nans != ir.PROPAGATE_NAN.NONE
        raised = self.binary_op(arg, low, np.maximum if keeps_nan else np.fmax)
        return self.binary_op(raised, high, np.minimum if keeps_nan else np.fmin)

    def create_dot(self, a: Any, b: Any, d: Any, input_precision: Any, max_num_imprecise_acc: int) -> Any:
        factors = [widened(a).data, widened(b).data]
        if a.dtype == tl.float32 and input_precision == ir.INPUT_PRECISION.TF32:
            factors = [(np.array(factor).view(np.uint32) & _TF32_BITS).view(np.float32) for factor in factors]
        total = np.float32 if d.dtype.is_fp16() else widened(d).data.dtype
        return rounded(factors[0].astype(total) @ factors[1].astype(total) + widened(d).data, d.dtype.scalar)

    def create_int_to_ptr(self, src: Any, dst_type: Any) -> Any:
        self._memory = None  # it may now reach tensors that are not among its arguments
        return self.create_bitcast(src, dst_type)

    def _outside(self, pointers: Any, mask: Any) -> Any:
        if self._memory is None:
            return np.False_
        outside = np.broadcast_to(mask.data, pointers.data.shape)
        lowest, highest = pointers.data.min(), pointers.data.max()
        for start, end in self._memory:
            if start <= lowest and highest < end:
                return np.False_
            if start <= highest and lowest < end:
                outside = outside & ((pointers.data < start) | (pointers.data >= end))
        return outside

    def create_masked_load(self, ptrs: Any, mask: Any, other: Any, *options: Any, **named: Any) -> Any:
        """A GPU usually survives a read past a tensor, so it gives poison, which fails only a kernel that uses it.

        The options for caching differ between versions of Triton. `is_volatile` comes last in each.
        """
        is_volatile = named["is_volatile"] if named else options[-1]
        outside = self._outside(ptrs, mask)
        if strays := outside.any():
            mask = TensorHandle(mask.data & ~outside, tl.int1)
        loaded = super().create_masked_load(ptrs, mask, other, *options, **named)
        if strays:
            loaded.data[outside] = np.full(loaded.data.itemsize, _POISON, np.uint8).view(loaded.data.dtype)[0]
        return self._polled(ptrs, loaded) if is_volatile else loaded

    def create_masked_store(self, ptrs: Any, value: Any, mask: Any, *options: Any) -> Any:
        if self._outside(ptrs, mask).any():
            raise WildStore
        return super().create_masked_store(ptrs, value, mask, *options)

    def create_atomic_rmw(self, operation: Any, ptr: Any, value: Any, mask: Any, sem: Any, scope: Any) -> Any:
        if self._outside(ptr, mask).any():
            raise WildStore
        if is_narrow(value.dtype):
            raise Unsupported(f"it has no atomics on {value.dtype.name}")
        return self._polled(ptr, super().create_atomic_rmw(operation, ptr, value, mask, sem, scope))

    def create_atomic_cas(self, ptr: Any, expected: Any, value: Any, sem: Any, scope: Any) -> Any:
        if self._outside(ptr, self.get_int1(True)).any():
            raise WildStore
        return self._polled(ptr, super().create_atomic_cas(ptr, expected, value, sem, scope))

    def _polled(self, pointers: Any, found: Any) -> Any:
        seen = pointers.data.tobytes() + found.data.tobytes()
        self._polls[seen] += 1
        if self._polls[seen] > _MOST_POLLS:
            raise Unsupported("one program waits for another, and the interpreter runs them one after another")
        return found

    def create_inline_asm(self, *arguments: Any) -> Any:
        raise Unsupported("it cannot run inline assembly")


def in_float32(method: Callable[..., Any]) -> Callable[..., Any]:
    """One of the interpreter's reductions or scans, made to work on the numbers of a narrow type and not its bits."""

    def converted(tensor: Any, handle: Any) -> Any:
        return tl.tensor(handle, tl.block_type(handle.dtype, list(tensor.shape)) if tensor.shape else handle.dtype)

    def mended(self: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if not is_narrow(tensor.dtype):
            return method(self, tensor, *args, **kwargs)
        result = method(self, converted(tensor, widened(tensor.handle)), *args, **kwargs)
        values, *rest = result if isinstance(result, tuple | list) else [result]
        narrowed = converted(values, rounded(values.handle.data, tensor.dtype))
        return type(result)([narrowed, *rest]) if isinstance(result, tuple | list) else narrowed

    return mended
