"""PTX and SASS, read out of the very libraries that were built."""

import functools
import subprocess
import tempfile
from pathlib import Path

from workbench.compiler.base.toolchain import find_tool
from workbench.core.performance import Listing
from workbench.core.result import Finding, Result
from workbench.parsers import assembly
from workbench.worker.jobs.compiling import compile_all
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.problem import Problem
from workbench.worker.runtime.faults import Fault


def compile_and_disassemble(candidate: Candidate, problem: Problem | None) -> Result:
    result = compile_all(candidate, problem)
    return _disassemble(candidate) if result.status == "ok" else result


def _disassemble(candidate: Candidate) -> Result:
    if not candidate.extensions.cuda_libraries:
        raise Fault("not_checked", "The candidate builds no CUDA extension, so there is no PTX or SASS to show.")

    @functools.cache
    def locate(file: str, line: int) -> tuple[str, int] | None:
        place = candidate.place(file, line)
        return place and place[:2]

    listings: list[Listing] = []
    for library in candidate.extensions.cuda_libraries:
        with tempfile.TemporaryDirectory() as folder:
            _run("cuobjdump", "--extract-ptx", "all", library, folder=folder)
            _run("cuobjdump", "--extract-elf", "all", library, folder=folder)
            for path in sorted(Path(folder).glob("*.ptx")):
                listings += assembly.parse_ptx(path.read_text(errors="replace"), locate)
            for path in sorted(Path(folder).glob("*.cubin")):
                text = _run("nvdisasm", "--print-code", "--print-line-info-inline", path, folder=folder)
                listings += assembly.parse_sass(text, locate)

    if not listings:
        raise Fault("not_checked", "The extension holds no kernel.")
    findings = []
    if all(listing.language != "ptx" for listing in listings):
        message = "The file's own -gencode flag embeds no PTX. Add code=compute_XX to it to see PTX too."
        findings.append(Finding("no_ptx", message, "note"))
    names = list(dict.fromkeys(listing.kernel for listing in listings))
    summary = f"The code of {names[0]}." if len(names) == 1 else f"The code of {len(names)} kernels."
    return Result("ok", summary, findings=tuple(findings), listings=tuple(listings))


def _run(tool: str, *arguments: str | Path, folder: str) -> str:
    if (program := find_tool(tool)) is None:
        raise Fault("not_checked", f"{tool} is not installed. Get it with `pip install nvidia-cuda-{tool}`.")
    done = subprocess.run([program, *arguments], cwd=folder, capture_output=True, text=True, errors="replace")
    print(done.stderr, end="")
    return done.stdout
