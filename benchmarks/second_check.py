"""Times a first check, and then later ones of an edited candidate, for which the reference's side is kept.

    python benchmarks/second_check.py [PROBLEM[,CANDIDATE]]...

A problem without a candidate is checked against itself. Without arguments, each shipped problem is checked against its
Triton rung on a GPU. The edit is a comment, so no build is part of a later check's time.
"""

import argparse
import statistics
from pathlib import Path

from msgspec.structs import replace

from workbench import catalog
from workbench.core.protocol import KEEP_VARIABLE
from workbench.core.request import Request, Source
from workbench.engine import Engine
from workbench.paths import shipped_dir
from workbench.source import documents


def shipped_pair(name: str) -> str:
    return f"{shipped_dir('problems') / name}.py,{shipped_dir('kernels') / name / 'triton_fused.py'}"


def request_for(pair: str, size: str) -> Request:
    problem_path, _, candidate_path = pair.partition(",")
    problem = documents.read(Path(problem_path)).source
    itself = Source("itself.py", f"{problem.text}\nModelNew = Model\n")
    candidate = documents.read(Path(candidate_path)).source if candidate_path else itself
    return Request("check", candidate, problem, size=size)


def row(engine: Engine, request: Request, repeats: int, with_unkept: bool) -> str:
    assert request.problem
    # A problem that imports os is not kept. Its first check builds the kernels and warms the libraries.
    unkept_request = replace(request, problem=replace(request.problem, text=f"{request.problem.text}\nimport os\n"))
    unkept = [engine.run(unkept_request) for _ in range(2 * with_unkept)][1:]
    edits = (replace(request.candidate, text=f"{request.candidate.text}\n# {step}\n") for step in range(1 + repeats))
    first, *later = (engine.run(replace(request, candidate=edit)) for edit in edits)
    if not first.check or not (last := later[-1].check):
        return later[-1].summary
    is_same = all(each.check and each.check.trials == first.check.trials for each in (*unkept, *later))
    checks = [each.check for each in (*unkept, first, later[-1]) if each.check]
    figures = [
        first.status,
        f"{unkept[0].elapsed_s:.2f}" if unkept else "",
        *(f"{each.elapsed_s:.2f}" for each in (first, later[0])),
        f"{statistics.median(each.elapsed_s for each in later):.2f}",
        f"{last.reused_trials} of {len(last.trials)}",
        "yes" if is_same else "no",
        ", ".join(f"{(each.peak_memory_bytes or 0) / 1e9:.1f}" for each in checks),
    ]
    return " | ".join(figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pairs", nargs="*", default=[shipped_pair(problem.name) for problem in catalog.problems()])
    parser.add_argument("--size", default="auto")
    parser.add_argument("--repeats", type=int, default=3, help="checks after the first")
    parser.add_argument("--unkept", action="store_true", help="also time a check that keeps nothing; it takes two")
    args = parser.parse_args()
    print("| Problem | Status | Unkept s | First s | Second s | Later s | Trials reused | Same errors | Peak GB |")
    print("|---" * 9 + "|")
    with Engine(variables={KEEP_VARIABLE: "1"}) as engine:
        for pair in args.pairs:
            name = "/".join(Path(pair.partition(",")[0]).parts[-2:])
            print(f"| {name} | {row(engine, request_for(pair, args.size), args.repeats, args.unkept)} |", flush=True)


if __name__ == "__main__":
    main()
