"""Draws a model's largest weights on the GPU. The CPU's generator takes ten seconds for a billion of them."""

from typing import Any

import torch

from workbench.worker.models.operators import OperatorMode

LARGE = 1 << 24  # elements

aten = torch.ops.aten
_FILLS = (aten.uniform_.default, aten.normal_.default)
_FACTORIES = {
    aten.rand.default: (aten.empty.memory_format, aten.uniform_.default),
    aten.rand_like.default: (aten.empty_like.default, aten.uniform_.default),
    aten.randn.default: (aten.empty.memory_format, aten.normal_.default),
    aten.randn_like.default: (aten.empty_like.default, aten.normal_.default),
}


class LargeDraws(OperatorMode):
    """The tensors stay on the CPU, and their seeds come from its generator.

    So a constructor sees no difference but the values, and one seed still gives two models the same weights.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device
        self.used = False

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if operator in _FILLS and kwargs.get("generator") is None and _is_large(args[0]):
            return self._fill(args[0], operator, args[1:])
        if operator in _FACTORIES:
            empty, fill = _FACTORIES[operator]
            if _is_large(tensor := empty(*args, **kwargs)):
                return self._fill(tensor, fill, [])
        return operator(*args, **kwargs)

    def _fill(self, tensor: torch.Tensor, fill: Any, arguments: list[Any]) -> torch.Tensor:
        self.used = True
        generator = torch.Generator(self._device).manual_seed(int(torch.randint(1 << 62, (), device="cpu")))
        tensor.zero_()  # all the cores map its pages, which a copy would do one by one
        for piece in tensor.view(-1).split(LARGE):
            piece.copy_(fill(torch.empty_like(piece, device=self._device), *arguments, generator=generator))
        return tensor


def _is_large(tensor: torch.Tensor) -> bool:
    return tensor.is_cpu and tensor.is_floating_point() and tensor.numel() >= LARGE and tensor.is_contiguous()
