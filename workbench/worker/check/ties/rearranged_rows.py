"""Finds rows that mix two right answers into a wrong one, such as a top-k mask with both of two tied elements set."""

import torch

from workbench.worker.check.comparison import Comparison

MOST_ELEMENTS = 1 << 22  # that are sorted for each answer


class RearrangedRows:
    """Where every right answer only rearranges a row's values, the candidate's row must hold those values too.

    A row runs along the last axis. Only rows with an element that `missed` the truth are followed.
    """

    def __init__(self, comparison: Comparison, missed: torch.Tensor) -> None:
        self._missed = missed
        self._bound = comparison.bound
        self._length = missed.shape[-1]
        self._rows = missed.reshape(-1, self._length).any(1).nonzero()[: MOST_ELEMENTS // self._length, 0]
        self._truth = self._sorted(comparison.truth.values)
        self._is_mixed = self._differs(comparison.candidate)

    def see(self, answer: torch.Tensor) -> None:
        """A right answer that has other values in a row shows that they are not fixed."""
        if self._is_mixed.any():
            self._is_mixed &= ~self._differs(answer)

    def mixed(self) -> torch.Tensor:
        """For each missed element, whether its row holds values that no right answer has together."""
        marks = self._missed.new_zeros(self._missed.numel() // self._length)
        marks[self._rows] = self._is_mixed
        return marks.view(*self._missed.shape[:-1], 1).expand_as(self._missed)[self._missed]

    def _differs(self, values: torch.Tensor) -> torch.Tensor:
        close = torch.isclose(self._sorted(values), self._truth, self._bound.relative, self._bound.floor, True)
        return ~close.all(1)

    def _sorted(self, values: torch.Tensor) -> torch.Tensor:
        return values.reshape(-1, self._length)[self._rows].double().sort(1).values
