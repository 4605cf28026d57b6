"""Show Assembly: compiles, and gathers each language's listings."""

from workbench.core.result import Finding, Result
from workbench.worker.jobs.compiling import compile_all
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.problem import Problem


def compile_and_disassemble(candidate: Candidate, problem: Problem | None) -> Result:
    compiled = compile_all(candidate, problem)
    parts = [language.disassemble() for language in candidate.languages]
    listings = tuple(listing for part in parts for listing in part.listings)
    if not listings:
        nothing = "The candidate builds no CUDA extension with a kernel and no Triton kernel, so it has no PTX or SASS."
        return Result("not_checked", nothing) if compiled.status == "ok" else compiled
    findings = [finding for part in parts for finding in part.findings]
    if compiled.status != "ok":
        findings.append(Finding("not_all_compiled", compiled.summary))
    names = list(dict.fromkeys(listing.kernel for listing in listings))
    summary = f"The code of {names[0]}." if len(names) == 1 else f"The code of {len(names)} kernels."
    return Result("ok", summary, diagnostics=compiled.diagnostics, findings=tuple(findings), listings=listings)
