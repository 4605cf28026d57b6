"""Runs a SOL-ExecBench problem: inputs from its definition, and its share of elements within a tolerance."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from workbench.core.published import SolCase, SolProblem, SolTolerance
from workbench.core.result import Finding
from workbench.source import sol_axes, sol_solution
from workbench.worker.formats.base import Calling, Contest, FillsOutputs, Harness, default_device, device_of
from workbench.worker.formats.sol_inputs import dtype_of, random_input
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault
from workbench.worker.runtime.tensors import comparable, dtype_name, map_tensors, pieces

ROUNDS = 10
_SEED = 200


class SolExecBench(Harness):
    title = "SOL-ExecBench"

    def __init__(self, problem: SolProblem, names: Mapping[str, Any], folder: Path) -> None:
        super().__init__(names, folder)
        self._problem = problem
        values = {argument: names[constant] for argument, constant in problem.constants.items()}
        self._arguments = {argument: value for argument, value in values.items() if value is not None}
        self._cases = [case for case in problem.cases if case.arguments == self._arguments] or [problem.cases[0]]
        try:
            self._shapes = sol_axes.shapes(problem, self._arguments)
        except sol_axes.AxisError as error:
            raise Fault("not_checked", f"At this size, {error}.") from None

    @property
    def method(self) -> str:
        limits = self._cases[0].tolerance
        share = f"{100 * limits.required_matched_ratio:g}%"
        return f"{share} of the elements within atol {limits.max_atol:g} and rtol {limits.max_rtol:g}, {ROUNDS} times"

    def definitions(self) -> dict[str, Any]:
        run = self._on_any_device(self._names["run"], self._problem.kernel_names_cuda)

        def reference(*inputs: Any) -> Any:
            return self._in_order(run(*inputs), inputs)

        return {"Model": lambda: Calling(reference), "get_inputs": partial(self._inputs, self._cases[0], True)}

    def function_name(self, candidate_text: str) -> str:
        return spec.function if (spec := sol_solution.spec_in(candidate_text)) else "run"

    def model_of(self, function: Callable[..., Any], candidate_text: str) -> torch.nn.Module:
        spec = sol_solution.spec_in(candidate_text)
        if spec.destination_passing_style if spec else self._takes_outputs(function):
            return FillsOutputs(function, self._new_outputs)
        return Calling(lambda *inputs: self._in_order(function(*inputs), inputs))

    def judge(self, contest: Contest) -> str | None:
        for case in self._cases:
            for seed in range(_SEED, _SEED + ROUNDS):
                devices.seed(contest.device, seed, "inputs")
                with contest.as_problem(), contest.device:
                    inputs = self._inputs(case, varies_norms=False)
                expected, got = (_listed(run(inputs)) for run in (contest.reference, contest.candidate))
                if len(got) != len(expected):
                    return f"It gives {len(got)} outputs, not {len(expected)}."
                for name, want, have in zip(self._problem.outputs, expected, got, strict=False):
                    if fault := _miss(want, have, case.tolerance):
                        return f"{name} {fault}."
        return None

    def findings(self) -> list[Finding]:
        if not (count := self._problem.recorded_workloads):
            return []
        message = f"Of the problem's workloads, {count} take inputs from safetensors files, and were not checked."
        return [Finding("workloads_left_out", message)]

    def _inputs(self, case: SolCase, varies_norms: bool) -> list[Any]:
        device, problem = default_device(), self._problem
        custom = {}
        if case.custom_inputs and problem.input_maker:
            with self._generating_for(device):
                custom = self._names[problem.input_maker](sol_axes.axes(problem, self._arguments), device)
        inputs = []
        for name, tensor in problem.inputs.items():
            if name in case.custom_inputs:
                inputs.append(map_tensors(lambda made: made.to(device), custom[name]))
            elif name in self._arguments:
                inputs.append(self._arguments[name])
            else:
                value = random_input(name, tensor, self._shapes[name], varies_norms)
                if problem.op_type == "sampling" and name == "probs":
                    value = value.softmax(-1)
                inputs.append(value.item() if tensor.shape is None else value)
        return inputs

    def _takes_outputs(self, function: Any) -> bool:
        """Without a solution's description, the function's own parameters tell."""
        try:
            inspect.signature(function).bind(*self._problem.inputs)
        except (TypeError, ValueError):  # an extension's function has no signature, and the format's default holds
            return True
        return False

    def _new_outputs(self, device: torch.device) -> list[torch.Tensor]:
        """Zeros, as in the format's own harness, so that a solution may add to them."""
        outputs = self._problem.outputs.items()
        return [torch.zeros(self._shapes[name], dtype=dtype_of(tensor), device=device) for name, tensor in outputs]

    def _in_order(self, returned: Any, inputs: tuple[Any, ...]) -> Any:
        """Outputs may come by name or in order, and a scalar as a Python number."""
        if isinstance(returned, torch.Tensor):
            return returned
        outputs = self._problem.outputs
        if isinstance(returned, Mapping) and outputs.keys() <= returned.keys():
            returned = [returned[name] for name in outputs]
        if len(values := _listed(returned)) != len(outputs):
            return returned
        for at, tensor in enumerate(outputs.values()):
            if isinstance(values[at], int | float):
                values[at] = torch.tensor(values[at], dtype=dtype_of(tensor), device=device_of(inputs))
        return values[0] if len(values) == 1 else tuple(values)


def _listed(returned: Any) -> list[Any]:
    return list(returned) if isinstance(returned, tuple | list) else [returned]


def _miss(expected: torch.Tensor, got: Any, limits: SolTolerance) -> str | None:
    """How an output misses the format's test, as the end of a sentence."""
    if not isinstance(got, torch.Tensor):
        return "is not a tensor"
    if got.shape != expected.shape:
        return f"has shape {list(got.shape)}, not {list(expected.shape)}"
    if got.dtype != expected.dtype:
        return f"has dtype {dtype_name(got.dtype)}, not {dtype_name(expected.dtype)}"
    expected, got = comparable(expected), comparable(got).to(expected.device)
    counted = outside = 0
    worst = 0.0
    for box in pieces(expected):
        want, have = expected[box].float().flatten(), got[box].float().flatten()
        if limits.allow_negative_inf:
            kept = ~(want.isneginf() & have.isneginf())
            want, have = want[kept], have[kept]
        if not (want.isfinite().all() and have.isfinite().all()):
            return "has a NaN or an infinity, or the reference's has"
        errors = (have - want).abs()
        counted += len(errors)
        outside += int((errors > limits.max_atol + limits.max_rtol * want.abs()).sum())
        worst = max(worst, float(errors.max()) if len(errors) else 0.0)
    if expected.any() and not got.any():
        return "is all zeros"
    if counted and (share := 1 - outside / counted) < limits.required_matched_ratio:
        return f"has only {share:.2%} of its elements within the tolerance"
    if limits.max_error_cap is not None and worst > limits.max_error_cap:
        return f"is off by up to {worst:.3g}, over the cap of {limits.max_error_cap:g}"
    return None
