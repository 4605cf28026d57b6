"""What a problem in someone else's format says besides its reference, and that format's own verdict."""

from typing import Annotated, Any, Literal

import msgspec

from workbench.core.record import Record

BASELINE_FILE = "sota.py"  # of a `ShapesProblem`

Count = Annotated[int, msgspec.Meta(ge=0)]
SolDtype = Literal[
    "float64",
    "float32",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
    "float4_e2m1",
    "float4_e2m1fn_x2",
    "int64",
    "int32",
    "int16",
    "int8",
    "bool",
]


class FormatVerdict(Record):
    """What the test of the problem's own format says about the candidate."""

    format: str  # "GPU MODE", "SOL-ExecBench" or "KernelBench-Hard"
    passed: bool
    method: str  # how it judges, in a few words
    message: str = ""  # why it fails the candidate
    decides: bool = False  # the answers need not be unique, so the status follows this checker and not float64

    @property
    def word(self) -> str:
        return "passes" if self.passed else "fails"

    @property
    def mark(self) -> str:
        return f"{'✓' if self.passed else '✗'} {self.word}"

    @property
    def sentence(self) -> str:
        return f"{self.format}'s own check ({self.method}): {self.word}. {self.message}".strip()


class GpuModeCase(Record):
    """One of a task's tests or benchmarks."""

    arguments: dict[str, Any]  # of `generate_input`, without the seed
    seed: int | None = None


class GpuModeTask(Record, tag="GPU MODE"):
    """A task.yml."""

    constants: dict[str, str]  # for each argument of `generate_input`, the problem's constant that holds it
    cases: tuple[GpuModeCase, ...]
    checker_decides: bool
    kernel_names_cuda: bool = True  # whether `ref_kernel` needs help to run on another device


class SolTensor(Record):
    shape: tuple[str, ...] | None  # axes or numbers; None for a Python scalar
    dtype: SolDtype
    description: str | None = None


class SolTolerance(Record):
    max_atol: float = 1e-2
    max_rtol: float = 1e-2
    required_matched_ratio: float = 0.99
    max_error_cap: float | None = None
    allow_negative_inf: bool = False


class SolCase(Record):
    """One line of workload.jsonl."""

    arguments: dict[str, Any]  # the variable axes and the scalar inputs
    custom_inputs: tuple[str, ...]
    tolerance: SolTolerance


class SolProblem(Record, tag="SOL-ExecBench"):
    """A definition.json with its workloads."""

    name: str
    constants: dict[str, str]  # for each variable axis and scalar input, the problem's constant that holds it
    cases: tuple[SolCase, ...]
    fixed_axes: dict[str, int]
    derived_axes: dict[str, str]  # arithmetic on earlier axes
    inputs: dict[str, SolTensor]
    outputs: dict[str, SolTensor]
    op_type: str | None
    input_maker: str | None  # the reference's function that makes the custom inputs
    recorded_workloads: int  # how many were left out, since their inputs are safetensors files
    kernel_names_cuda: bool = True  # whether `run` needs help to run on another device


class ShapesProblem(Record, tag="KernelBench-Hard"):
    """A reference.py beside a shapes.py, with what its problem.yaml adds."""

    tolerances: dict[str, tuple[float, float]]  # atol and rtol, by the name of a dtype
    forbidden: tuple[str, ...]  # texts that an answer may not contain
    has_baseline: bool  # a sota.py


Published = GpuModeTask | SolProblem | ShapesProblem
