"""The `batch` command. Ray is an extra and slow to load, so it is imported only when it is asked for."""

import shlex
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated, get_args

import msgspec
import typer

from workbench.batch.discovery import read_jobs
from workbench.batch.jobs import DEFAULT_TIMEOUT_S, BatchError, Pool, Settings
from workbench.batch.local import LocalPool
from workbench.batch.run import run_batch
from workbench.cli import batch_display, display
from workbench.cli import job_commands as options
from workbench.cli.answers import answer, reporting
from workbench.cli.job import Json, StockBuild
from workbench.cli.job_commands import DEFAULTS
from workbench.core.request import CheckSettings, Randomness
from workbench.core.result import Status
from workbench.source import constants

STATUSES = tuple(status for status in get_args(Status) if status != "cancelled")


def batch(
    source: Annotated[Path, typer.Argument(help="A folder of candidates, or a JSONL manifest.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The results, and what it resumes from: SOURCE.results.jsonl.")
    ] = None,
    problem: Annotated[str | None, typer.Option(help="The problem of all: a shipped name or a file.")] = None,
    problems: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="A KernelBench checkout, or a folder of problems.")
    ] = None,
    device: Annotated[str, typer.Option(help="cpu, cuda:N, cuda for every GPU, or auto.")] = "auto",
    size: options.Size = "auto",
    overrides: options.Settings = None,
    workloads: options.Workloads = None,
    precision: options.PrecisionOption = DEFAULTS.precision,
    random: Annotated[Randomness, typer.Option(help="The same draws, or means and spreads.")] = DEFAULTS.random,
    seed: Annotated[int, typer.Option(min=0, max=2**62, help="Of the trials' inputs.")] = DEFAULTS.seed,
    atol: options.Tolerance = DEFAULTS.atol,
    rtol: options.Tolerance = DEFAULTS.rtol,
    backward: options.Backward = False,
    timing: Annotated[bool, typer.Option(help="Time the correct ones beside eager, for fast_p.")] = True,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.001, help="The limit for each build, and for each run.")
    ] = DEFAULT_TIMEOUT_S,
    builders: Annotated[int | None, typer.Option(min=0, max=512, help="Builds at once on a machine.")] = None,
    again: Annotated[
        list[str] | None, typer.Option(metavar="STATUS", help="Judge again the results that have this status.")
    ] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Ray cluster.")] = None,
    stock_build: StockBuild = False,
    as_json: Json = False,
) -> None:
    """Judge many candidates, and write their results and a summary. Run it again to resume."""
    if unknown := set(again or ()) - set(STATUSES):
        raise typer.BadParameter(f"{min(unknown)!r} is not one of {', '.join(STATUSES)}.", param_hint="--again")
    check = CheckSettings(precision, random, seed, atol, rtol)
    settings = Settings(
        device, size, options.parse_overrides(overrides), check, timing, stock_build, tuple(workloads or ()), backward
    )
    try:
        constants.parse_overrides(settings.overrides)
    except constants.SizeError as error:
        raise typer.BadParameter(str(error), param_hint="--set") from None
    cancel = threading.Event()
    with reporting(as_json):
        jobs = read_jobs(source, problem, problems)
        pool = LocalPool(device, builders) if ray is None else _cluster(ray, device, builders)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):  # nohup's choice stands
                signal.signal(number, lambda number, frame: cancel.set())
        with batch_display.Bar(len(jobs)) as bar:
            report = run_batch(
                jobs,
                settings,
                out or Path(f"{source.resolve().name.removesuffix('.jsonl')}.results.jsonl"),
                pool,
                timeout_s=timeout,
                again=again or (),
                on_start=bar.resume,
                on_row=bar.advance,
                on_event=bar.hear,
                cancel=cancel,
            )
    status, summary = batch_display.verdict(report)
    if as_json:
        fields = msgspec.structs.asdict(report)
        display.print_json({**msgspec.structs.asdict(fields.pop("summary")), **fields, **answer(status, summary)})
    else:
        batch_display.print_report(report)
    raise typer.Exit({"ok": 0, "not_checked": 2}.get(status, 1))


def _cluster(address: str, device: str, builders: int | None) -> Pool:
    try:
        from workbench.batch.cluster import ClusterPool
    except ImportError as error:
        install = shlex.join([sys.executable, "-m", "pip", "install", "ray"])
        advice = f"Install the cluster's version of it: {install}==VERSION"
        raise BatchError(f"--ray needs Ray, which is the `ray` extra ({error}). {advice}") from None
    return ClusterPool(address, device, builders)
