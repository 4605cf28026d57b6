"""Explains an element that misses the truth by a near tie, if one explains it.

The element's truth is then replaced by the other right answer. Whatever stays wrong after that is wrong.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import torch

from workbench.core.report import is_gradient
from workbench.worker.check.bounds import ErrorBounds
from workbench.worker.check.comparison import Comparison, Truth, same_value
from workbench.worker.check.measured_errors import FEW_ELEMENTS
from workbench.worker.check.ties.choices import Choice, ChoiceFinder
from workbench.worker.check.ties.decisions import SELECTIONS, Key
from workbench.worker.check.ties.kinks import EXTREME, KeptTotals
from workbench.worker.check.ties.nudging import Nudged
from workbench.worker.check.ties.rearranged_rows import RearrangedRows
from workbench.worker.models.operators import Interceptor
from workbench.worker.models.outputs import comparable_tensors
from workbench.worker.models.reference import Arithmetic
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import ReferenceFailed
from workbench.worker.runtime.tensors import pieces

# An element that no flip has moved after this many rounds is near no tie.
SEARCH_ROUNDS = 12
# An answer that needs three flips at once comes up in one round of eight.
MOST_ROUNDS = 96

Tensors = Mapping[str, torch.Tensor]


class _Misses:
    """The elements of one output that are over their bound, and the other right answers seen for them so far."""

    def __init__(self, comparison: Comparison, choice: Choice | None, decided_by: Collection[str]) -> None:
        self._comparison = comparison
        self._choice = choice
        self._where = torch.zeros_like(comparison.candidate, dtype=torch.bool)
        limits = []
        for box in pieces(self._where):
            self._where[box] = comparison.scores(box) > 1
            limits.append(comparison.limits(box)[self._where[box]])
        self._limits = torch.cat(limits)
        self._got = comparison.candidate[self._where]
        self._truth = comparison.truth.values[self._where]
        self._answers = self._truth.clone()
        self._open = torch.ones_like(self._limits, dtype=torch.bool)
        # The farthest that flips have moved each element down and up, and whether they did so by several amounts.
        self._down, self._up = torch.zeros_like(self._limits), torch.zeros_like(self._limits)
        self._has_many = torch.zeros_like(self._open)
        self._rows: RearrangedRows | KeptTotals | None = None
        if EXTREME in decided_by and is_gradient(comparison.name) and self._where.dim():
            self._rows = KeptTotals(comparison, self._where)
        elif any(name in SELECTIONS for name in decided_by) and not choice and self._where.dim():
            self._rows = RearrangedRows(comparison, self._where)

    @property
    def explained(self) -> bool:
        return not (self._open & ~self._within_reach()).any() and not (self._rows and self._rows.mixed().any())

    @property
    def hopeless(self) -> bool:
        unmoved = int(self._unmoved.sum())
        # Each element of a wide tie is seldom the chosen one. While ties explain most misses, the rest get every round.
        return unmoved > (len(self._open) // 2 if self._rows else 0)

    @property
    def widespread(self) -> bool:
        """Whether so much of the output is wrong far from any tie that the ties are beside the point."""
        return int(self._unmoved.sum()) > max(FEW_ELEMENTS, self._where.numel() // 10)

    @property
    def _unmoved(self) -> torch.Tensor:
        return self._open & (self._down == 0) & (self._up == 0)

    def offer(self, values: torch.Tensor | None, only_flips: bool) -> None:
        """`values` is a right output. Unless it differs from the truth by `only_flips`, it has rounding errors too."""
        if values is None or values.shape != self._where.shape:
            return
        if self._rows:
            self._rows.see(values)
        other = values[self._where].to(self._truth.dtype)
        moved = (other.double() - self._truth.double()).nan_to_num_(0, 0, 0)
        agrees = same_value(other, self._got)
        if other.is_floating_point():
            limits = self._limits + self._comparison.bound.relative * (other.abs() - self._truth.abs())
            agrees |= (other - self._got).abs() < limits
            if not only_flips:
                agrees &= (other - self._truth).abs() > self._limits
        if self._choice:
            agrees &= self._choice.whole_rows(values == self._comparison.candidate)[self._where]
        self._answers = torch.where(self._open & agrees, other, self._answers)
        self._open &= ~agrees
        if only_flips:
            farthest = torch.where(moved > 0, self._up, self._down)
            self._has_many |= (moved != 0) & (farthest != 0) & ((moved - farthest).abs() > self._limits / 100)
            self._down, self._up = torch.minimum(self._down, moved), torch.maximum(self._up, moved)

    def truth(self) -> Truth:
        values = self._comparison.truth.values.clone()
        answers = torch.where(self._open & self._within_reach(), self._got.to(values.dtype), self._answers)
        values[self._where] = torch.where(self._rows.mixed(), self._truth, answers) if self._rows else answers
        return Truth(values)

    def _within_reach(self) -> torch.Tensor:
        """Where many flips add up, as in a sum of quantized terms, their combinations are too many to try."""
        if self._choice:
            return torch.zeros_like(self._open)
        spare = self._limits + (self._up - self._down) / 2 if self._truth.is_floating_point() else 0
        off = self._got.double() - self._truth.double()
        within = self._has_many & (self._down - spare <= off) & (off <= self._up + spare)
        if not self._truth.is_floating_point():
            low, high = self._comparison.truth.values.aminmax()
            within &= (low <= self._got) & (self._got <= high)
        return within


def explain(
    bounds: ErrorBounds,
    arithmetics: Sequence[Arithmetic],
    comparisons: list[Comparison],
    compare: Callable[[str, Truth], Comparison],
) -> list[Comparison]:
    """The comparisons again, each against the right answer that is nearest to the candidate's."""
    choices = _find_choices(bounds, comparisons)

    def nudged(round_number: int | None) -> Nudged:
        return Nudged(bounds.reference.used_indices, bounds.decisions, arithmetics, choices, round_number)

    if choices:  # what the reference computes from the indices follows them
        followed = _run_truth(bounds, nudged(None))
        comparisons = [_against(each, followed.get(each.name), compare) for each in comparisons]
    chosen = {choice.output: choice for choice in choices.values()}
    decided_by = {name for name, _ in bounds.decisions}
    misses = {each.name: _Misses(each, chosen.get(each.name), decided_by) for each in comparisons if not each.passed}

    def offer(outputs: Tensors, only_flips: bool) -> bool:
        for name, each in misses.items():
            each.offer(outputs.get(name), only_flips)
        return all(each.explained for each in misses.values())

    if misses and not any(offer(outputs, only_flips=False) for outputs in _cheaper_answers(bounds, arithmetics)):
        flipped = False
        for round_number in range(MOST_ROUNDS if bounds.decisions else 0):
            mode = nudged(round_number)
            if offer(_run_truth(bounds, mode), only_flips=True):
                break
            flipped |= mode.flipped
            if round_number == 3 and any(each.widespread for each in misses.values()):
                return comparisons
            if round_number >= (SEARCH_ROUNDS if flipped else 3) and any(each.hopeless for each in misses.values()):
                break
    return [compare(each.name, misses[each.name].truth()) if each.name in misses else each for each in comparisons]


def _find_choices(bounds: ErrorBounds, comparisons: list[Comparison]) -> dict[Key, Choice]:
    indices = [each for each in comparisons if not each.passed and not each.candidate.is_floating_point()]
    if not indices or not bounds.decisions:
        return {}
    truths = {each.name: each.truth.values for each in indices}
    finder = ChoiceFinder(bounds.reference.used_indices, truths, {each.name: each.candidate for each in indices})
    _run_truth(bounds, finder)
    return finder.choices


def _against(old: Comparison, values: torch.Tensor | None, compare: Callable[[str, Truth], Comparison]) -> Comparison:
    return old if values is None or values.shape != old.candidate.shape else compare(old.name, Truth(values))


def _cheaper_answers(bounds: ErrorBounds, arithmetics: Sequence[Arithmetic]) -> Iterator[Tensors]:
    """The reference's own outputs are right, even after a jump in an operator that is not recognised."""
    yield comparable_tensors(bounds.own_outputs)
    for arithmetic in arithmetics:
        if bounds.changes_integers(arithmetic):
            yield bounds.run(arithmetic)


def _run_truth(bounds: ErrorBounds, mode: Interceptor) -> Tensors:
    reference = bounds.reference
    try:
        return comparable_tensors(reference.run(bounds.inputs, bounds.seed, reference.truth_arithmetic, mode))
    except ReferenceFailed:
        if devices.lasting_error():
            raise
        return {}  # the reference cannot go on from these flips, so they explain nothing
