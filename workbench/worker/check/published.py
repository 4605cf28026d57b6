"""The part of a check that belongs to the problem's format: its own verdict, and trials that its checker decides."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from workbench.core.published import FormatVerdict
from workbench.core.request import InputLayout, Precision
from workbench.core.result import Finding
from workbench.worker.check.candidate_model import CandidateModel
from workbench.worker.check.memory import GuardedInputs, PoisonedAllocations
from workbench.worker.check.trial import TrialResult
from workbench.worker.formats.base import Contest
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.forward import Forward
from workbench.worker.models.outputs import comparable_tensors, flatten, form_mismatch
from workbench.worker.models.reference import Reference
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.tensors import copy_of, leaves, map_tensors, tensors_in

MESSAGE_LIMIT = 300
_COMPARING = ("gt", "ge", "lt", "le", "item")


def format_verdict(reference: Reference, candidate: Candidate, seed: int, decides: bool) -> FormatVerdict | None:
    """None for a problem in no format."""
    if (harness := reference.problem.harness) is None:
        return None
    reason = harness.judge(_contest(reference, candidate, seed))
    reference.reset()
    return FormatVerdict(harness.title, reason is None, harness.method, _in_a_line(reason or ""), decides)


def _contest(reference: Reference, candidate: Candidate, seed: int) -> Contest:
    """`seed` is the reference's. The candidate is built from another, as a harness that copies weights has it."""
    model = candidate.model(reference.problem, seed + 1)
    forward = Forward(model, candidate.running)

    def load_reference_state() -> str | None:
        with candidate.running():
            try:
                model.load_state_dict(reference.model.state_dict(), strict=True)
            except RuntimeError as error:
                return str(error).partition("\n")[2] or str(error)
        return None

    return Contest(
        candidate.device,
        candidate.request.candidate.text,
        load_reference_state,
        lambda inputs: _run_reference(reference, inputs),
        lambda inputs: _run_candidate(candidate, forward, inputs, "as given")[0],
        lambda seed: input_sets.draw(reference.problem, reference.device, seed),
        reference.problem.running,
    )


def checker_decides(reference: Reference, seed: int) -> bool:
    """Whether the problem has a checker that needs no one right answer, and that at least rejects noise."""
    harness = reference.problem.harness
    if harness is None or not harness.checker_decides:
        return False
    inputs = input_sets.draw(reference.problem, reference.device, seed)
    answer = _run_reference(reference, inputs)
    noise = map_tensors(lambda part: (100 * torch.rand(part.shape, device=part.device)).to(part.dtype), answer)
    return _rejection(reference, inputs, noise) is not None


def decided_trial(model: CandidateModel, seed: int, precision: Precision) -> TrialResult:
    """One trial on new inputs of the problem's own, in which its checker takes the place of the comparison."""
    reference = model.reference
    inputs = input_sets.draw(reference.problem, reference.device, seed)
    reference.note_inputs(inputs)
    expected = reference.run(inputs, seed, "default")
    answer, findings = _run_candidate(model.candidate, model.forward, inputs, model.layout)
    got = flatten(answer)
    if mismatch := form_mismatch(expected, got):
        findings.append(mismatch)
    else:
        own = comparable_tensors(expected)
        for name, values in comparable_tensors(got).items():
            if not values.isfinite().all() and own[name].isfinite().all():
                findings.append(Finding("not_finite", f"{name} has a NaN, an infinity or an unset element.", "error"))
        if reason := _rejection(reference, inputs, answer):
            findings.append(Finding("checker_rejects", reason, "error"))
    result = TrialResult("the task's inputs", seed, precision, reference.describe(inputs, expected), findings)
    result.meets = precision if result.passed else None
    return result


class _NanWatch(TorchFunctionMode):
    """A checker asks whether an error is too large, and a NaN never is. This sees it ask that of one."""

    compared_nan = False

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").strip("_") in _COMPARING:
            self.compared_nan |= any(tensor.isnan().any() for tensor in tensors_in(args).values())
        return func(*args, **(kwargs or {}))


def _rejection(reference: Reference, inputs: list[Any], answer: Any) -> str | None:
    """Why the problem's checker fails an answer, or would if its own arithmetic did not overflow on it."""

    def ask(given: Any) -> tuple[str | None, bool]:
        assert reference.problem.harness
        with reference.problem.running(), _NanWatch() as watch:
            return reference.problem.harness.judge_answer(map_tensors(copy_of, inputs), given), watch.compared_nan

    reason, compared_nan = ask(answer)
    if reason:
        return f"The task's checker says: {_in_a_line(reason)}"
    if compared_nan and not ask(_run_reference(reference, inputs))[1]:
        return "The task's checker passes it only because the error that it measures is NaN."
    return None


def _run_reference(reference: Reference, inputs: list[Any]) -> Any:
    reference.reset()
    returned = reference.forward().run(map_tensors(copy_of, inputs))
    reference.state.note_changes()
    return returned


def _run_candidate(
    candidate: Candidate, forward: Forward, inputs: list[Any], layout: InputLayout
) -> tuple[Any, list[Finding]]:
    """On guarded memory, so that a stray write costs neither the process nor the other side's inputs."""
    guarded = GuardedInputs(inputs, layout)
    allocations = PoisonedAllocations("first", candidate.extensions.note_operator_call)
    devices.synchronize(candidate.device)
    returned = forward.run(guarded.values, allocations)
    return returned, guarded.findings(leaves(inputs, "input")) + allocations.findings()


def _in_a_line(message: str) -> str:
    line = " ".join(message.split()).encode(errors="replace").decode()
    return line if len(line) <= MESSAGE_LIMIT else f"{line[: MESSAGE_LIMIT - 1]}…"
