"""Whether a check with --backward fails planted gradient bugs, and passes the right variants beside them.

Every bug leaves the forward pass right. Those in the CUDA example need a GPU; the others run on a CPU too.
"""

import argparse
from functools import partial

from engines import map_with_engines
from gradient_cases import OPERATORS, Change, Operator

from workbench.core.request import Request, WorkloadChoice
from workbench.engine import Engine

Variant = tuple[Operator, Change, str]  # with the status that it should get


def judge(device: str, engine: Engine, variant: Variant) -> bool:
    operator, change, expected = variant
    workloads = WorkloadChoice(("odd",) if operator.needs_gpu else ())
    request = Request(
        "check",
        operator.changed(change),
        operator.problem,
        device=device,
        size="full",
        workloads=workloads,
        backward=True,
    )
    result = engine.run(request)
    as_expected = result.status == expected and bool(result.check and result.check.gradients)
    got = result.status if as_expected else f"**{result.status}**"
    print(f"| {operator.name} | {change[0]} | {expected} | {got} | {result.summary} |", flush=True)
    return as_expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0", help="cuda:N, or cpu, which leaves out the CUDA example")
    parser.add_argument("--jobs", type=int, default=1, help="checks at once")
    parser.add_argument("--only", default="", help="a part of an operator's name or of a variant's description")
    args = parser.parse_args()
    variants: list[Variant] = [
        (operator, change, expected)
        for operator in OPERATORS
        for expected, changes in (("ok", operator.right), ("incorrect", operator.wrong))
        for change in changes
        if args.only in f"{operator.name} {change[0]}" and not (operator.needs_gpu and args.device == "cpu")
    ]
    print("| Operator | Variant | Expected | Got | Said |\n|---|---|---|---|---|")
    outcomes = map_with_engines(partial(judge, args.device), variants, args.jobs)
    print()
    for status, words in (("incorrect", "planted bugs were caught"), ("ok", "right variants passed")):
        of_kind = [outcome for outcome, variant in zip(outcomes, variants, strict=True) if variant[2] == status]
        print(f"{sum(of_kind)} of {len(of_kind)} {words}.")
    raise SystemExit(not all(outcomes))


if __name__ == "__main__":
    main()
