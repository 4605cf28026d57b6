"""Notices when a trial's inputs change what the reference means.

A mask of -10000 stands for minus infinity only while the scores are far smaller, and a cast to int8 is defined only
for values that fit. A kernel that is right on the problem's own inputs owes nothing beyond that.
"""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from workbench.worker.models.operators import Interceptor, Site, in_backward

LEAST_MASK = 50.0  # exp(-50) is nothing beside 1 in any type
DOMINANCE = 4.0  # a mask holds while it is this many times the largest value that it masks
# Operators that put one value among those of their first argument, and the position of that value.
_FILLERS = {"fill": 1, "copy": 1, "masked_fill": 2, "index_put": 2, "constant_pad_nd": 2, "index_fill": 3, "scatter": 3}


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
        if (self._plain_sites is None or self._plain_sites) and not in_backward():
            kind = name.rstrip("_")
            count = self._calls[kind]
            self._calls[kind] += 1
            for number, holds in enumerate(_conditions(kind, args, kwargs)):
                site = f"{kind} {number}", count  # large data must not pass for the mask that it has outgrown
                if (self._plain_sites is None or site in self._plain_sites) and holds():
                    self.held.add(site)
        return self.proceed(operator, name, args, kwargs)


def _conditions(kind: str, args: list[Any], kwargs: dict[str, Any]) -> list[Callable[[], bool]]:
    """The ways in which this call may be a mask that outweighs its data, or a cast whose values all fit."""
    if kind in ("add", "sub") and all(map(_is_real, args[:2])):
        return [partial(_outweighs, args[0], args[1], True), partial(_outweighs, args[1], args[0], True)]
    if kind == "where" and len(args) == 3 and all(map(_is_real, args[1:])):
        return [partial(_outweighs, args[1], args[2], False), partial(_outweighs, args[2], args[1], False)]
    if kind == "copy" and _is_real(args[1]) and _is_integer(args[0].dtype):
        return [partial(_fits, args[1], args[0].dtype)]
    if not args or not _is_real(first := args[0]):
        return []
    if kind in _FILLERS and len(args) > _FILLERS[kind]:
        value = args[_FILLERS[kind]]
        is_constant = isinstance(value, int | float) or (_is_real(value) and value.numel() == 1)
        # To fill all of a tensor masks nothing, and what it held before may never have been set.
        is_whole = kind in ("fill", "copy") and first.nbytes >= first.untyped_storage().nbytes()
        if is_constant and not is_whole:
            return [lambda: _outweighs(torch.as_tensor(value, dtype=torch.float64), first, False)]
    if kind in ("addmm", "baddbmm") and kwargs.get("beta") != 0 and all(map(_is_real, args[1:3])):
        return [lambda: _outweighs_scores(first, args[1], args[2].mT, kwargs.get("alpha", 1))]
    if kind.startswith("_scaled_dot_product"):
        masks = [value for value in (*args[3:], *kwargs.values()) if _is_real(value)]
        scale = kwargs.get("scale") or first.shape[-1] ** -0.5
        return [partial(_outweighs_scores, mask, first, args[1], scale) for mask in masks]
    if kind == "_to_copy" and (dtype := kwargs.get("dtype")) and _is_integer(dtype):
        return [partial(_fits, first, dtype)]
    return []


def _fits(values: torch.Tensor, dtype: torch.dtype) -> bool:
    low, high = values.aminmax()
    return bool(torch.iinfo(dtype).min - 1 < low.item() and high.item() < torch.iinfo(dtype).max + 1)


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


def _outweighs_scores(mask: torch.Tensor, query: torch.Tensor, key: torch.Tensor, scale: float) -> bool:
    """For a mask that is added to the products of two tensors' rows."""
    if _reach(mask) < LEAST_MASK:
        return False
    return _outweighs(mask, query.norm(dim=-1).max() * key.norm(dim=-1).max() * scale, partly=True)


def _is_real(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
        return False
    return value.is_floating_point() and value.element_size() > 1 and value.numel() > 0


def _is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)
