"""torch's fake quantization in plain operators, so that the rounding inside it is seen as a decision."""

from typing import Any

import torch

OPERATORS = (
    "fake_quantize_per_tensor_affine_cachemask",
    "fake_quantize_per_channel_affine_cachemask",
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
)


def fake_quantized(arguments: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """What those operators return for these arguments, by name: the values, and which of them were not clamped."""
    values, scale, zero_point = arguments["self"], arguments["scale"], arguments["zero_point"]
    if "axis" in arguments:
        shape = [-1 if axis == arguments["axis"] % values.dim() else 1 for axis in range(values.dim())]
        scale, zero_point = scale.view(shape), zero_point.view(shape)
    scaled = values.to(torch.promote_types(values.dtype, torch.float32)) / scale
    if isinstance(zero_point, torch.Tensor) and zero_point.is_floating_point():
        levels = (scaled + zero_point).round()
    else:
        levels = scaled.round() + zero_point
    clamped = levels.clamp(arguments["quant_min"], arguments["quant_max"])
    quantized = ((clamped - zero_point) * scale).to(values.dtype).view_as(values)
    return quantized if arguments.get("fake_quant_enabled", True) else values.clone(), clamped == levels
