"""Runs a reference.py beside a shapes.py: models in eval mode, allclose by dtype, and sota.py as a baseline."""

import importlib
import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from workbench.core.published import ShapesProblem
from workbench.worker.formats.base import Contest, Harness
from workbench.worker.runtime.tensors import comparable, dtype_name, pieces, tensors_in

SEEDS = (42, 123, 456)
_DEFAULT_TOLERANCE = 1e-4
_TOLERANCES = {"float16": 1e-2, "bfloat16": 1e-2, "float8_e4m3fn": 0.1, "float8_e5m2": 0.1}
_MODEL_PARAMETERS = ("model", "ref_model", "reference")
_HAS_MODEL_NEW = re.compile(r"^class ModelNew\b", re.MULTILINE)
_MODEL_IS_NEW = re.compile(r"^(?:Model *= *ModelNew|class Model\(ModelNew\))", re.MULTILINE)


class ShapeSweep(Harness):
    title = "KernelBench-Hard"
    in_eval_mode = True

    def __init__(self, problem: ShapesProblem, names: Mapping[str, Any], folder: Path) -> None:
        super().__init__(names, folder)
        self._problem = problem
        self.has_baseline = problem.has_baseline

    @property
    def method(self) -> str:
        return f"its forbidden calls, state_dict, and tolerance on {len(SEEDS)} seeds; not its stress cases"

    def judge(self, contest: Contest) -> str | None:
        if used := [text for text in self._problem.forbidden if text in contest.candidate_text]:
            return f"Its text has {used[0]}, which the problem forbids."
        if _HAS_MODEL_NEW.search(contest.candidate_text) and not _MODEL_IS_NEW.search(contest.candidate_text):
            return "It runs the class Model, and not ModelNew. Add `Model = ModelNew`."
        if fault := contest.load_reference_state():
            return f"It cannot load the reference's state_dict. {fault}"
        for seed in SEEDS:
            inputs = contest.draw(seed)
            expected, got = (tensors_in(run(inputs), "output") for run in (contest.reference, contest.candidate))
            if expected.keys() != got.keys():
                return f"It returns {len(got)} tensors, not {len(expected)}."
            has_values = any(tensor.is_floating_point() for tensor in expected.values())
            for name, want in expected.items():
                # Indices beside their values may differ at a tie, for which each check.py has code of its own.
                compares = want.is_floating_point() or not has_values
                if fault := self._miss(want, got[name], compares):
                    return f"{name} {fault} with seed {seed}."
        return None

    def baseline(self, reference: torch.nn.Module) -> Callable[..., Any] | str:
        module = importlib.import_module("sota")
        if not getattr(module, "is_available", lambda: True)():
            return "Its is_available() is false, so the library that it needs may not be installed."
        inputs = list(inspect.signature(reference.forward).parameters)
        given = {
            name: self._argument(name, reference)
            for name, parameter in inspect.signature(module.sota_forward).parameters.items()
            if name not in inputs and parameter.default is parameter.empty
        }
        if unknown := [name for name, value in given.items() if value is None]:
            return f"Its sota_forward takes {unknown[0]}, which is no input, weight or constant of the reference."
        call = partial(module.sota_forward, **given)
        return lambda *values: call(**dict(zip(inputs, values, strict=False)))

    def _argument(self, name: str, reference: torch.nn.Module) -> Any:
        """What a parameter of `sota_forward` stands for: the model, one of its attributes, or a constant. Else None."""
        if name in _MODEL_PARAMETERS:
            return reference
        if hasattr(reference, name):
            return getattr(reference, name)
        constants = [key for key in self._names if key.lower() == name.lower()]
        if len(constants) == 1:
            return self._names[constants[0]]
        state = reference.state_dict()
        abbreviated = [key for key in state if key.startswith(name)]  # w for weight
        return state[min(abbreviated, key=len)] if abbreviated else None

    def _miss(self, expected: torch.Tensor, got: torch.Tensor, compares: bool) -> str | None:
        if got.shape != expected.shape:
            return f"has shape {list(got.shape)}, not {list(expected.shape)},"
        if not compares:
            return None
        dtype = dtype_name(expected.dtype)
        default = _TOLERANCES.get(dtype, _DEFAULT_TOLERANCE) if expected.is_floating_point() else 0.0
        atol, rtol = self._problem.tolerances.get(dtype, (default, default))
        expected, got = comparable(expected), comparable(got).to(expected.device)
        for box in pieces(expected):
            want, have = expected[box].double(), got[box].double()
            if not have.isfinite().all():
                return "has a NaN or an infinity"
            if not torch.allclose(want, have, rtol, atol):
                return f"is off by {float((want - have).abs().max()):.3g}, over atol {atol:g} and rtol {rtol:g},"
        return None
