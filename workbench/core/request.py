"""What a front end asks for."""

import base64
import hashlib
import posixpath
from typing import Literal

from workbench.core.actions import JOB_KINDS, JobKind
from workbench.core.actions import Action as Action  # programs import it from here
from workbench.core.layout import Layout
from workbench.core.record import Record

Precision = Literal["fp32", "tf32", "half"]
# "auto" follows the problem: "half" for one in bfloat16 or float16, and else "tf32".
PrecisionSetting = Literal["auto", "fp32", "tf32", "half"]
InputLayout = Literal["as given", "padded rows", "transposed", "misaligned"]
Randomness = Literal["same", "statistical"]
SanitizerTool = Literal["memcheck", "racecheck", "synccheck", "initcheck"]

SANITIZER_TOOLS: tuple[SanitizerTool, ...] = ("memcheck", "racecheck", "synccheck", "initcheck")
DEFAULT_TIMEOUT_S = 600.0
ALL_WORKLOADS = ("*",)  # as `WorkloadChoice.names`: all that there are, even if a size is given
DEFAULT_WORKLOAD = "default"  # the file's own constants, beside workloads that the user adds to a problem with none
# The text of a data file with one of these names is its bytes in Base64.
BINARY_SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors", ".bin")


class Source(Record):
    """A file as text, with "\\n" line ends. `name` is what diagnostics call it; the worker never opens it."""

    name: str
    text: str
    # The function, class or operator to use, as in FILE.py:NAME. By default a problem's Model, a candidate's ModelNew.
    entry: str | None = None

    @property
    def digest(self) -> str:
        """Of the text and the entry: two functions of one file are two candidates."""
        whole = self.text if self.entry is None else f"{self.text}\0{self.entry}"
        return hashlib.sha256(whole.encode("utf-8", "surrogatepass")).hexdigest()

    def with_entry(self, name: str) -> str:
        """`name` and then the entry, if there is one, as in ops.py:rms_norm."""
        return name if self.entry is None else f"{name}:{self.entry}"

    @property
    def is_binary(self) -> bool:
        return self.name.endswith(BINARY_SUFFIXES)

    @property
    def content(self) -> bytes:
        """The file's bytes."""
        return base64.b64decode(self.text) if self.is_binary else self.text.encode("utf-8", "surrogatepass")

    @property
    def size_bytes(self) -> int:
        return len(self.text.rstrip("=")) * 3 // 4 if self.is_binary else len(self.content)

    @property
    def is_cxx_source(self) -> bool:
        """Whether it is a CUDA or C++ file that a compiler takes on its own, unlike a header."""
        return self.name.endswith((".cu", ".cpp", ".cc", ".cxx"))


class CheckSettings(Record):
    """How strictly a candidate is judged, and on which random inputs."""

    precision: PrecisionSetting = "auto"
    random: Randomness = "same"
    seed: int = 0
    # For the one trial of allclose that is shown beside the verdict.
    atol: float = 1e-4
    rtol: float = 1e-4


class ElementChoice(Record):
    """The element to explain. What is left out is chosen by the worst error."""

    output: int | None = None  # index in `CheckReport.outputs`
    index: tuple[int, ...] | None = None


class Workload(Record):
    """A named set of values for the problem's constants, each as Python text: "64", "(8, 8)", "torch.bfloat16"."""

    name: str
    values: dict[str, str]


class WorkloadChoice(Record):
    """Which of the problem's `WORKLOADS` a job covers. By default all of them, unless a size is given."""

    names: tuple[str, ...] = ()  # or patterns, such as "bf16*"
    added: tuple[Workload, ...] = ()  # the user's own, which follow the problem's
    only_one: bool = False  # run the first of them alone, as the kinds of job that take one size do
    repeat: bool = False  # it repeats a row of an earlier run for its heatmap, and so is not stored
    input_layout: InputLayout = "as given"  # of the candidate's inputs, to repeat a case of Check Shapes
    after: str = ""  # a workload at which the candidate runs first, with the same load of its file


class Request(Record):
    """One job: an action, the texts of its files, and its settings.

    Two actions never execute the candidate: "lint" compiles the sources that its text shows, and "describe"
    reports the problem's shapes.
    """

    action: Action
    candidate: Source
    problem: Source | None = None
    # The modules, sources and data files that the candidate uses, named relative to its folder.
    local_files: tuple[Source, ...] = ()
    device: str = "auto"  # "auto", "cpu" or "cuda:N"
    size: str = "auto"  # "full", a preset such as "small", or "auto": full on a GPU, small on a CPU
    overrides: dict[str, str] = {}  # noqa: RUF012 - the problem's constants, as Python literals; msgspec copies it
    arch: str | None = None  # "sm_90"; by default the device's
    timeout_s: float = DEFAULT_TIMEOUT_S
    stock_build: bool = False
    check: CheckSettings = CheckSettings()
    # bench: torch.compile modes to time beside eager. None means ("default",) on a GPU and none on a CPU.
    compile_modes: tuple[str, ...] | None = None
    # bench, sweep, tune: also time each model as a replayed CUDA graph, which leaves out the cost of launching.
    cuda_graph: bool = False
    # sweep: the constant to vary, by default the batch size, and its values, by default halvings of its own.
    sweep: str | None = None
    sweep_values: tuple[int, ...] = ()
    # profile: the kernel to look into, named as in `Span.name` or by its bare identifier. By default the costliest.
    counters_for: str | None = None
    # shapes: constants to vary besides the batch and spatial sizes.
    vary: tuple[str, ...] = ()
    sanitizer_tools: tuple[SanitizerTool, ...] = SANITIZER_TOOLS
    # bench: whether a kernel that fails its check is timed all the same.
    time_if_wrong: bool = True
    # explain: the element to follow back.
    element: ElementChoice = ElementChoice()
    # For a job that does not see the GPU that it builds for: that GPU's architecture. Unlike `arch`, it is no choice.
    gpu_arch: str | None = None
    # As `local_files`, for the problem and relative to its folder.
    problem_files: tuple[Source, ...] = ()
    layout: Layout | None = None
    workloads: WorkloadChoice = WorkloadChoice()
    # Also take the gradients of the inputs and parameters, and judge, time, sanitize or compile that backward pass.
    backward: bool = False

    @property
    def kind(self) -> JobKind:
        return JOB_KINDS[self.action]

    def name_of_problem_file(self, name: str) -> str:
        """What diagnostics call one of `problem_files`. Only a file that both sides use has a local file's name."""
        local_names = {file.name for file in self.local_files}
        if self.layout and self.layout.shared:
            path = posixpath.join("/", self.layout.problem.folder, name)
            if (local := posixpath.relpath(path, posixpath.join("/", self.layout.candidate.folder))) in local_names:
                return local
        own = self.problem.name if self.problem else ""
        is_folder = self.layout and not self.layout.problem.name and not posixpath.splitext(own)[1]
        shown = posixpath.normpath(posixpath.join(own if is_folder else posixpath.dirname(own), name))
        return f"problem:{shown}" if shown in {*local_names, self.candidate.name} else shown
