"""The command line: a thin front end on the engine."""

import sys


def main() -> None:
    from workbench.cli.commands import app, with_command

    app(args=with_command(sys.argv[1:]), prog_name="kernel-workbench")
