"""What several trials show together: the one to report, and what no single trial can show."""

from collections.abc import Callable
from dataclasses import replace

import torch

from workbench.core import report
from workbench.core.result import Finding
from workbench.worker.check.comparison import Comparison
from workbench.worker.check.trial import TrialResult
from workbench.worker.runtime.tensors import identical, sample


class Tally:
    """A row for each trial, their warnings, and the tensors of the one that the heatmap will show."""

    def __init__(self, has_room_for: Callable[[TrialResult], bool]) -> None:
        self._has_room_for = has_room_for
        self._kept: tuple[int, TrialResult] | None = None
        self.trials: list[report.Trial] = []
        self.warnings: list[Finding] = []
        self.has_failed = False

    def add(self, result: TrialResult, is_last: bool) -> None:
        index = len(self.trials)
        self.trials.append(report.Trial(result.label, result.seed, result.passed, result.over_bound))
        self.warnings += [finding for finding in result.findings if finding.severity != "error"]
        if self.has_failed or (result.passed and result.over_bound < max(trial.over_bound for trial in self.trials)):
            return
        self.has_failed = not result.passed
        has_room = self._has_room_for(result)
        if has_room and index > 0 and not is_last:  # the first trial's are copies already, and no run follows the last
            _copy_outputs(result)
        self._kept = (index, result) if has_room or self.has_failed else None

    def shown(self, last: TrialResult | None) -> tuple[int, TrialResult]:
        """The first trial that failed, or else the worst, or if that took too much memory the last."""
        if self._kept:
            return self._kept
        assert last
        return len(self.trials) - 1, last


def _copy_outputs(result: TrialResult) -> None:
    """The next run may put its answer in the same buffer, as a CUDA graph does."""
    result.comparisons = [
        replace(each, candidate=each.candidate.clone(), known_over_bound=each.over_bound) for each in result.comparisons
    ]


class AcrossTrials:
    """What shows only across trials: an answer that is replayed, and a problem that any answer passes."""

    def __init__(self) -> None:
        self._last: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._zeros_pass = True
        self._stale_passes: list[bool] = []

    def see(self, comparisons: list[Comparison], same_weights: bool) -> bool:
        """True if the candidate gave the last trial's answer again."""
        now = [(sample(each.truth.values), sample(each.candidate)) for each in comparisons]
        last, self._last = self._last, now
        self._zeros_pass &= bool(now) and all(
            each.truth.finite and each.truth.largest <= each.bound.floor for each in comparisons
        )
        if not now or [truth.shape for truth, _ in now] != [truth.shape for truth, _ in last]:
            return False
        if same_weights:
            self._stale_passes.append(
                all(
                    torch.allclose(old.double(), new.double(), each.bound.relative, each.bound.floor, equal_nan=True)
                    for (old, _), (new, _), each in zip(last, now, comparisons, strict=True)
                )
            )
        # Zeros or NaNs each time are no replay.
        return all(identical(old, new) for (_, old), (_, new) in zip(last, now, strict=True)) and any(
            new.nan_to_num(0).any() for _, new in now
        )

    def weakness(self) -> list[Finding]:
        if self._zeros_pass:
            way = "returns zeros"
        elif self._stale_passes and all(self._stale_passes):
            way = "ignores its input"
        else:
            return []
        return [Finding("weak_problem", f"A pass says little here: a candidate that {way} would pass too.")]
