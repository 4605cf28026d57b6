"""Puts a check's verdict into figures and words."""

import math
import uuid

import torch

from workbench.core.report import AllcloseVerdict, CheckReport, OutputReport, is_gradient, listed
from workbench.core.request import CheckSettings, Precision
from workbench.core.result import Finding, Result, Status, Suggestion
from workbench.worker.check.checker import Verdict
from workbench.worker.check.inspection import inspect
from workbench.worker.runtime.tensors import dtype_name

# With fewer elements than this, rounding errors average out or miss by luck.
LEAST_FOR_A_PRECISION = 16


def to_result(verdict: Verdict, settings: CheckSettings) -> Result:
    shown = verdict.shown
    if verdict.checker_decides:
        return _decided_by_checker(verdict)
    outputs = tuple(inspect(each, shown.reference_errors[each.name]) for each in shown.comparisons)
    findings = verdict.findings + _unwritten(outputs) + _fallback(verdict) + _sliced(verdict) + _of_format(verdict)
    findings += _offloaded(verdict) + _random_mask(verdict)

    tightest: Precision | None = verdict.tightest
    if tightest and verdict.reference.sixteen_bit_type:
        tightest = "half"
    if tightest and all(each.candidate.numel() < LEAST_FOR_A_PRECISION for each in shown.comparisons):
        tightest = None
        if shown.passed and not verdict.reference.sixteen_bit_type:
            message = "The outputs are too few to tell which precision the kernel computes in."
            findings.append(Finding("few_outputs", message, "note"))

    truths = [each.truth.values.dtype for each in shown.comparisons if each.truth.values.is_floating_point()]
    report = CheckReport(
        token=uuid.uuid4().hex,
        precision=shown.precision,
        tightest=tightest,
        truth=dtype_name(truths[0]) if truths and verdict.reference.fallback else "float64",
        random="statistical" if verdict.statistical else "same",
        trials=tuple(verdict.trials),
        shown_trial=verdict.shown_index,
        outputs=outputs,
        dtype=_problem_dtype(verdict, settings),
        gradients=verdict.gradients,
        allclose=AllcloseVerdict(
            verdict.allclose, settings.atol, settings.rtol, _disagreement(verdict, outputs, settings)
        ),
    )
    summary = _pass_summary(report) if shown.passed else _failure_summary(verdict, report)
    status: Status = "ok" if shown.passed else "incorrect"
    return Result(
        status,
        summary,
        findings=tuple(dict.fromkeys(findings)),
        check=report,
        tensors=shown.tensors,
        suggestions=_suggestions(verdict, report),
        format_verdict=verdict.format_verdict,
    )


def _decided_by_checker(verdict: Verdict) -> Result:
    shown, trials = verdict.shown, tuple(verdict.trials)
    why = "Its answers need not be unique, so they are not compared with float64"
    summary = f"Correct by the task's own checker in {len(trials)} trials. {why}."
    if not shown.passed:
        summary = f"Incorrect on {shown.label} (seed {shown.seed}). {shown.faults[0].message}"
    note = Finding("checker_decides", f"The task's own checker decides. {why}.", "note")
    report = CheckReport(
        uuid.uuid4().hex, shown.precision, None, "the task's checker", "same", trials, verdict.shown_index, (), None
    )
    return Result(
        "ok" if shown.passed else "incorrect",
        summary,
        findings=tuple(dict.fromkeys([*verdict.findings, *_of_format(verdict), note])),
        check=report,
        tensors=shown.tensors,
        format_verdict=verdict.format_verdict,
    )


def _of_format(verdict: Verdict) -> list[Finding]:
    """A pass here must not be taken for a pass there."""
    harness, theirs = verdict.reference.problem.harness, verdict.format_verdict
    if harness is None:
        return []
    found = harness.findings()
    if theirs and not theirs.passed and verdict.shown.passed:
        message = f"{theirs.format}'s own check fails it. {theirs.message}"
        found.append(Finding("format_rejects", message, "error" if theirs.decides else "warning"))
    return found


def _suggestions(verdict: Verdict, report: CheckReport) -> tuple[Suggestion, ...]:
    suggestions = []
    if not verdict.shown.passed and not verdict.shown.faults and report.tightest:
        suggestions.append(Suggestion("precision", report.tightest))
    if any(finding.code == "random_reference" for finding in verdict.findings):
        suggestions.append(Suggestion("random", "statistical"))
    return tuple(suggestions)


def _problem_dtype(verdict: Verdict, settings: CheckSettings) -> str | None:
    """The type that gives the bound its name, where that is not float32. `half`, asked for by name, is looser."""
    reference = verdict.reference
    if settings.precision == "half":
        return None
    return "float64" if reference.output_dtypes == {torch.float64} else reference.sixteen_bit_type


def _unwritten(outputs: tuple[OutputReport, ...]) -> list[Finding]:
    advice = "Check the size of the grid, and clear a tensor before adding to it."
    return [
        Finding("unwritten_output", f"{output.unwritten:,} elements of {output.name} were never set. {advice}", "error")
        for output in outputs
        if output.unwritten
    ]


def _fallback(verdict: Verdict) -> list[Finding]:
    if not (reason := verdict.reference.fallback):
        return []
    kind = "float32" if verdict.reference.truth_arithmetic == "float32" else "its own type"
    return [Finding("truth_fallback", f"The truth is the reference in {kind}, without TF32: {reason}.")]


def _offloaded(verdict: Verdict) -> list[Finding]:
    if not (held := sorted(verdict.reference.offloads)):
        return []
    message = f"To fit, the check kept the {listed(held)} in host memory. A smaller size is checked much faster."
    return [Finding("offloaded", message, "note")]


def _sliced(verdict: Verdict) -> list[Finding]:
    if verdict.reference.shares_inputs:
        message = "To fit in memory, both models ran on the same inputs, with no guard bands around them."
        return [Finding("inputs_shared", message, "note")]
    if not verdict.slicing:
        return []
    message = "To fit in memory, the reference was run in slices of its first axis. The candidate ran at full size."
    if not verdict.slicing.guards_inputs:
        message += " There was no room for guard bands around its inputs."
    return [Finding("checked_in_slices", message, "note")]


def _random_mask(verdict: Verdict) -> list[Finding]:
    if not verdict.statistical or not verdict.gradients:
        return []
    message = "Means and spreads do not show whether the backward pass uses the same random draws as the forward."
    return [Finding("backward_draws_not_checked", message)]


def _pass_summary(report: CheckReport) -> str:
    trials = f"{len(report.trials)} trials"
    if report.gradients:
        trials += f", with the gradient{'s' * (len(report.gradients) > 1)} of {listed(report.gradients)}"
    if report.random == "statistical":
        return f"Statistically correct: means and spreads match the reference's in {trials}."
    closest = max(trial.over_bound for trial in report.trials)
    share = f"{closest:.0%}" if closest >= 0.01 else "under 1%"
    tighter = (
        f", and meets {report.tightest}" if report.tightest == "fp32" != report.precision and not report.dtype else ""
    )
    return f"Correct in {trials}: the worst error is {share} of the {report.bound_name} bound{tighter}."


def _failure_summary(verdict: Verdict, report: CheckReport) -> str:
    shown = verdict.shown
    trial = f"{'Statistically incorrect' if verdict.statistical else 'Incorrect'} on {shown.label} (seed {shown.seed})"
    if shown.faults:
        return f"{trial}. {shown.faults[0].message}"
    output = max(report.outputs, key=lambda output: output.over_bound)
    worst = output.worst[0]
    total = sum(output.histogram.counts)
    verb = "is" if output.wrong == 1 else "are"
    name = f"the {output.name}" if is_gradient(output.name) else output.name
    if name in verdict.reference.updated_inputs:
        name += " (updated in place)"
    if total == 1:
        digits = 16 if f"{worst.candidate:.7g}" == f"{worst.reference:.7g}" else 7
        what = f"{name} is {worst.candidate:.{digits}g}, not {worst.reference:.{digits}g}"
    elif output.unwritten or output.not_finite or math.isinf(output.max_error):
        what = f"{output.wrong:,} of the {total:,} elements of {name} {verb} wrong"
    else:
        what = f"{output.wrong:,} of the {total:,} elements of {name} {verb} off by up to {output.max_error:.3g}"
    looser = f" It would pass at {report.tightest} precision." if report.tightest else ""
    return f"{trial}: {what}.{f' {output.pattern}' if output.pattern else ''}{looser}"


def _disagreement(verdict: Verdict, outputs: tuple[OutputReport, ...], settings: CheckSettings) -> str | None:
    shown = verdict.shown
    if verdict.allclose == shown.passed:
        return None
    if verdict.allclose:
        if verdict.gradients:
            return "allclose passes it because it never takes a gradient."
        if verdict.shown_index:
            return f"allclose passes it because it never tries {shown.label}."
        missed = {each.name for each in shown.comparisons if not each.passed}
        if shown.faults or missed <= verdict.reference.updated_inputs:
            return "allclose passes it because it looks only at the returned values."
        if all(each.truth.largest <= settings.atol for each in shown.comparisons):
            return "allclose passes it because every output is smaller than its atol, so even zeros would pass."
        return "allclose passes it because its fixed tolerance is wider than rounding can explain for these outputs."
    if verdict.copied_weights:
        return "allclose fails it because the same seed gives the two models different weights; we copied them."
    if verdict.statistical:
        return "allclose fails it because the two models draw different random numbers."
    if not all(each.truth.finite for each in shown.comparisons):
        return "allclose fails it because the reference's own output is not finite."
    if verdict.near_ties:
        return "allclose fails it because it allows nothing for a near tie or a rounding boundary."
    if all(output.max_error <= output.reference_error for output in outputs):
        return "allclose fails it because it takes the reference for exact, but the candidate is closer to the truth."
    arithmetic = _problem_dtype(verdict, settings) or shown.precision
    return f"allclose fails it because its fixed tolerance is narrower than {arithmetic} rounding."
