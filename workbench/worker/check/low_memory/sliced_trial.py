"""A trial for which the device has no room: the candidate runs at full size, and the reference a few rows at a time."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from workbench.core.request import CheckSettings, Precision
from workbench.core.result import Finding
from workbench.worker.check.candidate_model import CandidateModel
from workbench.worker.check.comparison import Bound, Comparison, Truth
from workbench.worker.check.low_memory.joined import JoinedComparison
from workbench.worker.check.low_memory.slicing import Slicing, rows_agree_with_whole
from workbench.worker.check.memory import Poison, poisoned
from workbench.worker.check.trial import NONDETERMINISTIC, PRECISIONS, Marks, Trial, TrialResult
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.inputs import PLAIN, Distribution
from workbench.worker.models.outputs import Outputs, form_mismatch, only_tensors
from workbench.worker.models.reference import Reference
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import ReferenceFailed, is_out_of_memory
from workbench.worker.runtime.tensors import checksum, sample, tensors_in

# A slice's truth, its cheaper runs and their temporaries, in sizes of its inputs and outputs. A first guess only.
SLICE_COST = 10


class _Unfair(Exception):
    """On some slice of these inputs the reference fails, overflows or changes its meaning."""


class RowsDepend(Exception):
    """On this trial's kind of input the rows are not independent, although they are on the problem's own."""


class SlicedTrial:
    """Each slice is a trial of its own, with its own bounds. The device holds the inputs and one set of outputs."""

    def __init__(
        self,
        reference: Reference,
        seed: int,
        distributions: Sequence[Distribution],
        settings: CheckSettings,
        slicing: Slicing,
    ) -> None:
        self._reference = reference
        self._seed = seed
        self._settings = settings
        self._slicing = slicing
        self._distributions = distributions
        self._inputs: list[Any] = []
        self._miss: Finding | None = None  # of the first slice that failed
        self.near_ties = False

    def judge(
        self, model: CandidateModel, tightest: Precision, first: bool = False, poison: bool = True, show: bool = False
    ) -> TrialResult:
        """As `Trial.judge`. The whole truth is gathered, in host memory, only to `show` it or after a failure."""
        for distribution in self._distributions:
            with suppress(_Unfair):
                self._prepare(distribution)
                return self._judge(model, tightest, first, poison, show)
        self._prepare(PLAIN)
        return self._judge(model, tightest, first, poison, show)

    def _prepare(self, distribution: Distribution) -> None:
        self._distribution = distribution
        self._draw()
        if distribution != PLAIN:
            if not input_sets.within(self._inputs, self._reference.problem.input_range()):
                raise _Unfair
            self._inputs = []  # the probe needs their room
            self._require_independent_rows()
            self._draw()
        self._inputs = self._reference.held("inputs", self._inputs)
        trial = self._trial_of(slice(0, 2))
        self._precision = trial.precision
        self._arithmetics = trial.arithmetics(trial.precision, thorough=True)
        # The reference's outputs at full size, without their memory.
        self._forms = trial.bounds.own_outputs | {
            name: tensor.new_empty(()).expand(self._slicing.count, *tensor.shape[1:])
            for name, tensor in only_tensors(trial.bounds.own_outputs).items()
        }

    def _require_independent_rows(self) -> None:
        """Other inputs may bring out what the problem's own did not, such as a clip to the norm of all rows."""
        try:
            if not rows_agree_with_whole(
                self._reference, self._slicing, self._seed, self._settings, self._distribution
            ):
                raise RowsDepend
        except ReferenceFailed:
            if devices.lasting_error():
                raise
            raise _Unfair from None

    def _judge(self, model: CandidateModel, tightest: Precision, first: bool, poison: bool, show: bool) -> TrialResult:
        result, fingerprint = self._judge_one_run(model, "first" if poison else None, tightest, first, show)
        if first and result.passed:
            outputs, _ = self._run(model, None)
            if _fingerprint(outputs) != fingerprint:
                repeat = self._judge_outputs(outputs, {}, [], result.meets or self._precision, False, show)
                result = replace(repeat, allclose=result.allclose, findings=[*repeat.findings, NONDETERMINISTIC])
        return result

    def _judge_one_run(
        self, model: CandidateModel, poison: Poison | None, tightest: Precision, first: bool, show: bool
    ) -> tuple[TrialResult, dict[str, int]]:
        outputs, findings = self._run(model, poison)
        unwritten: Marks = {}
        if poison and (suspects := _poisoned(outputs, "first")):
            del outputs  # the next run's take their place
            outputs, more = self._run(model, "second")
            findings += more
            for name, marks in _poisoned(outputs, "second").items():
                if (
                    name in suspects
                    and marks.shape == suspects[name].shape
                    and marks.logical_and_(suspects[name]).any()
                ):
                    unwritten[name] = marks
            del suspects
        result = self._judge_outputs(outputs, unwritten, findings, tightest, first, show)
        return result, _fingerprint(outputs) if first else {}

    def _judge_outputs(
        self, outputs: Outputs, unwritten: Marks, findings: list[Finding], tightest: Precision, first: bool, show: bool
    ) -> TrialResult:
        tensors = self._reference.describe(self._inputs, self._forms)
        result = TrialResult(self._distribution.label, self._seed, self._precision, tensors, findings, meets=tightest)
        result.distribution, result.arithmetics = self._distribution, self._arithmetics
        if mismatch := form_mismatch(self._forms, outputs):
            return replace(result, findings=[mismatch, *findings], meets=None, allclose=False)
        result.allclose = True
        self._miss = None
        try:
            outputs.update(self._reference.held("candidate's outputs", outputs))
            self._inputs = self._reference.held("inputs", self._inputs)
            return self._compare(result, outputs, unwritten, first, show or bool(result.faults))
        except Exception as error:
            if not is_out_of_memory(error) or not (self._miss or result.faults):
                raise
        # The failure stands, although there is no room to show it. At a smaller size the candidate may well be right.
        findings = [*result.findings, *([self._miss] if self._miss else [])]
        return replace(result, findings=findings, comparisons=[], meets=None, allclose=False)

    def _compare(self, blank: TrialResult, outputs: Outputs, unwritten: Marks, first: bool, show: bool) -> TrialResult:
        result = replace(blank, findings=list(blank.findings), reference_errors={})
        joined = {name: JoinedComparison(name, tensor) for name, tensor in only_tensors(outputs).items() if show}

        def judge_slice(rows: slice) -> TrialResult:
            trial = self._trial_of(rows)
            own = self._slicing.of_outputs(outputs, rows)
            marks = {name: marks[rows] for name, marks in unwritten.items() if marks[rows].any()}
            part = trial.judge_outputs(own, marks, result.meets or self._precision)
            part.allclose = trial.allclose(own) if first else None
            self.near_ties |= trial.near_ties
            return part

        for rows, part in self._slices(outputs, judge_slice):
            if not part.passed:
                message = f"Rows {rows.start} to {rows.stop - 1} hold wrong values. There is no memory to say more."
                self._miss = self._miss or Finding("wrong_in_slice", message, "error")
            if not part.passed and not show:
                del part
                return self._compare(blank, outputs, unwritten, first, show=True)
            _merge(result, part)
            if not show and (not result.comparisons or part.over_bound > result.over_bound):
                result.comparisons = [_sampled(each) for each in part.comparisons]  # they stand for the whole
            while show and part.comparisons:  # no name may keep one alive during the next slice
                joined[part.comparisons[-1].name].add(rows, part.comparisons.pop())
            del part
        if show:
            result.comparisons = [each.whole(unwritten.get(name)) for name, each in joined.items()]
        return result

    def _slices(self, outputs: Outputs, judge: Callable[[slice], TrialResult]) -> Iterator[tuple[slice, TrialResult]]:
        """Slices of equal size but for rounding, which are halved whenever one runs out of memory."""
        slicing, start = self._slicing, 0
        devices.release_cache(self._reference.device)
        if slicing.rows_at_once is None:
            held = [*tensors_in(self._inputs).values(), *only_tensors(outputs).values()]
            row_bytes = sum(tensor.numel() * max(4, tensor.element_size()) for tensor in held) / slicing.count
            room = devices.free_bytes(self._reference.device)
            slicing.rows_at_once = max(2, min(slicing.count // 2, int(room / (SLICE_COST * row_bytes))))
        while (left := slicing.count - start) > 0:
            # A single row is avoided, because a model that calls `squeeze` would lose its first axis.
            rows = slice(start, start + left // max(1, min(-(-left // slicing.rows_at_once), left // 2)))
            try:
                yield rows, judge(rows)
                start = rows.stop
            except Exception as error:
                if not is_out_of_memory(error) or slicing.rows_at_once <= 2:
                    raise
                slicing.rows_at_once = max(2, slicing.rows_at_once // 2)

    def _run(self, model: CandidateModel, poison: Poison | None) -> tuple[Outputs, list[Finding]]:
        devices.release_cache(self._reference.device)
        if "inputs" in self._reference.offloads:
            self._draw()
        if self._slicing.guards_inputs:
            try:
                return model.run(self._inputs, self._seed, poison)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
            self._slicing.guards_inputs = False
            gc.collect()
        outputs, findings = model.run(self._inputs, self._seed, poison, in_place=True)
        if findings or self._reference.updated_inputs or self._reference.scratch_inputs(self._inputs):
            self._draw()  # it may have changed them
        return outputs, findings

    def _draw(self) -> None:
        self._inputs = []  # the old ones make room first
        self._inputs = input_sets.draw(self._reference.problem, self._reference.device, self._seed, self._distribution)

    def _trial_of(self, rows: slice) -> Trial:
        slicing, inputs, own_seed, length = self._slicing, self._inputs, self._seed, rows.stop - rows.start

        def draw(seed: int) -> list[Any]:
            """Other rows stand in for the inputs of another seed."""
            start = (rows.start + (seed - own_seed) * length) % (slicing.count - length + 1)
            return slicing.of_inputs(inputs, slice(start, start + length))

        trial = Trial(self._reference, own_seed, self._distribution, self._settings, draw)
        if not trial.is_fair:
            raise _Unfair
        return trial


def _sampled(comparison: Comparison) -> Comparison:
    """All that later trials need to know of a comparison that passed, in next to no memory."""
    truth, bound = comparison.truth, Bound(comparison.bound.floor, comparison.bound.relative)
    few = Truth.surveyed(sample(truth.values), truth.finite, truth.largest, truth.rms)
    candidate = sample(comparison.candidate)
    return Comparison(comparison.name, few, candidate, bound, comparison.dtype, None, comparison.over_bound)


def _merge(result: TrialResult, part: TrialResult) -> None:
    result.findings = list(dict.fromkeys([*result.findings, *part.findings]))
    result.allclose = result.allclose and part.allclose
    result.meets = max(result.meets, part.meets, key=PRECISIONS.index) if result.meets and part.meets else None
    for name, error in part.reference_errors.items():
        result.reference_errors[name] = max(error, result.reference_errors.get(name, 0.0))


def _poisoned(outputs: Outputs, poison: Poison) -> Marks:
    marks = {name: poisoned(tensor, poison) for name, tensor in only_tensors(outputs).items()}
    return {name: each for name, each in marks.items() if each is not None}


def _fingerprint(outputs: Outputs) -> dict[str, int]:
    return {name: checksum(tensor) for name, tensor in only_tensors(outputs).items()}
