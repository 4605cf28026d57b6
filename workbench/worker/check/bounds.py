"""How far off a right kernel may be: twice as far as the reference is, in the arithmetic that the precision allows."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import torch

from workbench.core.request import Precision, PrecisionSetting
from workbench.worker.check.comparison import Bound, Truth
from workbench.worker.check.meaning import MeaningWatch
from workbench.worker.check.measured_errors import FEW_ELEMENTS, FP32_SLACK, MARGIN, TINY, MeasuredErrors
from workbench.worker.check.ties.recording import HeldToTruth, Recorder, Records
from workbench.worker.models.arithmetics import summation_error
from workbench.worker.models.outputs import Outputs, comparable_tensors, only_tensors
from workbench.worker.models.reference import SIXTEEN_BITS, Arithmetic, Reference
from workbench.worker.runtime.faults import OutOfMemory, ReferenceFailed
from workbench.worker.runtime.offloaded import on_device
from workbench.worker.runtime.tensors import is_fp8

# Far above what another order of summation costs in float64, and far below one rounding in float32.
FLOAT64_SLACK = 1e-10
POOLED_SEEDS = 8
# The bound on the bulk of the elements is there for gross errors, so each of its terms is generous.
BULK_QUANTILE = 0.9
BULK_MARGIN = 8.0
BULK_SLACK = 1e-3

_TF32: tuple[Arithmetic, ...] = ("default", "tf32 rounded", "tf32 truncated")
# Of one small output under one seed: the reference's worst error, and the truth's root mean square.
_ErrorAndScale = tuple[float, float]


class ErrorBounds:
    """The truth for one set of inputs, and the reference's errors on them, each measured when it is first needed."""

    def __init__(
        self,
        reference: Reference,
        seed: int,
        draw: Callable[[int], list[Any]],
        setting: PrecisionSetting,
        may_fall_back: bool = False,
    ) -> None:
        """With `may_fall_back`, a reference that fails in float64 gets a narrower truth from now on."""
        self.reference = reference
        self.seed = seed
        self._draw = draw
        self._setting: PrecisionSetting = setting
        self._may_fall_back = may_fall_back
        self.inputs = draw(seed)
        self.own_outputs: Outputs = {}  # the reference's, as a user would run it
        self.take_truth()

    def take_truth(self) -> None:
        self.truths: dict[str, Truth] = {}
        self.decisions: Records = {}
        self._errors: dict[str, MeasuredErrors] = {}
        self._measured: set[Arithmetic] = set()
        self._changing_integers: set[Arithmetic] = set()
        self._errors_under_mask: dict[tuple[Arithmetic, str], float] = {}
        self._samples: dict[tuple[Arithmetic, str], torch.Tensor] = {}
        self._pools: dict[tuple[Arithmetic, ...], list[dict[str, _ErrorAndScale]]] = {}
        while not self._try_truth():
            pass
        self._match_extremes()
        if self.own_outputs and self.reference.state.changed:
            # The candidate's state is compared with what a plain run leaves, and taking the truth has put that back.
            self.reference.run(self.inputs, self.seed, "default")

    def run_own(self) -> None:
        """Run the reference as it is. That shows which inputs it updates, and these need a truth too."""
        known = set(self.reference.updated_inputs)
        self.own_outputs = self.reference.run(self.inputs, self.seed, "default")
        self.own_outputs = self.reference.held("reference's outputs", self.own_outputs)
        if self.reference.updated_inputs != known:
            self.take_truth()
        else:
            self._match_extremes()

    def own_errors(self) -> dict[str, float]:
        """For each output the reference's worst error in its own type, or for integers how many elements differ."""
        own = comparable_tensors(self.own_outputs)
        if self.decisions:
            return {name: truth.distance(own[name]) for name, truth in self.truths.items()}
        self._measure("default")
        return {
            name: self._errors[name].worst(["default"]) if name in self._errors else truth.distance(own[name])
            for name, truth in self.truths.items()
        }

    def run(self, arithmetic: Arithmetic) -> dict[str, torch.Tensor]:
        """The reference's outputs in a cheaper arithmetic, with every near tie decided as in the truth."""
        if not self.decisions:
            if arithmetic == "default" and self.own_outputs:
                return comparable_tensors(self.own_outputs)
            return comparable_tensors(self.reference.run(self.inputs, self.seed, arithmetic))
        held = HeldToTruth(self.reference.used_indices, self.decisions, arithmetic)
        return comparable_tensors(self.reference.run(self.inputs, self.seed, arithmetic, held))

    def changes_integers(self, arithmetic: Arithmetic) -> bool:
        return arithmetic in self._changing_integers

    def arithmetics(self, precision: Precision) -> list[Arithmetic]:
        """Those that a kernel of this precision may compute in."""
        reference = self.reference
        found: list[Arithmetic] = ["strict"]
        follows_dtype = self._setting == "auto" and reference.sixteen_bit_type is not None
        if precision != "fp32" and reference.multiplies:
            # float16 has the mantissa of TF32.
            in_bfloat16 = follows_dtype and reference.sixteen_bit_type == "bfloat16"
            found += ("default", "bfloat16 factors") if in_bfloat16 else _TF32
        if precision != "fp32" and reference.gradients and reference.saved_dtype:
            found.append("16-bit saves")
        if precision == "half" and not follows_dtype:
            found.append("half")
        if reference.truth_arithmetic == "strict" or (reference.fallback and torch.float32 in reference.output_dtypes):
            found.append("jittered")
        return found

    def bounds(self, name: str, arithmetics: Sequence[Arithmetic], pooled: bool) -> list[Bound]:
        """An output must meet them all.

        A jump in an operator that is not recognised as a decision makes the reference's worst error as large as the
        output itself. A second bound then holds all but a few elements to its typical error.
        """
        worst, truth = self.bound(name, arithmetics, pooled), self.truths[name]
        samples = [self._samples[each, name] for each in arithmetics if (each, name) in self._samples]
        if not samples:
            return [worst]
        relative = max(BULK_SLACK, worst.relative)
        if worst.floor <= BULK_MARGIN * relative * truth.rms:
            return [worst]
        typical = max(errors.quantile(BULK_QUANTILE).item() for errors in samples)
        floor = BULK_MARGIN * typical + relative * truth.rms + TINY
        if worst.floor <= BULK_MARGIN * floor:
            return [worst]
        outliers = max(int((errors > floor / MARGIN).sum()) for errors in samples)
        exceptions = 4 * (outliers + 3) * truth.values.numel() // len(samples[0])
        return [worst, Bound(floor, relative, exceptions=exceptions)]

    def bound(self, name: str, arithmetics: Sequence[Arithmetic], pooled: bool) -> Bound:
        """If `pooled`, an output with few elements has its error measured under more seeds."""
        for arithmetic in arithmetics:
            self._measure(arithmetic)
        if name not in self._errors:
            return Bound(0.5)  # integers are equal, or they are not
        errors = self._errors[name]
        error, scale = errors.worst(arithmetics), errors.truth.rms
        if pooled and errors.truth.values.numel() < FEW_ELEMENTS:
            error, scale = self._pooled(name, arithmetics)
        relative = self._slack(self.own_outputs[name], is_exact=error <= FLOAT64_SLACK * scale)
        tiny = torch.finfo(torch.float64).tiny if relative == FLOAT64_SLACK else TINY
        floor = MARGIN * error + relative * scale + tiny
        under_mask = max(self._errors_under_mask.get((each, name), 0.0) for each in arithmetics)
        return Bound(
            floor,
            relative,
            local_floors=errors.local_floors(arithmetics, relative, floor),
            masked_from=errors.truth.masked_from,
            masked_relative=MARGIN * under_mask,
        )

    def _match_extremes(self) -> None:
        for name, own in only_tensors(self.own_outputs).items():
            if name in self._errors and own.layout == torch.strided:
                self.truths[name].match_extremes(own)
                self._errors[name] = MeasuredErrors(self.truths[name])

    def _slack(self, output: torch.Tensor, is_exact: bool) -> float:
        dtype = output.dtype.to_real()
        # A Python number is a float64 too, whatever it was computed in.
        if dtype == torch.float64 and is_exact and (output.numel() > 1 or dtype in self.reference.given_dtypes):
            return FLOAT64_SLACK
        # An 8-bit float is a quantized value. It may be a step off only near a boundary, like an integer.
        epsilon = 0.0 if is_fp8(dtype) else torch.finfo(dtype).eps
        return max(FP32_SLACK, MARGIN * summation_error(self.reference.longest_sum), epsilon)

    def _try_truth(self) -> bool:
        """False if it must be taken again."""
        reference = self.reference
        reference.note_inputs(self.inputs)
        recorder = Recorder(reference.used_indices, self._exact_dtype())
        watch = MeaningWatch(reference.range_sites)
        try:
            outputs = reference.run(self.inputs, self.seed, reference.truth_arithmetic, recorder, watch)
        except OutOfMemory:
            if reference.may_narrow_to_fit and reference.fall_back("the problem does not fit in memory in float64"):
                return False
            raise
        except ReferenceFailed:
            if self._may_fall_back and reference.fall_back("the reference does not run in float64"):
                return False
            raise
        recorder.note_uses(only_tensors(outputs))
        if recorder.newly_used:
            reference.used_indices |= recorder.newly_used
            return False
        self.range_sites = watch.held
        self.decisions = recorder.records
        self.truths = {name: Truth(values) for name, values in comparable_tensors(outputs).items()}
        for truth in self.truths.values():
            truth.values = reference.held("truth", truth.values)
        self._errors = {name: MeasuredErrors(t) for name, t in self.truths.items() if t.values.is_floating_point()}
        return True

    def _exact_dtype(self) -> torch.dtype | None:
        """A value that fits this type has not been rounded. None where the truth is too narrow to show that."""
        if self.reference.truth_arithmetic == "strict":
            return None
        if self._setting == "half":
            return torch.bfloat16
        narrowest = next((dtype for dtype in SIXTEEN_BITS if dtype in self.reference.given_dtypes), None)
        return narrowest or (torch.float32 if self.reference.truth_arithmetic == "float64" else None)

    def _measure(self, arithmetic: Arithmetic) -> None:
        if arithmetic in self._measured:
            return
        outputs = self.run(arithmetic)
        for name, truth in self.truths.items():
            if (values := outputs.get(name)) is None or values.shape != truth.values.shape:
                continue  # a shape that depends on the values; no allowance can be drawn from it
            if name in self._errors:
                self._errors[name].add(arithmetic, values)
                self._errors_under_mask[arithmetic, name] = truth.error_under_mask(values)
                if self._errors[name].worst([arithmetic]) and values.numel() >= FEW_ELEMENTS:
                    self._samples[arithmetic, name] = truth.excess_errors(values, BULK_SLACK / MARGIN)
            elif truth.distance(values):
                self._changing_integers.add(arithmetic)
        self._measured.add(arithmetic)  # only now: a trial may go on after running out of memory here

    def _small_outputs(self, arithmetics: Sequence[Arithmetic]) -> dict[str, _ErrorAndScale]:
        self._errors = {name: each for name, each in self._errors.items() if each.truth.values.numel() < FEW_ELEMENTS}
        self.truths = {name: each.truth for name, each in self._errors.items()}
        for arithmetic in arithmetics:
            self._measure(arithmetic)
        finite = {name: each for name, each in self._errors.items() if each.truth.finite}
        return {name: (each.worst(arithmetics), each.truth.rms) for name, each in finite.items()}

    def _pool(self, arithmetics: Sequence[Arithmetic]) -> list[dict[str, _ErrorAndScale]]:
        if (key := tuple(arithmetics)) not in self._pools:
            self.inputs = self.reference.held("inputs", self.inputs)  # the other seeds' take their place
            try:
                self._pools[key] = list(self._under_other_seeds(arithmetics))
            finally:
                self.inputs = on_device(self.inputs) if "inputs" in self.reference.offloads else self.inputs
        return self._pools[key]

    def _under_other_seeds(self, arithmetics: Sequence[Arithmetic]) -> Iterator[dict[str, _ErrorAndScale]]:
        for step in range(1, POOLED_SEEDS + 1):
            seed = self.seed + 7919 * step
            with suppress(ReferenceFailed):
                yield ErrorBounds(self.reference, seed, self._draw, self._setting)._small_outputs(arithmetics)

    def _pooled(self, name: str, arithmetics: Sequence[Arithmetic]) -> _ErrorAndScale:
        own = self.truths[name].rms
        seen = [(self._errors[name].worst(arithmetics), own)]
        seen += [figures[name] for figures in self._pool(arithmetics) if name in figures]
        typical = statistics.median(scale for _, scale in seen)
        errors = [error for error, _ in seen]
        # This seed's output may be far larger than the others', and its error with it.
        errors += [error * own / scale for error, scale in seen if scale >= typical > 0]
        return max(errors), max(own, typical)
