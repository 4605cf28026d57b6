"""The arithmetics that the reference runs in: wider ones for the truth, and cheaper ones for the bound."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from workbench.worker.models.operators import (
    BACKWARD_SUMS,
    CENTRING_NORMS,
    OperatorMode,
    factors,
    in_backward,
    is_fresh,
    summed_terms,
)
from workbench.worker.runtime.tensors import is_fp8, map_tensors, pieces, tensors_in

FP32_ROUNDOFF = 2.0**-24
# A sum of more terms than this, one after another in fp32, is a numerical bug and earns no more allowance.
LONGEST_FAIR_SUM = 1 << 22
_TF32_DROPPED_BITS = 13

_MATMULS = ("mm", "bmm", "addmm", "baddbmm")
# Sums whose terms' magnitudes can be added up by the same operator.
_LINEAR = (*_MATMULS, "mv", "addmv", "convolution", "sum", "mean", "cumsum")
_APPROXIMATED = ("log", "log2", "log10", "log1p", "xlogy", "logaddexp", "exp", "exp2", "sin", "cos", "tan")
# The usual formulas for these, such as 1 + erf(x), are exact only relative to the largest results.
_SATURATING = ("sigmoid", "tanh", "erf", "gelu", "silu", "mish", "softplus", "elu", "expm1", "log_sigmoid_forward")
_SLOPES = tuple(f"{name}_backward" for name in (*_SATURATING, "log_sigmoid"))
_ROUNDING = (
    *("add", "sub", "rsub", "mul", "div", "addcmul", "addcdiv", "lerp", "pow", "sqrt", "rsqrt", "reciprocal"),
    *("_scaled_mm", "_to_copy", *_APPROXIMATED, *_SATURATING, *_SLOPES),
)


def summation_error(terms: int) -> float:
    """The relative error of adding `terms` numbers one after another in fp32: a random walk of roundings."""
    return FP32_ROUNDOFF * math.sqrt(min(terms, LONGEST_FAIR_SUM))


def _double(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.double()


def _narrow(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.float64 else tensor


class Widened(OperatorMode):
    """Keeps every value in `dtype`, even where the reference names a narrower type, and notes what it computes.

    8-bit floats stay as they are: a cast to them is quantization, which the candidate must do too.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype = dtype
        self.multiplies = False
        self.longest_sum = 1

    def widen(self, tensor: torch.Tensor) -> torch.Tensor:
        if is_fp8(tensor.dtype) or not (tensor.is_floating_point() or tensor.is_complex()):
            return tensor
        return tensor.to(torch.promote_types(tensor.dtype, self.dtype))

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name == "binary_cross_entropy" and not all(((part >= 0) & (part <= 1)).all() for part in args[:2]):
            # On a GPU torch would assert in the kernel, which ends the CUDA context.
            raise ValueError("binary_cross_entropy needs values from 0 to 1")
        if operator is torch.ops.aten.view.dtype and (args[0].dtype == self.dtype) != (args[1] == self.dtype):
            raise ValueError("a widened value does not have the bits that the reference reads")
        if torch.Tag.nondeterministic_seeded in operator.tags and not factors(name):
            return self._draw(operator, args, kwargs)
        if isinstance(dtype := kwargs.get("dtype"), torch.dtype) and dtype.is_floating_point and not is_fp8(dtype):
            kwargs["dtype"] = torch.promote_types(dtype, self.dtype)
        if is_fresh(operator):
            result = map_tensors(self.widen, operator(*map_tensors(self.widen, args), **kwargs))
        else:
            result = operator(*args, **kwargs)
        self.multiplies |= bool(factors(name))
        self.longest_sum = max(self.longest_sum, summed_terms(name, args, result))
        return result

    def _draw(self, operator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """A generator gives other numbers in float64, so draw in fp32, as the candidate does."""
        if kwargs.get("dtype") == torch.float64:
            kwargs["dtype"] = torch.float32
        result = operator(*map_tensors(_narrow, args), **kwargs)
        if operator._schema.is_mutable and isinstance(result, torch.Tensor):
            return kwargs.get("out", args[0]).copy_(result)
        return map_tensors(self.widen, result)


def round_to_tf32(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype != torch.float32 or tensor.layout != torch.strided:
        return tensor
    halfway = 1 << _TF32_DROPPED_BITS - 1
    return (tensor.view(torch.int32) + halfway).bitwise_and_(-1 << _TF32_DROPPED_BITS).view(torch.float32)


def truncate_to_tf32(tensor: torch.Tensor) -> torch.Tensor:
    """What a tensor core does with an fp32 operand as it is. Unlike rounding, it biases a sum."""
    if tensor.dtype != torch.float32 or tensor.layout != torch.strided:
        return tensor
    return (tensor.view(torch.int32) & (-1 << _TF32_DROPPED_BITS)).view(torch.float32)


def round_to_bfloat16(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.bfloat16().to(tensor.dtype) if tensor.is_floating_point() else tensor


class CutFactors(OperatorMode):
    """Shortens the factors of every matmul and convolution."""

    def __init__(self, cut: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self._cut = cut

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name in _MATMULS and args[factors(name)[0]].shape[-1] == 1 and not in_backward():
            # An outer product, such as a table of rotary angles, is no work for tensor cores.
            return map_tensors(lambda result: result.to(args[0].dtype), operator(*map_tensors(_double, args), **kwargs))
        for position in factors(name):
            args[position] = map_tensors(self._cut, args[position])
        return operator(*args, **kwargs)


class Half(OperatorMode):
    """Holds every operand and result in bfloat16, the coarser of the 16-bit types."""

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not is_fresh(operator) or name in ("native_batch_norm", "cudnn_batch_norm"):  # these write to arguments
            return operator(*args, **kwargs)
        return map_tensors(round_to_bfloat16, operator(*map_tensors(round_to_bfloat16, args), **kwargs))


class Jittered(OperatorMode):
    """Moves each rounded result by up to one unit in its last place.

    Where the truth is no wider than the reference, the reference has no error to measure. This run stands in for it.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._generator = torch.Generator(device).manual_seed(0)

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        if name == "_to_copy" and result.element_size() >= args[0].element_size():
            return result
        if name.rstrip("_") in _ROUNDING or summed_terms(name, args, result):
            for value in _summed_results(name, result):
                jitter(value, 1, self._generator)
        return result


def _summed_results(name: str, result: Any) -> list[torch.Tensor]:
    """Those of an operator's results that carry its rounding errors on. The others are statistics or indices."""
    return list(tensors_in(result).values())[: None if name in BACKWARD_SUMS else 1]


def jitter(tensor: torch.Tensor, units: float, generator: torch.Generator) -> None:
    """Move each element, in place, by up to `units` times its type's epsilon."""
    is_plain = tensor.is_floating_point() and not is_fp8(tensor.dtype) and tensor.layout == torch.strided
    if is_plain and tensor.device.type == generator.device.type:
        reach = units * torch.finfo(tensor.dtype).eps
        for box in pieces(tensor):
            values = tensor.detach()[box]
            noise = torch.empty_like(values).uniform_(-reach, reach, generator=generator)
            values.add_(noise.mul_(values).nan_to_num_(0, 0, 0))


class Reordered(OperatorMode):
    """Adds the errors that another order of each sum and fast-math functions may give, to see what comes of them."""

    SUM_ERROR = 16 * FP32_ROUNDOFF  # at the least
    FUNCTION_ERROR = 6 * FP32_ROUNDOFF  # three units in the last place, as for __logf

    def __init__(self, device: torch.device, all_in_float32: bool = False) -> None:
        """With `all_in_float32`, what the reference computes in float64 gets float32's errors too."""
        super().__init__()
        self._all_in_float32 = all_in_float32
        self._generator = torch.Generator(device).manual_seed(0)
        # Unequal, so that two functions' biases cancel neither in their sum nor in their difference.
        self._function_biases = itertools.cycle((1.0, -0.5))

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        terms = summed_terms(name, args, result)
        if not terms and name not in _APPROXIMATED and name.rstrip("_") not in _SATURATING + _SLOPES:
            return result
        for value in _summed_results(name, result):
            self._disturb(value, name, terms, partial(_cancelled_scale, operator, name, args, kwargs, result, terms))
        return result

    def _disturb(
        self, value: torch.Tensor, name: str, terms: int, cancelled_scale: Callable[[torch.Tensor], torch.Tensor]
    ) -> None:
        is_wide = value.dtype in (torch.float32, torch.float64) and value.layout == torch.strided
        if not is_wide or not value.numel() or value.device.type != self._generator.device.type:
            return
        error = max(self.SUM_ERROR, summation_error(terms)) if terms else self.FUNCTION_ERROR
        if not self._all_in_float32:
            error *= torch.finfo(value.dtype).eps / torch.finfo(torch.float32).eps
        # Off centre: the elements of a norm share the error of their mean, and an approximation has a bias.
        bias = error * (next(self._function_biases) if name in _APPROXIMATED else 0.5)
        if not terms and name in _APPROXIMATED:
            scale = value
        elif not terms:
            scale = torch.stack([value[box].abs().nan_to_num_(0, 0).max() for box in pieces(value)]).max()
        elif value.min() < 0 < value.max():
            scale = cancelled_scale(value)
        else:
            scale = value
        low, high = bias - 1.5 * error, bias + 1.5 * error
        for box in pieces(value):
            noise = torch.empty_like(value[box]).uniform_(low, high, generator=self._generator)
            value[box].add_(noise.mul_(scale.expand_as(value)[box]))


def _cancelled_scale(
    operator: Any, name: str, args: list[Any], kwargs: dict[str, Any], result: Any, terms: int, value: torch.Tensor
) -> torch.Tensor:
    """What the error of a sum is relative to when its terms cancel: a small sum is no more exact than a large one."""
    _, *statistics = tensors_in(result).values()
    rms: torch.Tensor = torch.linalg.vector_norm(value) / math.sqrt(value.numel())
    if name in BACKWARD_SUMS and value.dim() == 1 and value is result[-1]:
        # A bias's gradient adds up the upstream gradient. Before a norm that cancels entirely.
        return torch.maximum(rms, torch.linalg.vector_norm(args[0]) / math.sqrt(value.numel()))
    if name in CENTRING_NORMS and statistics[0].numel():
        # The mean is subtracted, so its error counts in units of the standard deviation.
        return rms * (statistics[0] * statistics[1] / 2).abs().max().clamp(min=1)
    if name in _LINEAR and all(tensor.layout == torch.strided for tensor in tensors_in(args).values()):
        # A row of small terms has a small error, however large the other rows are.
        magnitudes: torch.Tensor = operator(*map_tensors(torch.abs, args), **kwargs)
        scale = magnitudes.abs_().mul_(4 / math.sqrt(terms))
        for box in pieces(value):
            scale[box].clamp_(min=value[box].abs())
        return scale if in_backward() and name == "sum" else scale.clamp_(max=rms)
    return rms
