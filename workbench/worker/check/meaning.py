"""Notices when a trial's inputs change what the reference means.

A mask of -10000 stands for minus infinity only while the scores are far smaller, and a cast to int8 is defined only
for values that fit. A kernel that is right on the problem's own inputs owes nothing beyond that.
"""

from collections import Counter
from typing import Any

import torch

from workbench.worker.models.operators import Interceptor, Site

LEAST_MASK = 50.0  # exp(-50) is nothing beside 1 in any type
DOMINANCE = 4.0  # a mask holds while it is this many times the largest value that it masks


class MeaningWatch(Interceptor):
    """Collects the calls that rely on the range of their values, where that range held.

    Given the sites that held on the problem's own inputs, it looks at those alone.
    """

    def __init__(self, plain_sites: set[Site] | None) -> None:
        super().__init__()
        self._plain_sites = plain_sites
        self._calls: Counter[str] = Counter()
        self.held: set[Site] = set()

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if self._plain_sites is None or self._plain_sites:
            kind = name.rstrip("_")
            site = kind, self._calls[kind]
            self._calls[kind] += 1
            if (self._plain_sites is None or site in self._plain_sites) and _holds(kind, args, kwargs):
                self.held.add(site)
        return self.proceed(operator, name, args, kwargs)


def _holds(kind: str, args: list[Any], kwargs: dict[str, Any]) -> bool:
    """Whether this call is a mask that outweighs its data, or a cast to integers whose values all fit."""
    if kind in ("add", "sub") and all(map(_is_real, args[:2])):
        return _outweighs(args[0], args[1], partly=True) or _outweighs(args[1], args[0], partly=True)
    if kind == "masked_fill" and _is_real(args[0]):
        return _outweighs(torch.as_tensor(args[2], dtype=torch.float64), args[0], partly=False)
    if kind == "where" and len(args) == 3 and all(map(_is_real, args[1:])):
        return _outweighs(args[1], args[2], partly=False) or _outweighs(args[2], args[1], partly=False)
    if kind.startswith("_scaled_dot_product"):
        masks = [value for value in (*args[3:], *kwargs.values()) if _is_real(value)]
        return any(_outweighs(mask, _largest_score(args[0], args[1]), partly=True) for mask in masks)
    if kind == "_to_copy" and _is_real(args[0]) and (dtype := kwargs.get("dtype")) and _is_integer(dtype):
        low, high = args[0].aminmax()
        return bool(torch.iinfo(dtype).min - 1 < low.item() and high.item() < torch.iinfo(dtype).max + 1)
    return False


def _outweighs(mask: torch.Tensor, data: torch.Tensor, partly: bool) -> bool:
    """A mask's elements are either huge or next to nothing. One that is added covers its data only `partly`."""
    size = _reach(mask)
    if size < LEAST_MASK or size < DOMINANCE * _reach(data):
        return False
    magnitudes = mask.abs().nan_to_num_(0, 0)
    is_open = magnitudes < size / 4  # several masks may have been added up
    if partly and not is_open.any():
        return False
    return bool(magnitudes.mul_(is_open).max() < size / 16)


def _reach(tensor: torch.Tensor) -> float:
    """The largest finite magnitude."""
    ends = torch.stack(tensor.aminmax())
    if not ends.isfinite().all():
        ends = torch.stack(tensor.nan_to_num(0, 0, 0).aminmax())
    return float(ends.abs().max())


def _largest_score(query: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    largest: torch.Tensor = query.norm(dim=-1).max() * key.norm(dim=-1).max() / query.shape[-1] ** 0.5
    return largest


def _is_real(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return False
    return value.is_floating_point() and value.element_size() > 1 and value.numel() > 0


def _is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)
