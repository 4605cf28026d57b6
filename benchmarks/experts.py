"""Checks expert answers that Infatoshi/kernelbench.com records as right on an H100. Needs such a GPU."""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

from engines import map_with_engines

from workbench.core.request import Request
from workbench.core.result import Result
from workbench.engine import Engine
from workbench.source import documents


def recorded_as_right(checkout: Path) -> list[tuple[Path, Path]]:
    """Each problem's reference, with an answer to it."""
    benchmark = checkout / "benchmarks" / "hard"
    pairs = []
    for model in json.loads((benchmark / "results" / "leaderboard.h100.json").read_text())["models"]:
        for problem, record in model["results"].items():
            if record.get("correct"):
                answers = checkout.glob(f"public/runs/**/{record['run_id']}_solution.py.txt")
                pairs += [(benchmark / "problems-h100" / problem / "reference.py", answer) for answer in answers][:1]
    return sorted(pairs)


def check(engine: Engine, pair: tuple[Path, Path]) -> Result:
    problem, answer = (documents.read(path).source for path in pair)
    result = engine.run(Request("check", answer, problem, size="full", timeout_s=150))
    notes = ", ".join(finding.code for finding in result.findings)
    print(f"| {pair[1].name} | {result.status} | {result.elapsed_s:.0f} | {notes} | {result.summary} |", flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--count", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1, help="checks at once")
    args = parser.parse_args()
    pairs = recorded_as_right(args.checkout)
    random.Random(args.seed).shuffle(pairs)
    print("| Answer | Status | s | Notes | Said |\n|---|---|---|---|---|")
    results = map_with_engines(check, pairs[: args.count], args.jobs)
    statuses = ", ".join(f"{count} {status}" for status, count in Counter(r.status for r in results).items())
    print(f"\n{len(results)} answers: {statuses}.")


if __name__ == "__main__":
    main()
