"""The commands that run a job, put together from groups of options."""

import re
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.job import PROBLEM_HELP, Fields, ProblemOption, job_command
from workbench.core.request import (
    SANITIZER_TOOLS,
    CheckSettings,
    ElementChoice,
    PrecisionSetting,
    Randomness,
    WorkloadChoice,
)

COMPILE_MODES = ("default", "max-autotune", "max-autotune-no-cudagraphs", "reduce-overhead")
DEFAULTS = CheckSettings()

Candidate = Annotated[Path, typer.Argument(help="A file that defines ModelNew, or FILE.py:FUNCTION.")]
Tolerance = Annotated[
    float, typer.Option(min=0, help="For the one trial of allclose that is shown beside the verdict.")
]
Device = Annotated[str, typer.Option(help="cpu, cuda:N, or auto: the first GPU if there is one.")]
Size = Annotated[str, typer.Option(help="small, full, or auto: what suits the device and the command.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Override a constant.")]
Workloads = Annotated[
    list[str] | None,
    typer.Option(
        "--workload", metavar="NAME", help="Only this of the problem's WORKLOADS. It may be a pattern: 'bf16*'."
    ),
]
PrecisionOption = Annotated[
    PrecisionSetting, typer.Option(help="The arithmetic that the kernel may use. auto follows the problem's type.")
]

Backward = Annotated[bool, typer.Option("--backward", help="Also the backward pass, with every gradient.")]


def _passes(backward: Backward = False) -> Fields:
    return {"backward": backward}


def _building(
    candidate: Candidate,
    problem: ProblemOption = None,
    arch: Annotated[str | None, typer.Option(help="Such as sm_90. By default the GPU's, or sm_90 without one.")] = None,
) -> Fields:
    if arch is not None and not re.fullmatch(r"sm_\d{2,3}[af]?", arch):
        raise typer.BadParameter(f"{arch!r} is not an architecture, such as sm_90.", param_hint="--arch")
    return {"candidate": candidate, "problem": problem, "arch": arch}


def _running(
    problem: Annotated[str, typer.Argument(help=PROBLEM_HELP)],
    candidate: Candidate,
    device: Device = "auto",
    size: Size = "auto",
    settings: Settings = None,
    workloads: Workloads = None,
) -> Fields:
    sizes = {"size": size, "overrides": parse_overrides(settings), "workloads": WorkloadChoice(tuple(workloads or ()))}
    return {"problem": problem, "candidate": candidate, "device": device, **sizes}


def parse_overrides(settings: list[str] | None) -> dict[str, str]:
    overrides = {}
    for setting in settings or []:
        name, equals, value = setting.partition("=")
        if not equals or not name.strip().isidentifier():
            raise typer.BadParameter(f"{setting!r} is not NAME=VALUE, such as N=4.", param_hint="--set")
        overrides[name.strip()] = value
    return overrides


def _judging(
    precision: PrecisionOption = DEFAULTS.precision,
    random: Annotated[Randomness, typer.Option(help="The same draws, or means and spreads.")] = DEFAULTS.random,
    seed: Annotated[int, typer.Option(min=0, max=2**62, help="Any trial's seed repeats its run.")] = DEFAULTS.seed,
    atol: Tolerance = DEFAULTS.atol,
    rtol: Tolerance = DEFAULTS.rtol,
) -> Fields:
    return {"check": CheckSettings(precision, random, seed, atol, rtol)}


def _element(
    index: Annotated[str | None, typer.Option(metavar="0,3,5", help="The element. By default the worst.")] = None,
    output: Annotated[int | None, typer.Option(min=0, help="Which of several outputs, counted from 0.")] = None,
) -> Fields:
    if index is None:
        return {"element": ElementChoice(output)}
    if not re.fullmatch(r"\d{1,18}(,\d{1,18})*", numbers := index.replace(" ", "").strip("[]()"), re.ASCII):
        raise typer.BadParameter(f"{index!r} is not an index, such as 0,3,5.", param_hint="--index")
    return {"element": ElementChoice(output, tuple(map(int, numbers.split(","))))}


def _baselines(
    modes: Annotated[
        list[str] | None,
        typer.Option(
            "--compile", metavar="MODE", help=f"A torch.compile baseline: {', '.join(COMPILE_MODES)} or none."
        ),
    ] = None,
) -> Fields:
    chosen = _choices(modes, (*COMPILE_MODES, "none"), "--compile")
    return {"compile_modes": tuple(mode for mode in chosen if mode != "none") if chosen else None}


def _graphs(
    cuda_graph: Annotated[bool, typer.Option("--cuda-graph", help="Also time replays, without launch costs.")] = False,
) -> Fields:
    return {"cuda_graph": cuda_graph}


def _varying(
    vary: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Vary this one too.")] = None,
) -> Fields:
    return {"vary": tuple(vary or ())}


def _tools(
    tools: Annotated[list[str] | None, typer.Option("--tool", metavar="TOOL", help=", ".join(SANITIZER_TOOLS))] = None,
) -> Fields:
    return {"sanitizer_tools": _choices(tools, SANITIZER_TOOLS, "--tool") or SANITIZER_TOOLS}


def _counters(
    counters: Annotated[
        str | None, typer.Option(metavar="KERNEL", help="Look into this one, and list its counters.")
    ] = None,
) -> Fields:
    return {"counters_for": counters}


def _sweeping(
    over: Annotated[
        str | None,
        typer.Option(metavar="NAME[=1,2,4]", help="By default the batch size, and a half, a quarter… of it."),
    ] = None,
) -> Fields:
    if over is None:
        return {}
    if not (match := re.fullmatch(r"(\w+)(?:=([1-9]\d*(?:,[1-9]\d*)*))?", over.replace(" ", ""))):
        raise typer.BadParameter(f"{over!r} is neither a name nor like N=1,2,4.", param_hint="--over")
    return {"sweep": match[1], "sweep_values": tuple(map(int, match[2].split(","))) if match[2] else ()}


def _choices(given: list[str] | None, known: tuple[str, ...], option: str) -> tuple[str, ...]:
    for value in given or []:
        if value not in known:
            raise typer.BadParameter(f"{value!r} is not one of {', '.join(known)}.", param_hint=option)
    return tuple(dict.fromkeys(given or []))


_BUILT = _building, _passes
_CHECKED = _running, _judging, _passes
COMMANDS = {
    "compile": job_command("compile", "Build a candidate and show the compilers' messages. Needs no GPU.", *_BUILT),
    "check": job_command("check", "Judge a candidate against the reference in float64.", *_CHECKED),
    "explain": job_command("explain", "Check, then follow a wrong element to its line.", *_CHECKED, _element),
    "bench": job_command("bench", "Check, then time beside eager and torch.compile.", *_CHECKED, _baselines, _graphs),
    "shapes": job_command("shapes", "Check odd and tiny sizes, and awkward memory layouts.", *_CHECKED, _varying),
    "sanitize": job_command("sanitize", "Look for bad addresses, races and unset memory.", _running, _passes, _tools),
    "profile": job_command("profile", "Show where the time goes, by kernel and by line.", *_CHECKED, _counters),
    "assembly": job_command("assembly", "Print PTX and SASS among the source lines. Needs no GPU.", *_BUILT),
    "sweep": job_command("sweep", "Check and time at several sizes.", *_CHECKED, _sweeping, _baselines, _graphs),
    "tune": job_command("tune", "Try the values marked with `// tune:` comments.", *_CHECKED, _graphs),
}
