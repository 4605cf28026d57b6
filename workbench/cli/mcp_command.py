"""The `mcp` command. The SDK is an extra and slow to load, so it is imported only when the command runs."""

import shlex
import signal
import sys
from typing import Annotated, NoReturn

import typer

from workbench.cli.job import PROBLEM_HELP, HostOption, StockBuild, Timeout
from workbench.cli.job_commands import DEFAULTS, Device, PrecisionOption, Settings, Size, parse_overrides
from workbench.core.request import DEFAULT_TIMEOUT_S, CheckSettings, Request
from workbench.engine import Engine
from workbench.history import History
from workbench.mcp_server.config import NO_CODE, ServerConfig, ServerError

SDK = "mcp>=2.4,<3"


def mcp(
    problems: Annotated[
        list[str] | None, typer.Option("--problem", help=f"{PROBLEM_HELP} May repeat; the first is the default.")
    ] = None,
    device: Device = "auto",
    size: Size = "auto",
    settings: Settings = None,
    precision: PrecisionOption = DEFAULTS.precision,
    backward: Annotated[bool, typer.Option("--backward", help="Judge the gradients in every call.")] = False,
    timeout: Timeout = DEFAULT_TIMEOUT_S,
    stock_build: StockBuild = False,
    host: HostOption = None,
) -> None:
    """Serve compile, check and bench to a coding agent, over standard input and output."""
    common = Request(
        "check",
        NO_CODE,
        device=device,
        size=size,
        overrides=parse_overrides(settings),
        timeout_s=timeout,
        stock_build=stock_build,
        check=CheckSettings(precision),
        backward=backward,
    )
    try:
        config = ServerConfig(problems or (), common)
    except ServerError as refusal:
        _fail(str(refusal))
    try:
        from workbench.mcp_server import tools
    except ImportError as error:
        install = shlex.join([sys.executable, "-m", "pip", "install", SDK])
        _fail(f"This command needs the MCP SDK, which is the `mcp` extra ({error}). Install it with:\n    {install}")
    # The SDK would wait for another line of input first. Workers end with this process, however it ends.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    history = History()
    with Engine(history, host=host) as engine:
        where = f" Jobs run on {host}, with that login's rights." if host else ""
        typer.echo(f"Serving MCP on standard input and output. Runs are stored in {history.path}.", err=True)
        typer.echo(f"{tools.RIGHTS}{where}", err=True)
        tools.serve(config, engine)


def _fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(2)
