"""Runs NVIDIA's readers of compiled code: cuobjdump and nvdisasm."""

import subprocess
from pathlib import Path

from workbench.compiler.base.toolchain import find_tool
from workbench.worker.runtime.faults import Fault

SASS_WITH_LINES = ("--print-code", "--print-line-info-inline")


def run(tool: str, *arguments: str | Path, folder: str | None = None) -> str:
    if (program := find_tool(tool)) is None:
        raise Fault("not_checked", f"{tool} is not installed. Get it with `pip install nvidia-cuda-{tool}`.")
    done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
    print(done.stderr, end="")
    return done.stdout
