"""Stands between a model and torch's operators, and knows what the common ones compute."""

from typing import Any, Self

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from workbench.worker.runtime.tensors import tensors_in

Site = tuple[str, int]  # an operator, and how many calls of it came before in the run

TORCH_NAMESPACES = ("aten", "prim", "prims", "inductor")

# Operators that multiply on tensor cores, and which of their arguments are the factors.
_FACTORS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "convolution", "_convolution"), (0, 1)),
    **dict.fromkeys(("addmm", "baddbmm", "addbmm", "addmv", "_addmm_activation"), (1, 2)),
    **dict.fromkeys(("_trilinear", "mkldnn_rnn_layer", "_cudnn_rnn"), (0, 1, 2)),
    "convolution_backward": (0, 1, 2),
    "_native_multi_head_attention": (0, 1, 2, 5, 7),
    "_transformer_encoder_layer_fwd": (0, 3, 5, 14, 16),
}
_REDUCTIONS = ("sum", "mean", "var", "std", "var_mean", "std_mean", "linalg_vector_norm", "logsumexp", "prod")
_LOSSES = ("mse_loss", "smooth_l1_loss", "huber_loss", "nll_loss_forward", "binary_cross_entropy")
_POOLS = ("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
_ALONG_AN_AXIS = ("cumsum", "cumprod", "_softmax", "_log_softmax")
# These return the result, then the mean, then the reciprocal of the standard deviation.
CENTRING_NORMS = ("native_layer_norm", "native_group_norm", "native_batch_norm", "cudnn_batch_norm")
_NORMS = (*CENTRING_NORMS, "_fused_rms_norm")
# Each result of these is a sum of its own length. Those for parameters run over the whole batch.
BACKWARD_SUMS = tuple(f"{name}_backward" for name in (*_NORMS, "convolution", "embedding_dense"))


class OperatorMode(TorchDispatchMode):
    """Sees each operator. Unlike its base it leaves torch.compile alone, and does not spend seconds importing it."""

    supports_higher_order_operators = True
    opens_python_operators = True  # it sees the operators that a `torch.library` operator is written with

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(func, torch._ops.OpOverload):
            return func(*args, **(kwargs or {}))
        if self.opens_python_operators and _is_written_in_python(func) and (given := tensors_in([args, kwargs])):
            return self.call_inside(func, any(tensor.is_cuda for tensor in given.values()), args, kwargs or {})
        return self.call(func, func.overloadpacket.__name__, list(args), dict(kwargs or {}))

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def call_inside(self, operator: Any, on_gpu: bool, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run an operator's own kernel, and go on seeing what that calls."""
        backend = torch._C.DispatchKey.CUDA if on_gpu else torch._C.DispatchKey.CPU
        with self:
            return operator.redispatch(torch._C.DispatchKeySet(backend), *args, **kwargs)


def _is_written_in_python(operator: Any) -> bool:
    if operator.namespace in TORCH_NAMESPACES:
        return False
    name = operator.name().replace("::", "/")
    return any(f"{name}/{key}" in torch.library._impls for key in ("CPU", "CUDA", "CompositeExplicitAutograd"))


class Interceptor(OperatorMode):
    """A mode that hands operators on to another. Unlike two stacked modes, neither sees the other's own arithmetic."""

    _inner: OperatorMode | None = None

    def around(self, inner: OperatorMode | None) -> Self:
        self._inner = inner
        return self

    def proceed(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        return self._inner.call(operator, name, args, kwargs) if self._inner else operator(*args, **kwargs)


def factors(name: str) -> tuple[int, ...]:
    """The positions of the arguments that an operator multiplies on tensor cores."""
    if name.startswith("_scaled_dot_product"):
        return (0, 1, 2, 3) if name.endswith("_backward") else (0, 1, 2)
    return _FACTORS.get(name, ())


def in_backward() -> bool:
    """Whether autograd is calling the present operator."""
    return torch._C._current_graph_task_id() != -1


def summed_terms(name: str, args: list[Any], result: Any) -> int:
    """About how many terms an operator adds up for one element, or 0 if it adds none."""
    outputs = list(tensors_in(result).values())
    if name in _ALONG_AN_AXIS:
        return int(args[0].shape[args[1]]) if args[0].dim() else 1
    if name.removesuffix("_backward_data") in _ALONG_AN_AXIS:
        return int(args[0].shape[args[2]]) if args[0].dim() else 1
    if name == "convolution_backward":
        return int(max(args[0].numel() // max(1, args[0].shape[1]), args[2].numel() // max(1, args[1].shape[1])))
    if name in BACKWARD_SUMS:
        return max(1, *args[0].shape[-1:], *(args[0].numel() // each.numel() for each in outputs if each.numel()))
    if name in _NORMS:
        return int(args[0].numel() // max(1, outputs[1].numel())) if outputs[1:] and outputs[1].numel() else 1
    if name in _REDUCTIONS + _LOSSES + _POOLS:
        return max(1, int(args[0].numel() // max(1, outputs[0].numel())))
    if "convolution" in name and factors(name):
        return int(args[1].numel() // max(1, outputs[0].shape[1]))
    return int(args[factors(name)[0]].shape[-1]) if factors(name) else 0


def is_fresh(operator: Any) -> bool:
    """Whether the result is a new tensor, and no argument is changed."""
    return not operator.is_view and not operator._schema.is_mutable


def named_arguments(operator: Any, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Every argument of a call by its name in the operator's schema, defaults included."""
    parameters = operator._schema.arguments
    defaults = {parameter.name: parameter.default_value for parameter in parameters}
    return defaults | {parameter.name: value for parameter, value in zip(parameters, args, strict=False)} | kwargs
