"""Which planted bugs Check, Check Shapes and Sanitize catch, beside what allclose catches. Needs a GPU.

It also checks right and wrong variants of small operators with bf16, int8, index and in-place outputs.
"""

import argparse
from collections import Counter

from engines import map_with_engines
from mutants import MUTANTS, Mutant
from typed_mutants import OPERATORS, Change, Operator

from workbench import catalog
from workbench.core.request import Request
from workbench.engine import Engine

SURVIVED = "nothing"


def hunt(engine: Engine, mutant: Mutant) -> tuple[str, bool]:
    """What caught it, and whether KernelBench's check would have."""
    problem = catalog.problem(mutant.problem).source
    checked = engine.run(Request("check", mutant.source(), problem, size="full"))
    by_allclose = not checked.check.allclose.passed if checked.check and checked.check.allclose else True
    catcher, result = "check", checked
    for action in ("shapes", "sanitize"):
        if result.status == "ok":
            catcher, result = action, engine.run(Request(action, mutant.source(), problem))
    detail = result.summary
    if result.status == "ok" and checked.check:
        catcher = SURVIVED
        detail = f"its error is {max(trial.over_bound for trial in checked.check.trials):.2g} of the bound"
    elif result.status not in ("incorrect", "runtime_error"):
        catcher = result.status
    said = "caught" if by_allclose else "missed"
    print(f"| {mutant.problem} | {mutant.bug} | {said} | {catcher} | {detail} |", flush=True)
    return catcher, by_allclose


def fair(engine: Engine, problem: str) -> bool:
    """Whether allclose passes the starter as it is."""
    starter = catalog.starter(problem, gpu=True).source
    result = engine.run(Request("check", starter, catalog.problem(problem).source, size="full"))
    assert result.status == "ok" and result.check and result.check.allclose, result.summary
    return result.check.allclose.passed


def judge_variant(engine: Engine, variant: tuple[Operator, Change, str]) -> bool:
    operator, (what, old, new), expected = variant
    result = engine.run(Request("check", operator.candidate(old, new), operator.problem(), size="full"))
    print(f"| {operator.name} | {what} | {expected} | {result.status} | {result.summary} |", flush=True)
    return result.status == expected


def check_typed_operators(jobs: int, only: str) -> None:
    print("| Operator | Variant | Expected | Got | Said |\n|---|---|---|---|---|")
    for expected in ("ok", "incorrect"):
        variants = [
            (operator, change, expected)
            for operator in OPERATORS
            for change in (operator.right if expected == "ok" else operator.wrong)
            if only in f"{operator.name} {change[0]}"
        ]
        as_expected = sum(map_with_engines(judge_variant, variants, jobs))
        print(f"| | | {expected} | {as_expected} of {len(variants)} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="checks at once; each needs up to 12 GB of GPU memory")
    parser.add_argument("--only", default="", help="a part of a problem's name or a bug's description")
    args = parser.parse_args()
    check_typed_operators(args.jobs, args.only)
    mutants = [mutant for mutant in MUTANTS if args.only in f"{mutant.problem} {mutant.bug}"]
    problems = sorted({mutant.problem for mutant in mutants})
    if blind := [
        name for name, passes in zip(problems, map_with_engines(fair, problems, args.jobs), strict=True) if not passes
    ]:
        print(f"allclose also fails the starter without a bug, so its catches mean nothing, on: {', '.join(blind)}\n")
    print("| Problem | Bug | allclose | Caught by | Said |\n|---|---|---|---|---|")
    outcomes = map_with_engines(hunt, mutants, args.jobs)
    catchers = ", ".join(f"{count} by {name}" for name, count in Counter(name for name, _ in outcomes).most_common())
    print(f"\n{len(mutants)} bugs: {catchers}. allclose catches {sum(caught for _, caught in outcomes)}.")


if __name__ == "__main__":
    main()
