"""The commands and their options."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from workbench import catalog
from workbench.cli import display
from workbench.cli.job import parse_settings, run_job
from workbench.core import sizes
from workbench.core.request import DEFAULT_TIMEOUT_S, SANITIZER_TOOLS, CheckSettings, Precision, Randomness
from workbench.core.result import Status
from workbench.engine import Engine, EngineError
from workbench.paths import shipped_dir

app = typer.Typer(
    help="Edit, compile, check and time CUDA kernels for PyTorch. Without a command, it opens the window.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

COMPILE_MODES = ("default", "max-autotune", "max-autotune-no-cudagraphs", "reduce-overhead")
DEFAULTS = CheckSettings()
PROBLEM_HELP = "A shipped problem's name, or a KernelBench-format file."

ProblemArgument = Annotated[str, typer.Argument(help=PROBLEM_HELP)]
ProblemOption = Annotated[str | None, typer.Option("--problem", help=PROBLEM_HELP)]
CandidateArgument = Annotated[Path, typer.Argument(help="A file that defines ModelNew.")]
Device = Annotated[str, typer.Option(help="cpu, cuda:N, or auto: the first GPU if there is one.")]
Size = Annotated[str, typer.Option(help="small, full, or auto: full on a GPU and the small preset on a CPU.")]
Settings = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Override a constant.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Stream the whole log to stderr.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", min=0.001, help="The limit for the whole job.")]
StockBuild = Annotated[bool, typer.Option("--stock-build", help="Build as stock load_inline does.")]
PrecisionOption = Annotated[Precision, typer.Option(help="The arithmetic that the kernel may use.")]
Random = Annotated[Randomness, typer.Option(help="For random models: the same draws, or means and spreads.")]
Seed = Annotated[int, typer.Option(min=0, max=2**62, help="Any trial's seed repeats its whole run.")]
Tolerance = Annotated[float, typer.Option(min=0, help="For KernelBench's verdict, which is shown beside ours.")]


def with_command(arguments: list[str]) -> list[str]:
    """`kernel-workbench [CANDIDATE]` means `kernel-workbench window [CANDIDATE]`."""
    if not arguments:
        return ["window"]
    first = arguments[0]
    commands = [command.name for command in app.registered_commands]
    is_file = first not in commands and ("." in first or Path(first).is_file())
    return ["window", *arguments] if is_file or first.startswith("--problem") else arguments


@app.command("window")
def window(
    candidate: Annotated[Path | None, typer.Argument(help="A file to open.")] = None, problem: ProblemOption = None
) -> None:
    """Open the window."""
    from workbench.ui.app import launch

    raise typer.Exit(launch(candidate, problem))


@app.command("compile")
def compile_candidate(
    candidate: CandidateArgument,
    problem: ProblemOption = None,
    arch: Annotated[str | None, typer.Option(help="Such as sm_90. By default the GPU's, or sm_90 without one.")] = None,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    stock_build: StockBuild = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Build a candidate's extensions and show the compilers' messages on its lines. Needs no GPU."""
    if arch is not None and not re.fullmatch(r"sm_\d{2,3}[af]?", arch):
        raise typer.BadParameter(f"{arch!r} is not an architecture, such as sm_90.", param_hint="--arch")
    run_job("compile", problem, candidate, as_json, verbose, arch=arch, timeout_s=timeout, stock_build=stock_build)


@app.command("check")
def check(
    problem: ProblemArgument,
    candidate: CandidateArgument,
    device: Device = "auto",
    size: Size = "auto",
    settings: Settings = None,
    precision: PrecisionOption = DEFAULTS.precision,
    random: Random = DEFAULTS.random,
    seed: Seed = DEFAULTS.seed,
    atol: Tolerance = DEFAULTS.atol,
    rtol: Tolerance = DEFAULTS.rtol,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    stock_build: StockBuild = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Judge a candidate against the reference in float64."""
    where = _where(device, size, settings, timeout, stock_build)
    run_job(
        "check", problem, candidate, as_json, verbose, check=CheckSettings(precision, random, seed, atol, rtol), **where
    )


@app.command("bench")
def bench(
    problem: ProblemArgument,
    candidate: CandidateArgument,
    device: Device = "auto",
    size: Size = "auto",
    settings: Settings = None,
    modes: Annotated[
        list[str] | None,
        typer.Option(
            "--compile",
            metavar="MODE",
            help=f"A torch.compile baseline: {', '.join(COMPILE_MODES)} or none. On a GPU, default unless given.",
        ),
    ] = None,
    precision: PrecisionOption = DEFAULTS.precision,
    random: Random = DEFAULTS.random,
    seed: Seed = DEFAULTS.seed,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    stock_build: StockBuild = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Check a candidate, then time it beside eager PyTorch and torch.compile."""
    chosen = _choices(modes, (*COMPILE_MODES, "none"), "--compile")
    compile_modes = tuple(mode for mode in chosen if mode != "none") if chosen else None
    where = _where(device, size, settings, timeout, stock_build)
    rules = CheckSettings(precision, random, seed)
    run_job("bench", problem, candidate, as_json, verbose, check=rules, compile_modes=compile_modes, **where)


@app.command("shapes")
def shapes(
    problem: ProblemArgument,
    candidate: CandidateArgument,
    device: Device = "auto",
    size: Size = "small",
    settings: Settings = None,
    vary: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Vary this constant too.")] = None,
    precision: PrecisionOption = DEFAULTS.precision,
    random: Random = DEFAULTS.random,
    seed: Seed = DEFAULTS.seed,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    stock_build: StockBuild = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Check odd and tiny sizes, and non-contiguous and misaligned inputs."""
    where = _where(device, size, settings, timeout, stock_build)
    rules = CheckSettings(precision, random, seed)
    run_job("shapes", problem, candidate, as_json, verbose, check=rules, vary=tuple(vary or ()), **where)


@app.command("sanitize")
def sanitize(
    problem: ProblemArgument,
    candidate: CandidateArgument,
    device: Device = "auto",
    size: Size = "small",
    settings: Settings = None,
    tools: Annotated[
        list[str] | None, typer.Option("--tool", metavar="TOOL", help=f"{', '.join(SANITIZER_TOOLS)}; by default all.")
    ] = None,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    stock_build: StockBuild = False,
    as_json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Look for bad addresses, races and unset memory with compute-sanitizer."""
    chosen = _choices(tools, SANITIZER_TOOLS, "--tool") or SANITIZER_TOOLS
    where = _where(device, size, settings, timeout, stock_build)
    run_job("sanitize", problem, candidate, as_json, verbose, sanitizer_tools=chosen, **where)


@app.command("problems")
def problems(as_json: Json = False) -> None:
    """List the shipped problems and their kernels."""
    listing = [
        {
            "name": problem.name,
            "description": problem.description,
            "sizes": ["full", *catalog.presets(problem.source.text)],
            "constants": sizes.constants(problem.source.text),
            "kernels": [
                {
                    "name": kernel.name,
                    "description": kernel.description,
                    "requires": kernel.requires,
                    "path": str(shipped_dir("kernels") / problem.name / kernel.source.name),
                }
                for kernel in catalog.kernels(problem.name)
            ],
        }
        for problem in catalog.problems()
    ]
    if as_json:
        display.print_json({**_answer("ok", f"{len(listing)} problems."), "problems": listing})
    else:
        display.print_problems(listing)


@app.command("doctor")
def doctor(as_json: Json = False) -> None:
    """Show the GPU, the compilers and the optional tools, and how to mend what is missing."""
    with _engine(as_json) as engine:
        environment = engine.environment()
    missing = [component.name for component in environment.components if component.state == "missing"]
    summary = f"Needs attention: {', '.join(missing)}." if missing else "Everything that is needed is here."
    if as_json:
        answer = _answer("not_checked" if missing else "ok", summary)
        display.print_json({**answer, "gpus": environment.gpus, "components": environment.components})
    else:
        display.print_environment(environment, summary)
    raise typer.Exit(2 if missing else 0)


@app.command("cache")
def cache(
    action: Annotated[Literal["show", "clear"], typer.Argument()] = "show",
    clear: Annotated[bool, typer.Option("--clear", help="The same as `cache clear`.")] = False,
    as_json: Json = False,
) -> None:
    """Show or clear the build cache."""
    with _engine(as_json) as engine:
        usage = engine.cache(clear or action == "clear")
    used = f"{usage.size_bytes / 2**20:,.0f} of {usage.limit_bytes / 2**20:,.0f} MiB"
    summary = f"{usage.entries} entries, {used}, in {usage.path}"
    if as_json:
        display.print_json({**_answer("ok", summary), "cache": usage})
    else:
        typer.echo(summary)


def _where(device: str, size: str, settings: list[str] | None, timeout: float, stock_build: bool) -> dict[str, Any]:
    overrides = parse_settings(settings)
    return {"device": device, "size": size, "overrides": overrides, "timeout_s": timeout, "stock_build": stock_build}


def _choices(given: list[str] | None, known: tuple[str, ...], option: str) -> tuple[str, ...]:
    for value in given or []:
        if value not in known:
            raise typer.BadParameter(f"{value!r} is not one of {', '.join(known)}.", param_hint=option)
    return tuple(dict.fromkeys(given or []))


def _answer(status: Status, summary: str) -> dict[str, Any]:
    """The keys that every command's JSON has."""
    return {"status": status, "summary": summary, "diagnostics": [], "findings": [], "builds": [], "timings": []}


@contextmanager
def _engine(as_json: bool) -> Iterator[Engine]:
    try:
        with Engine() as engine:
            yield engine
    except EngineError as error:
        if as_json:
            display.print_json(_answer("not_checked", str(error)))
        else:
            typer.echo(str(error), err=True)
        raise typer.Exit(2) from None
