"""Why a kernel takes the time that it does: its floor, its timeline, its counters and its machine code."""

from typing import Literal

from workbench.core.durations import duration
from workbench.core.record import Record


class Roofline(Record):
    """The least that the problem needs, against ceilings that were measured on this device."""

    flops: int  # of the reference's matmuls and convolutions
    moved_bytes: int  # inputs, parameters and outputs, each once
    peak_flops_per_s: float
    peak_bytes_per_s: float

    @property
    def floor_ms(self) -> float:
        return 1e3 * max(self.flops / self.peak_flops_per_s, self.moved_bytes / self.peak_bytes_per_s)

    @property
    def bound_by(self) -> Literal["memory", "arithmetic"]:
        by_arithmetic = self.flops / self.peak_flops_per_s > self.moved_bytes / self.peak_bytes_per_s
        return "arithmetic" if by_arithmetic else "memory"

    def sentence(self, time_ms: float) -> str:
        ratio, floor = (
            time_ms / self.floor_ms,
            f"the floor of {duration(self.floor_ms, time_ms)}, bound by {self.bound_by}",
        )
        if ratio >= 1.05:
            return f"{ratio:.1f}× above {floor}"
        if ratio >= 1:
            return f"{ratio:.2f}× {floor}"
        ceiling = "copy" if self.bound_by == "memory" else "matmul"
        return f"{ratio:.3g}× {floor}: it does less work than the reference, or outruns PyTorch's {ceiling}"


class Span(Record):
    """A kernel or a copy on a GPU; on a CPU, an operator or a call of the extension. Times are from the first span."""

    name: str
    start_ms: float
    duration_ms: float
    stream: int = 0
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    registers: int | None = None
    shared_bytes: int | None = None
    occupancy: float | None = None  # 0 to 1: resident warps, as the launch allows, over the most that fit
    file: str | None = None  # where it is defined, if in the user's files
    line: int | None = None


class Timeline(Record):
    name: str  # "candidate" or "eager"
    spans: tuple[Span, ...]


class Counter(Record):
    section: str
    name: str
    value: str
    unit: str


class Advice(Record):
    """What one of Nsight Compute's own rules suggests."""

    rule: str
    text: str


class Counters(Record):
    """Nsight Compute's figures for the longest launch of one kernel."""

    kernel: str
    counters: tuple[Counter, ...]
    report_path: str | None = None  # the saved .ncu-rep file
    report: bytes = b""  # its content, on the way from the worker; the engine saves it and leaves this empty
    compressed: bool = False  # the report is an .ncu-repz, as newer versions write it
    advice: tuple[Advice, ...] = ()


class AssemblyLine(Record):
    text: str
    file: str | None = None  # the user's line that it came from
    line: int | None = None
    # In a profile with counters: how often a warp was found at this instruction, and how many warps executed it.
    samples: int | None = None
    executed: int | None = None


class Listing(Record):
    """One kernel's code for one architecture."""

    kernel: str
    language: Literal[
        "ptx", "sass", "ttir", "ttgir"
    ]  # the last two are Triton's IR, before and after layouts are chosen
    arch: str
    lines: tuple[AssemblyLine, ...]


class TunedConfig(Record):
    name: str  # "BLOCK=64, num_warps=4, num_stages=3"
    median_ms: float | None  # None if it cannot run, as when it needs too much shared memory


class Autotuning(Record):
    """The configurations that `@triton.autotune` tried for one kernel, at one value of its key."""

    kernel: str
    file: str
    line: int
    key: str  # "M=4096, N=4096"
    configs: tuple[TunedConfig, ...]  # fastest first, which is the one that runs
    remembered: bool  # every time is from an earlier run of the same kernel, arguments and GPU
