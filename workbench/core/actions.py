"""The kinds of job. Code that treats one kind differently from another asks this table, never the action's name."""

from dataclasses import dataclass
from typing import Literal

Action = Literal[
    "compile",
    "check",
    "bench",
    "shapes",
    "sanitize",
    "profile",
    "assembly",
    "sweep",
    "tune",
    "lint",
    "describe",
    "explain",
    "debug",
    "replay",
]


@dataclass(frozen=True)
class JobKind:
    """How the engine, the worker and the front ends treat one action. The defaults describe a job that runs a model."""

    title: str  # of its command
    progress_title: str  # while it runs
    success_title: str | None = None  # when it ends well; None if the verdict on correctness is the headline

    needs_problem: bool = True
    reads_problem: bool = True  # a syntax error in the problem stops it
    reads_candidate: bool = True  # a syntax error in the candidate stops it
    # The size that "auto" means. "by device" is small on a CPU, and full on a GPU.
    default_size: Literal["small", "by device"] = "by device"
    # Of a problem's workloads it runs one, or all, or checks all and then takes the first that fails.
    workloads: Literal["one", "all", "first failing"] = "one"

    # It calls the candidate's model to judge it, which needs the memory that the last job's heatmap holds.
    runs_candidate: bool = True
    text_only: bool = False  # it executes neither file, so it has a worker of its own that never loads torch
    takes_lone_source: bool = False  # its candidate may be a CUDA or C++ file, which is then compiled on its own
    runs_variants: bool = False  # the client splits it into one job for each variant of the candidate
    line_info: bool = False  # its builds record which source line each instruction came from
    under_sanitizer: bool = False
    under_profiler: bool = False  # Nsight Compute watches a second forward pass, after one that warms up
    replays: bool = True  # after a hang or a fault on the GPU, it runs the candidate again to find the line
    expects_errors: bool = False  # the candidate may refuse some of its inputs, so tracebacks stay out of the log
    measures_time: bool = False  # so an interpreter cannot stand in for the GPU
    times_torch_compile: bool = False  # on a GPU, unless the request names its own baselines
    retires_worker: bool = False  # on a GPU, where it would disturb the later jobs of its process
    keeps_reference: bool = False  # its check may use the truth and bounds of earlier ones, and keep its own
    keeps_gpu_memory: bool = False  # those may stay on the GPU, since it neither times nor starts a tool there
    leaves_out_kernels: bool = False  # it may start while the kernels that earlier runs did not use still compile

    stored: bool = True  # in the history
    reports_allclose: bool = False  # its result says whether one trial of allclose passes
    lists_kernels: bool = False  # a text report of it lists each kernel's registers and shared memory
    shows_diagnostics: bool = False  # diagnostics are its answer, so even warnings come to the front
    needs_plots: bool = False  # the window loads its plotting library at once, to draw the heatmap and timings


JOB_KINDS: dict[Action, JobKind] = {
    "compile": JobKind(
        "Compile",
        "Compiling",
        "Compiled",
        needs_problem=False,
        runs_candidate=False,
        takes_lone_source=True,
        lists_kernels=True,
        shows_diagnostics=True,
    ),
    "check": JobKind(
        "Run Correctness",
        "Checking",
        workloads="all",
        reports_allclose=True,
        needs_plots=True,
        keeps_reference=True,
        keeps_gpu_memory=True,
        leaves_out_kernels=True,
    ),
    "explain": JobKind(
        "Explain",
        "Explaining",
        workloads="first failing",
        reports_allclose=True,
        needs_plots=True,
        keeps_reference=True,
        keeps_gpu_memory=True,
    ),
    # One forward pass of the candidate alone, for the client to stop where it hangs.
    "replay": JobKind("Replay", "Replaying", replays=False, stored=False),
    "bench": JobKind(
        "Benchmark",
        "Timing",
        workloads="all",
        measures_time=True,
        times_torch_compile=True,
        reports_allclose=True,
        needs_plots=True,
        keeps_reference=True,
    ),
    "debug": JobKind(
        "Debug the Thread", "Starting the debugger", workloads="first failing", stored=False, needs_plots=True
    ),
    "shapes": JobKind(
        "Check Shapes", "Checking shapes", "Shapes pass", default_size="small", expects_errors=True, replays=False
    ),
    "sanitize": JobKind(
        "Sanitize",
        "Sanitizing",
        "Clean",
        default_size="small",
        line_info=True,
        under_sanitizer=True,
        replays=False,
        shows_diagnostics=True,
    ),
    # Once the profiler has run, it slows every later launch in its process.
    "profile": JobKind(
        "Profile", "Profiling", "Profiled", line_info=True, under_profiler=True, measures_time=True, retires_worker=True
    ),
    "assembly": JobKind(
        "Show Assembly", "Compiling", "Compiled", needs_problem=False, runs_candidate=False, line_info=True
    ),
    "sweep": JobKind("Sweep a Size", "Sweeping", "Sweep done", measures_time=True),
    "tune": JobKind("Tune", "Tuning", "Tuned", measures_time=True, runs_variants=True),
    "lint": JobKind(
        "Compile as You Type",
        "Compiling",
        needs_problem=False,
        reads_problem=False,
        runs_candidate=False,
        text_only=True,
        takes_lone_source=True,
        stored=False,
    ),
    "describe": JobKind(
        "Describe the Problem", "Describing", reads_candidate=False, runs_candidate=False, stored=False
    ),
}
