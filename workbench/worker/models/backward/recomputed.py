"""The errors of a backward pass that works a softmax out again from its logsumexp, as fused attention does."""

from typing import Any

import torch

from workbench.worker.models.arithmetics import FP32_ROUNDOFF, Reordered

# The scores are summed again and their logsumexp was rounded, so a row's probabilities are off by a common factor.
SCORE_ERROR = 8 * FP32_ROUNDOFF  # relative to the row's largest score
MOST_SCORE_ERROR = 2.0**-5


class Recomputed(Reordered):
    """Takes the place of `Reordered` where gradients are taken. `output_dtype` is the problem's, if it has 16 bits."""

    def __init__(self, device: torch.device, output_dtype: torch.dtype | None) -> None:
        super().__init__(device)
        self._output_dtype = output_dtype

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = super().call(operator, name, args, kwargs)
        if "softmax" not in name or not isinstance(result, torch.Tensor) or result.dtype == torch.float64:
            return result
        if not result.numel() or result.device.type != self._generator.device.type:
            return result
        if name in ("_softmax", "_safe_softmax", "_log_softmax") and result.dtype == torch.float32:
            largest = args[0].amax(args[1], True).float()
            errors = self._noise(largest).mul_((largest * SCORE_ERROR).nan_to_num_(0).clamp_(0, MOST_SCORE_ERROR))
            result += errors if name == "_log_softmax" else errors * result
        elif name == "_softmax_backward_data" and self._output_dtype:
            # Each row's sum of upstream times probability may have two 16-bit roundings: attention takes it from its
            # rounded output, which was made from rounded probabilities.
            upstream, probabilities, axis = args[:3]
            rms = torch.linalg.vector_norm(upstream, dtype=torch.float32) / upstream.numel() ** 0.5
            errors = self._noise(upstream.sum(axis, True)).mul_(rms * torch.finfo(self._output_dtype).eps)
            result.addcmul_(probabilities, errors)
        return result

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        return torch.empty_like(like).uniform_(-1, 1, generator=self._generator)
