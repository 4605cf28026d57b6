"""Runs the reference in another arithmetic, by standing between it and torch's operators."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from workbench.worker.runtime.tensors import map_tensors, tensors_in

FP32_ROUNDOFF = 2.0**-24
# A sum of more terms than this, one after another in fp32, is a numerical bug and earns no more allowance.
LONGEST_FAIR_SUM = 1 << 22
_TF32_DROPPED_BITS = 13

# Operators that multiply on tensor cores, and which of their arguments are the factors.
_FACTORS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "convolution", "_convolution"), (0, 1)),
    **dict.fromkeys(("addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation"), (1, 2)),
    **dict.fromkeys(("_trilinear", "mkldnn_rnn_layer", "_cudnn_rnn"), (0, 1, 2)),
    "_native_multi_head_attention": (0, 1, 2, 5, 7),
    "_transformer_encoder_layer_fwd": (0, 3, 5, 14, 16),
}
_REDUCTIONS = ("sum", "mean", "var", "std", "var_mean", "std_mean", "linalg_vector_norm", "logsumexp", "prod")
_LOSSES = ("mse_loss", "smooth_l1_loss", "huber_loss", "nll_loss_forward", "binary_cross_entropy")
_POOLS = ("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
_NORMS = ("native_layer_norm", "native_group_norm", "native_batch_norm", "cudnn_batch_norm", "_fused_rms_norm")
_APPROXIMATED = ("log", "log2", "log10", "log1p", "xlogy", "exp", "exp2", "sin", "cos", "tan")
_ALONG_AN_AXIS = ("cumsum", "cumprod", "_softmax", "_log_softmax")


class OperatorMode(TorchDispatchMode):
    """Sees each operator. Unlike its base it leaves torch.compile alone, and does not spend seconds importing it."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(func, torch._ops.OpOverload):
            return func(*args, **(kwargs or {}))
        return self.call(func, func.overloadpacket.__name__, list(args), dict(kwargs or {}))

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


def _factors(name: str) -> tuple[int, ...]:
    return (0, 1, 2) if name.startswith("_scaled_dot_product") else _FACTORS.get(name, ())


def _terms(name: str, args: list[Any], result: Any) -> int:
    """About how many terms an operator adds up for one element, or 0 if it adds none."""
    outputs = list(tensors_in(result).values())
    if name in _ALONG_AN_AXIS:
        return int(args[0].shape[args[1]]) if args[0].dim() else 1
    if name in _NORMS:
        return int(args[0].numel() // max(1, outputs[1].numel())) if outputs[1:] and outputs[1].numel() else 1
    if name in _REDUCTIONS + _LOSSES + _POOLS:
        return max(1, int(args[0].numel() // max(1, outputs[0].numel())))
    if "convolution" in name and _factors(name):
        return int(args[1].numel() // max(1, outputs[0].shape[1]))
    return int(args[_factors(name)[0]].shape[-1]) if _factors(name) else 0


def summation_error(terms: int) -> float:
    """The relative error of adding `terms` numbers one after another in fp32: a random walk of roundings."""
    return FP32_ROUNDOFF * math.sqrt(min(terms, LONGEST_FAIR_SUM))


def _is_fresh(operator: Any) -> bool:
    return not operator.is_view and not operator._schema.is_mutable


def widen(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.is_complex():
        return tensor.to(torch.complex128)
    return tensor.double() if tensor.is_floating_point() else tensor


def _narrow(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype == torch.float64 else tensor


class Float64(OperatorMode):
    """Keeps every value in float64, even where the reference names another type, and notes what it computes."""

    def __init__(self) -> None:
        super().__init__()
        self.multiplies = False
        self.longest_sum = 1

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name == "binary_cross_entropy" and not all(((part >= 0) & (part <= 1)).all() for part in args[:2]):
            # On a GPU torch would assert in the kernel, which ends the CUDA context.
            raise ValueError("binary_cross_entropy needs values from 0 to 1")
        if torch.Tag.nondeterministic_seeded in operator.tags and not _factors(name):
            return self._draw(operator, args, kwargs)
        # A cast to 8 bits is no loss of precision by the way, but quantization, which the candidate must do too.
        if isinstance(dtype := kwargs.get("dtype"), torch.dtype) and dtype.is_floating_point and dtype.itemsize > 1:
            kwargs["dtype"] = torch.float64
        if _is_fresh(operator):
            result = map_tensors(widen, operator(*map_tensors(widen, args), **kwargs))
        else:
            result = operator(*args, **kwargs)
        self.multiplies |= bool(_factors(name))
        self.longest_sum = max(self.longest_sum, _terms(name, args, result))
        return result

    @staticmethod
    def _draw(operator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """A generator gives other numbers in float64, so draw in fp32, as the candidate does."""
        if kwargs.get("dtype") == torch.float64:
            kwargs["dtype"] = torch.float32
        result = operator(*map_tensors(_narrow, args), **kwargs)
        if operator._schema.is_mutable and isinstance(result, torch.Tensor):
            return kwargs.get("out", args[0]).copy_(result)
        return map_tensors(widen, result)


def round_to_tf32(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.dtype != torch.float32:
        return tensor
    halfway = 1 << _TF32_DROPPED_BITS - 1
    return (tensor.view(torch.int32) + halfway).bitwise_and_(-1 << _TF32_DROPPED_BITS).view(torch.float32)


def truncate_to_tf32(tensor: torch.Tensor) -> torch.Tensor:
    """What a tensor core does with an fp32 operand as it is. Unlike rounding, it biases a sum."""
    if tensor.dtype != torch.float32:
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
        for position in _factors(name):
            args[position] = map_tensors(self._cut, args[position])
        return operator(*args, **kwargs)


class Half(OperatorMode):
    """Holds every operand and result in bfloat16, the coarser of the 16-bit types."""

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not _is_fresh(operator) or name in ("native_batch_norm", "cudnn_batch_norm"):  # these write to arguments
            return operator(*args, **kwargs)
        return map_tensors(round_to_bfloat16, operator(*map_tensors(round_to_bfloat16, args), **kwargs))


class Reordered(OperatorMode):
    """Adds the errors that another order of each sum and fast-math functions may give, to see what comes of them."""

    SUM_ERROR = 16 * FP32_ROUNDOFF  # at the least
    FUNCTION_ERROR = 6 * FP32_ROUNDOFF  # three units in the last place, as for __logf

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._generator = torch.Generator(device).manual_seed(0)
        # Unequal, so that two functions' biases cancel neither in their sum nor in their difference.
        self._function_biases = itertools.cycle((1.0, -0.5))

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        terms = _terms(name, args, result)
        if not terms and name not in _APPROXIMATED:
            return result
        value = next(iter(tensors_in(result).values()))
        if value.dtype == torch.float32 and value.numel() and value.device.type == self._generator.device.type:
            error = max(self.SUM_ERROR, summation_error(terms)) if terms else self.FUNCTION_ERROR
            # Off centre: the elements of a norm share the error of their mean, and an approximation has a bias.
            bias = error * (0.5 if terms else next(self._function_biases))
            noise = torch.empty_like(value).uniform_(bias - 1.5 * error, bias + 1.5 * error, generator=self._generator)
            if terms and value.min() < 0 < value.max():  # terms cancel, so a small sum is no more exact than a large
                value.add_(noise.mul_(torch.linalg.vector_norm(value) / math.sqrt(value.numel())))
            else:
                value.addcmul_(value, noise)
        return result
