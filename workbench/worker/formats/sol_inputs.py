"""SOL-ExecBench's `random` inputs, whose values depend on what each is called."""

import math
import re

import torch

from workbench.core.published import SolTensor
from workbench.worker.runtime.tensors import is_fp8, is_packed

_NORM = r"(?:.*norm\d*)_"
_MATRIX = r"(?:weight|.*_(?:weights?|projs?|weight_matrix))\d*"
_POSITIVE = r"(?:rstd|std|var|variance)\d*|.*_(?:rstd|std|var)\d*|.*_variance"
_BINARY_MASKS = ("x_mask", "text_mask", "aspect_ratio_mask", "drop_mask", "attention_mask")
_SAYS_BINARY = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")
_DECAYS = {"A": (-1.0, -0.001), "A_log": (-5.0, -1.0), "A_cumsum": (-0.1, 0.0), "g": (-5.0, 0.0)}
_E2M1_VALUES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_NORM_SPREAD = 0.5


def dtype_of(tensor: SolTensor) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, "float4_e2m1fn_x2" if tensor.dtype == "float4_e2m1" else tensor.dtype)
    return dtype


def random_input(name: str, tensor: SolTensor, shape: tuple[int, ...], varies_norms: bool) -> torch.Tensor:
    """On the default device.

    The format sets a norm's weight to ones and its bias to zeros, which would hide a kernel that ignores them.
    With `varies_norms` they are spread around those values.
    """
    dtype, said = dtype_of(tensor), (tensor.description or "").lower()
    if not dtype.is_floating_point or is_fp8(dtype) or tensor.shape is None:
        return _plain(shape, dtype)
    if norm := re.fullmatch(f"{_NORM}(weight|bias)", name):
        centre, spread = float(norm[1] == "weight"), _NORM_SPREAD * varies_norms
        return torch.empty(shape, dtype=dtype).uniform_(centre - spread, centre + spread)
    is_causal = name in ("attention_mask", "causal_mask") or ("attention mask" in said and "causal" in said)
    if is_causal and len(shape) > 1 and shape[-1] == shape[-2]:
        return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu_(1)
    if name in _BINARY_MASKS or (name.endswith("_mask") and any(words in said for words in _SAYS_BINARY)):
        return torch.randint(0, 2, shape).to(dtype)
    if name in ("cos", "sin", "cos_cached", "sin_cached", "rope_cos", "rope_sin"):
        angles = torch.randn(shape).clamp_(-math.pi, math.pi)
        return (angles.cos() if "cos" in name else angles.sin()).to(dtype)
    if re.fullmatch(_POSITIVE, name):
        return torch.randn(shape, dtype=dtype).abs() + 0.1
    if name in _DECAYS:
        decays = torch.empty(shape, dtype=dtype).uniform_(*_DECAYS[name])
        return decays.cumsum(-1) if name == "A_cumsum" else decays
    if name in ("attn_weights", "attention_weights", "routing_weights") or ("softmax" in said and "output" in said):
        return torch.randn(shape).softmax(-1).to(dtype)
    if len(shape) > 1 and re.fullmatch(_MATRIX, name):
        return torch.randn(shape, dtype=dtype) / math.sqrt(shape[-1])
    return _plain(shape, dtype)


def _plain(shape: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    if is_packed(dtype):
        return _packed_e2m1(torch.randn(shape)).view(dtype)
    if is_fp8(dtype):
        return torch.randn(shape).clamp_(-2, 2).to(dtype)
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype)
    low, high = {torch.bool: (0, 2), torch.int8: (-128, 128)}.get(dtype, (-1024, 1024))
    return torch.randint(low, high, shape, dtype=dtype)


def _packed_e2m1(values: torch.Tensor) -> torch.Tensor:
    """The nearest 4-bit floats, two to a byte along the last axis, the first in the low half."""
    levels = torch.tensor(_E2M1_VALUES)
    codes = torch.bucketize(values.abs(), (levels[1:] + levels[:-1]) / 2) + 8 * (values < 0)
    return (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8)
