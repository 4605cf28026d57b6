"""Becomes clangd, set up for CUDA and torch's headers: `python -m workbench.compiler.clangd FOLDER`.

The window starts this, since it may not import the toolchain itself. clangd gives the flags in FOLDER to the documents
there, and keeps its temporary files there. It exits with `NOT_INSTALLED` if there is no recent clangd.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from workbench.compiler.base import flags, toolchain
from workbench.compiler.base.errors import ToolMissing

NOT_INSTALLED = 127
OLDEST = 22  # 19 misreads torch::Tensor under CUDA 13, and those between are untried
REMEDY = f"Install clangd {OLDEST} or later (Debian and Ubuntu: sudo apt install clangd-{OLDEST}, where it is offered)"
_NEWEST_LOOKED_FOR = 30
_NICENESS = 5  # the window and the builds come first
_OPTIONS = (
    "--log=error",
    "--enable-config=false",
    "--background-index=false",
    "--clang-tidy=false",
    "--offset-encoding=utf-32",
    "--header-insertion=never",
    "--all-scopes-completion=false",
    "--completion-style=bundled",
    "--limit-results=1000",
    "-j=2",
)


def find() -> Path | None:
    """A recent clangd. Debian and Ubuntu put the version in its name, and keep the plain name for an older one."""
    names = [f"clangd-{version}" for version in range(_NEWEST_LOOKED_FOR, OLDEST - 1, -1)]
    if numbered := next(filter(None, map(shutil.which, names)), None):
        return Path(numbered)
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):
        if plain := toolchain.find_tool("clangd"):
            printed = subprocess.run([plain, "--version"], capture_output=True, timeout=20, check=False).stdout
            version = re.search(rb"clangd version (\d+)", printed)
            return plain if version and int(version[1]) >= OLDEST else None
    return None


def compile_flags() -> list[str]:
    """Only the host side is parsed. It reads the bodies of kernels too, and takes half the time of both sides."""
    cuda = toolchain.find_cuda_home()
    language = ["-xcuda", "--cuda-host-only", f"--cuda-path={cuda}", "-nocudalib"] if cuda else ["-xc++"]
    includes = flags.system_flags(cuda is not None)
    if cuda:
        includes += ["-isystem", str(toolchain.cuda_include() / "cccl"), *flags.spare_includes()]
    return [*language, *flags.default_host().variant, "-w", "-ferror-limit=0", *includes]


def main(folder: Path) -> int:
    os.nice(_NICENESS)
    clangd = find()
    if clangd is None:
        return NOT_INSTALLED
    try:
        (folder / "compile_flags.txt").write_text("\n".join(compile_flags()) + "\n")
    except ToolMissing:
        return NOT_INSTALLED
    os.execve(clangd, [str(clangd), *_OPTIONS], {**os.environ, "TMPDIR": str(folder)})


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
