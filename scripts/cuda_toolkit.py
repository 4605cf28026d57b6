"""Gives a torch for CUDA 12 an nvcc, of which there is no wheel. Without conda it says what to do instead."""

import shutil
import subprocess
import sys

from workbench.compiler.base import toolchain, toolkits


def main() -> None:
    cuda = toolchain.torch_cuda_version()
    if cuda is None or toolchain.find_toolkit():
        return
    command = toolkits.conda_command(cuda)
    installs = toolkits.major(cuda) < 13 and shutil.which(command[0])
    # The window and C++ work without nvcc, so set-up goes on.
    if not installs or subprocess.run(command, check=False).returncode:
        print(f"CUDA will not compile yet. {toolchain.why_no_toolkit(cuda)}. {toolkits.remedy(cuda)}", file=sys.stderr)


if __name__ == "__main__":
    main()
