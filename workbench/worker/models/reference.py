"""The problem's model, run in float64 for the truth and in cheaper arithmetic for the bound."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar

import torch

from workbench.core import precision
from workbench.core.result import TensorInfo
from workbench.worker.models import arithmetics
from workbench.worker.models.backward.parameters import own_places
from workbench.worker.models.backward.plan import GradientPlan
from workbench.worker.models.backward.recomputed import Recomputed
from workbench.worker.models.backward.step import Differentiated
from workbench.worker.models.forward import Forward
from workbench.worker.models.operators import Interceptor, OperatorMode, Site
from workbench.worker.models.outputs import Outputs, flatten, only_tensors, with_inputs
from workbench.worker.models.problem import Problem
from workbench.worker.models.weights import State, slots
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import OutOfMemory
from workbench.worker.runtime.offloaded import offloaded
from workbench.worker.runtime.tensors import (
    checksum_of_all,
    copy_of,
    dtype_name,
    identical,
    is_fp8,
    map_tensors,
    tensors_in,
)

Arithmetic = Literal[
    "float64",
    "float32",  # a 16-bit model's truth, where float64 fails
    "default",  # torch's own settings, as KernelBench has them: on a GPU, convolutions use TF32
    "strict",  # the model's own types, without TF32
    "reordered",
    "jittered",
    "jittered inputs",
    "tf32 rounded",
    "tf32 truncated",
    "bfloat16 factors",
    "half",
    "16-bit saves",  # the backward pass reads the forward's activations in the problem's 16-bit type
]

# What a trial holds on the device beside the model that is running.
Held = Literal["inputs", "truth", "reference's outputs", "candidate's outputs"]
T = TypeVar("T")

SIXTEEN_BITS = (torch.bfloat16, torch.float16)
INPUT_JITTER = 2  # units in the last place
_WIDE: dict[Arithmetic, torch.dtype] = {"float64": torch.float64, "float32": torch.float32}
# Factors that are already cut lose nothing more on tensor cores, which are faster.
_ON_TENSOR_CORES: tuple[Arithmetic, ...] = ("tf32 rounded", "tf32 truncated", "bfloat16 factors", "half")


class Reference:
    """One instance of the problem's model. Every run starts from the same state, and leaves the inputs alone."""

    def __init__(self, problem: Problem, device: torch.device, seed: int) -> None:
        self.problem = problem
        self.device = device
        self.model = problem.model(device, seed)
        self.keep_state()
        self.truth_arithmetic: Arithmetic = "float64"
        self.fallback: str | None = None  # why the truth is not in float64
        self.may_narrow_to_fit = False  # whether running out of memory is such a reason
        self.shares_inputs = False  # for want of memory, both models run on a trial's inputs and not on copies
        self.offloads: set[Held] = set()  # for want of memory, these wait on the host
        self.gradients: GradientPlan | None = None  # with one, every run returns the gradients after the outputs
        # Whether an answer must be as exact as the steps that the model takes in float64. A published problem says
        # what it demands in a tolerance of its own.
        self.demands_float64 = problem.harness is None
        # Learnt by running it.
        self.multiplies = True
        self.longest_sum = 1
        self.is_random = False
        self.updated_inputs: set[str] = set()  # those that it writes to, scratch apart
        self._reshaped_inputs: set[str] = set()
        self.given_dtypes: set[torch.dtype] = set()  # the floating-point types of its inputs and parameters
        self.output_dtypes: set[torch.dtype] = set()  # and those of its outputs
        self.used_indices: set[str] = set()  # operators such as max, if it uses their indices as well as their values
        self.range_sites: set[Site] | None = None  # the masks and casts that hold on the problem's own inputs

    def keep_state(self) -> None:
        """Every later run starts from the model as it is now."""
        self.state = State(self.model, slots(self.model))

    def reset(self) -> None:
        self.state.restore(self.state.changed)

    def forward(self, allow_tf32: bool | None = None) -> Forward:
        return Forward(self.as_planned(self.model), self._running, allow_tf32)

    def as_planned(self, model: Callable[..., Any], holder: torch.nn.Module | None = None) -> Callable[..., Any]:
        """`model`, with its backward pass if gradients are wanted. `holder` has its parameters, if not `self.model`."""
        if self.gradients is None:
            return model
        return Differentiated(
            model, self.gradients, own_places(self.model if holder is None else holder, self.gradients)
        )

    @property
    def sixteen_bit_type(self) -> str | None:
        """The name of the type, for a problem in bfloat16 or float16."""
        outputs, given = (set(map(dtype_name, dtypes)) for dtypes in (self.output_dtypes, self.given_dtypes))
        return precision.sixteen_bit_type(outputs, given)

    @property
    def saved_dtype(self) -> torch.dtype | None:
        """The 16-bit type in which a backward pass may get its activations, even if the output is a float32 loss."""
        return next((dtype for dtype in SIXTEEN_BITS if dtype in self.given_dtypes | self.output_dtypes), None)

    def note_inputs(self, inputs: list[Any]) -> None:
        self.given_dtypes = _floating_dtypes([*tensors_in(inputs).values(), *self.model.parameters()])

    def scratch_inputs(self, inputs: list[Any]) -> set[str]:
        positions = self.problem.scratch_inputs(self.device)
        marked = tensors_in([value if at in positions else None for at, value in enumerate(inputs)])
        return marked.keys() | self._reshaped_inputs

    @property
    def may_share_inputs(self) -> bool:
        """Whether no model has a right to write to an input, as far as is known."""
        if self.gradients or self.updated_inputs or self._reshaped_inputs:
            return False
        return not self.problem.scratch_inputs(self.device)

    def held(self, what: Held, values: T) -> T:
        """The values as they are, or in host memory if that is where such values wait."""
        return offloaded(values) if what in self.offloads else values

    def fall_back(self, reason: str) -> bool:
        """Take the truth in the next narrower arithmetic from now on. False if there is none."""
        if self.truth_arithmetic not in _WIDE:
            return False
        has_narrower_type = any(dtype in SIXTEEN_BITS for dtype in self.given_dtypes | self.output_dtypes)
        self.truth_arithmetic = "float32" if self.truth_arithmetic == "float64" and has_narrower_type else "strict"
        self.fallback = self.fallback or reason
        return True

    def run(self, inputs: list[Any], seed: int, arithmetic: Arithmetic, *interceptors: Interceptor) -> Outputs:
        """The first interceptor is outermost. The "default" run learns which inputs are outputs too."""
        self.reset()
        if arithmetic in _WIDE:
            return self._run_widened(inputs, seed, _WIDE[arithmetic], interceptors)
        is_shared = self.shares_inputs and arithmetic != "jittered inputs"
        own, before = (inputs, checksum_of_all(inputs)) if is_shared else (map_tensors(copy_of, inputs), None)
        if arithmetic == "jittered inputs":
            generator = torch.Generator(self.device).manual_seed(0)
            for tensor in tensors_in(own).values():
                arithmetics.jitter(tensor, INPUT_JITTER * (tensor.element_size() > 2), generator)
        versions = _versions(own)
        forward = self.forward(None if arithmetic == "default" else arithmetic in _ON_TENSOR_CORES)
        if arithmetic == "16-bit saves" and isinstance(forward.model, Differentiated):
            forward.model.saves_in = self.saved_dtype
        returned = self._call(forward, own, seed, self._mode(arithmetic), interceptors)
        self.state.note_changes()
        if is_shared and (_versions(own) != versions or checksum_of_all(own) != before):
            raise OutOfMemory("the reference")  # it writes to its inputs after all, and so needs the copies
        if arithmetic == "default" and self.gradients is None:
            self._learn(inputs, own, versions, returned)
        return with_inputs(returned, own, self.updated_inputs)

    def describe(self, inputs: list[Any], outputs: Outputs) -> tuple[TensorInfo, ...]:
        groups: dict[Literal["input", "output", "parameter"], dict[str, Any]] = {
            "input": tensors_in(inputs),
            "output": only_tensors(outputs),
            "parameter": dict(self.model.named_parameters()),
        }
        return tuple(
            TensorInfo(role, name, tuple(tensor.shape), dtype_name(tensor.dtype))
            for role, tensors in groups.items()
            for name, tensor in tensors.items()
        )

    def _learn(self, inputs: list[Any], used: list[Any], versions: dict[str, int], returned: Outputs) -> None:
        before, after = tensors_in(inputs), tensors_in(used)
        # The version shows a write that happens to change nothing, and the values show one by a custom kernel.
        written = {name for name in before if after[name]._version != versions[name]}
        written |= {name for name in before.keys() - written if not identical(before[name], after[name])}
        # `unsqueeze_` changes a shape and no value.
        reshaped = {name for name in written if before[name].shape != after[name].shape}
        self._reshaped_inputs = {name for name in reshaped if identical(before[name].flatten(), after[name].flatten())}
        self.updated_inputs |= written - self.scratch_inputs(inputs)
        outputs = only_tensors(with_inputs(returned, used, self.updated_inputs))
        self.output_dtypes = _floating_dtypes(list(outputs.values()))

    def _run_widened(
        self, inputs: list[Any], seed: int, dtype: torch.dtype, interceptors: tuple[Interceptor, ...]
    ) -> Outputs:
        mode = arithmetics.Widened(dtype)

        def wide_copy(tensor: torch.Tensor) -> torch.Tensor:
            wide = mode.widen(plain := tensor.detach())
            return copy_of(tensor) if wide is plain else wide.requires_grad_(tensor.requires_grad)

        with self.problem.running():
            # The parameters are widened straight from the originals, without a copy in between.
            wide = {
                id(each): torch.nn.Parameter(wide_copy(each), each.requires_grad) for each in self.model.parameters()
            }
            model = copy.deepcopy(self.model, wide)._apply(mode.widen)
            wide_inputs = map_tensors(wide_copy, inputs)
        forward = Forward(self.as_planned(model, model), self._running, False)
        returned = self._call(forward, wide_inputs, seed, mode, interceptors)
        self.multiplies, self.longest_sum = mode.multiplies, mode.longest_sum
        return with_inputs(returned, wide_inputs, self.updated_inputs)

    def _call(
        self,
        forward: Forward,
        inputs: list[Any],
        seed: int,
        mode: OperatorMode | None,
        interceptors: tuple[Interceptor, ...],
    ) -> Outputs:
        for interceptor in reversed(interceptors):
            mode = interceptor.around(mode)
        devices.seed(self.device, seed, "forward")
        before = devices.generator_state(self.device)
        returned = forward.run(inputs, mode)
        self.is_random |= before != devices.generator_state(self.device)
        return flatten(returned)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """An error in the GPU work that the model leaves behind is the reference's too."""
        with self.problem.running():
            yield
            devices.synchronize(self.device)

    def _mode(self, arithmetic: Arithmetic) -> OperatorMode | None:
        match arithmetic:
            case "tf32 rounded":
                return arithmetics.CutFactors(arithmetics.round_to_tf32)
            case "tf32 truncated":
                return arithmetics.CutFactors(arithmetics.truncate_to_tf32)
            case "bfloat16 factors":
                return arithmetics.CutFactors(arithmetics.round_to_bfloat16)
            case "half":
                return arithmetics.Half()
            case "reordered" if self.gradients:
                return Recomputed(self.device, self.saved_dtype)
            case "reordered":
                is_narrow = torch.float64 not in self.given_dtypes | self.output_dtypes
                return arithmetics.Reordered(self.device, all_in_float32=is_narrow and not self.demands_float64)
            case "jittered":
                return arithmetics.Jittered(self.device)
        return None


def _versions(inputs: list[Any]) -> dict[str, int]:
    return {name: tensor._version for name, tensor in tensors_in(inputs).items()}


def _floating_dtypes(tensors: list[torch.Tensor]) -> set[torch.dtype]:
    """8-bit floats are left out: they are quantized values, and nothing is computed in them."""
    dtypes = {tensor.dtype.to_real() for tensor in tensors}
    return {dtype for dtype in dtypes if dtype.is_floating_point and not is_fp8(dtype)}
