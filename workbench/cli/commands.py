"""The program, and the commands that run no job."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from workbench import catalog, exports
from workbench.cli import batch_command, display, job_commands, mcp_command
from workbench.cli.answers import answer, reporting
from workbench.cli.job import HostOption, Json, ProblemOption
from workbench.engine import Engine
from workbench.history import History
from workbench.paths import shipped_dir
from workbench.source import constants

LISTED_RUNS = 20

app = typer.Typer(
    help="Edit, compile, check and time CUDA kernels for PyTorch. Without a command, it opens the window.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def with_command(arguments: list[str]) -> list[str]:
    """`kernel-workbench [CANDIDATE]` means `kernel-workbench window [CANDIDATE]`."""
    if not arguments:
        return ["window"]
    first = arguments[0]
    commands = [command.name for command in app.registered_commands]
    is_file = first not in commands and ("." in first or Path(first).is_file())
    return ["window", *arguments] if is_file or first.startswith(("--problem", "--host")) else arguments


@app.command("window")
def window(
    candidate: Annotated[Path | None, typer.Argument(help="A file to open.")] = None,
    problem: ProblemOption = None,
    host: HostOption = None,
) -> None:
    """Open the window."""
    from workbench.ui.app import launch

    raise typer.Exit(launch(candidate, problem, host))


for name, command in job_commands.COMMANDS.items():
    app.command(name)(command)
app.command("batch")(batch_command.batch)
app.command("mcp")(mcp_command.mcp)


@app.command("problems")
def problems(as_json: Json = False) -> None:
    """List the shipped problems and their kernels."""
    listing = [
        {
            "name": problem.name,
            "description": problem.description,
            "sizes": ["full", *catalog.presets(problem.source.text)],
            "constants": constants.constants(problem.source.text),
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
        display.print_json({**answer("ok", f"{len(listing)} problems."), "problems": listing})
    else:
        display.print_problems(listing)


@app.command("doctor")
def doctor(as_json: Json = False, host: HostOption = None) -> None:
    """Show the GPU, the compilers and the optional tools, and how to mend what is missing."""
    with reporting(as_json), Engine(host=host) as engine:
        environment = engine.environment()
    missing = [component.name for component in environment.components if component.state == "missing"]
    absent = [component.name for component in environment.components if component.state == "optional"]
    if missing:
        summary = f"Needs attention: {', '.join(missing)}."
    elif absent:
        summary = f"What is here works. Some features need what is absent: {', '.join(absent)}."
    else:
        summary = "Everything that is needed is here."
    if as_json:
        common = answer("not_checked" if missing else "ok", summary)
        display.print_json({**common, "gpus": environment.gpus, "components": environment.components})
    else:
        display.print_environment(environment, summary)
    raise typer.Exit(2 if missing else 0)


@app.command("cache")
def cache(
    action: Annotated[Literal["show", "clear"], typer.Argument()] = "show",
    clear: Annotated[bool, typer.Option("--clear", help="The same as `cache clear`.")] = False,
    as_json: Json = False,
    host: HostOption = None,
) -> None:
    """Show or clear the build cache."""
    with reporting(as_json), Engine(host=host) as engine:
        usage = engine.cache(clear or action == "clear")
    used = f"{usage.size_bytes / 2**20:,.0f} of {usage.limit_bytes / 2**20:,.0f} MiB"
    summary = f"{usage.entries} entries, {used}, in {usage.path}"
    if as_json:
        display.print_json({**answer("ok", summary), "cache": usage})
    else:
        typer.echo(summary)


@app.command("history")
def history(
    run: Annotated[int | None, typer.Argument(help="A run's number, to show or export that run alone.")] = None,
    problem: Annotated[str | None, typer.Option(help="Only the runs of this problem.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="The newest so many. A listing shows 20, an export all.")
    ] = None,
    as_json: Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_html: Annotated[bool, typer.Option("--html", help="Print one run as a self-contained HTML report.")] = False,
) -> None:
    """List or export the stored runs."""
    if as_json + as_csv + as_html > 1 or (as_html and run is None):
        raise typer.BadParameter("Choose one of --json, --csv and --html. --html needs a run's number.")
    with reporting(as_json):
        stored = None if run is None else History().run(run)
        listed = limit or (None if as_json or as_csv else LISTED_RUNS)
        entries = (
            [stored.entry]
            if stored
            else History().entries(problem and Path(problem).name.removesuffix(".py"), limit=listed)
        )
        workloads = History().workloads(entries) if as_json or as_csv else {}
    if as_json:
        whole = {"request": stored.request, "result": stored.result} if stored else {}
        display.print_json(
            {**answer("ok", f"{len(entries)} runs."), "runs": exports.to_records(entries, workloads), **whole}
        )
    elif as_csv:
        display.print_file(exports.to_csv(entries, workloads))
    elif stored and as_html:
        display.print_file(exports.to_html(stored))
    elif stored:
        display.print_result(stored.result, stored.request)
    else:
        display.print_history(entries)
