"""The command line: a thin front end on the engine."""

import errno
import os
import sys
from pathlib import Path


def main() -> None:
    arguments = sys.argv[1:]
    if plain := _plain_window(arguments):
        from workbench.ui.app import launch

        sys.exit(launch(*plain))

    from workbench.cli.commands import app, with_command

    try:
        try:
            app(args=with_command(arguments), prog_name="kernel-workbench")
        finally:
            sys.stdout.flush()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        print(f"Cannot write {error.filename or 'the output'}: {error.strerror}. It is incomplete.", file=sys.stderr)
        sys.exit(2)


def _plain_window(arguments: list[str]) -> tuple[Path | None, str | None] | None:
    """The candidate and the problem, if the arguments ask for the window in one of the usual ways.

    The window then starts without waiting for the argument parser to load. Anything else gives None.
    """
    problem = None
    if "--problem" in arguments[:-1]:
        at = arguments.index("--problem")
        problem, arguments = arguments[at + 1], arguments[:at] + arguments[at + 2 :]
    match arguments:
        case []:
            return None, problem
        case [name] if "." in name and not name.startswith("-"):
            return Path(name), problem
    return None
