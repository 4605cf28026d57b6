"""Checks candidates that a KernelBench run recorded as correct, to find right kernels that we fail. Needs a GPU."""

import argparse
import json
import os
import random
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from engines import map_with_engines

from workbench.core.request import Action, Request, Source
from workbench.core.result import Result
from workbench.engine import Engine
from workbench.source import documents

# Answers that call one of these are checked a second time, built with --use_fast_math.
APPROXIMATED = re.compile(r"\b(exp|log|log1p|tanh|erf|pow|sin|cos|r?sqrt)f?\(")
WITH_FAST_MATH = (
    "import torch.utils.cpp_extension as _e; _e.load_inline = lambda *args, _load=_e.load_inline, **named: _load("
    "*args, **named | {'extra_cuda_cflags': [*(named.get('extra_cuda_cflags') or []), '--use_fast_math']})\n"
)


@dataclass(frozen=True)
class Answer:
    problem: Path
    candidate: Path
    fast_math: bool = False

    @property
    def name(self) -> str:
        return f"{self.candidate.parent.name}/{self.problem.stem}"

    def request(self, action: Action) -> Request:
        problem = documents.read(self.problem).source if action == "check" else None
        text = WITH_FAST_MATH * self.fast_math + documents.read(self.candidate).source.text
        return Request(action, Source(self.candidate.name, text), problem, size="full", timeout_s=120)


def recorded_as_correct(checkout: Path, slowest_ms: float) -> list[Answer]:
    answers = []
    for results in sorted(checkout.glob("runs/*/eval_results.json")):
        for number, record in json.loads(results.read_text()).items():
            if isinstance(record, dict) and record["correctness"] and record["runtime"] <= slowest_ms:
                for candidate in results.parent.glob(f"level_*_problem_{number}_sample_0_kernel.py"):
                    level = candidate.name.split("_")[1]
                    problems = checkout.glob(f"KernelBench/level{level}/{number}_*.py")
                    answers += [Answer(path, candidate) for path in problems if "__global__" in candidate.read_text()]
    return answers


def choose(answers: list[Answer], count: int, seed: int) -> list[Answer]:
    """One answer a problem, and then the fast-math variants."""
    random.Random(seed).shuffle(answers)
    chosen = list({answer.problem: answer for answer in answers}.values())[:count]
    return chosen + [replace(a, fast_math=True) for a in chosen if APPROXIMATED.search(a.candidate.read_text())]


def check(engine: Engine, answer: Answer) -> Result:
    result = engine.run(answer.request("check"))
    worst = max((trial.over_bound for trial in result.check.trials), default=0) if result.check else float("nan")
    notes = ", ".join(["fast math"] * answer.fast_math + [finding.code for finding in result.findings])
    detail = "" if result.status == "ok" else result.summary
    print(
        f"| {answer.name} | {result.status} | {worst:.2g} | {result.elapsed_s:.0f} | {notes} | {detail} |", flush=True
    )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a KernelBench checkout with runs/*/eval_results.json")
    parser.add_argument("--count", type=int, default=46)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--slowest-ms", type=float, default=9, help="leave out answers recorded as slower")
    parser.add_argument("--jobs", type=int, default=1, help="checks at once")
    parser.add_argument("--only", default="", help="a regular expression for the names to run")
    args = parser.parse_args()
    chosen = choose(recorded_as_correct(args.checkout, args.slowest_ms), args.count, args.seed)
    answers = [answer for answer in chosen if re.search(args.only, answer.name)]

    builders = max(1, min(len(answers), (os.cpu_count() or 1) // 2))
    map_with_engines(lambda engine, answer: engine.run(answer.request("compile")), answers, builders)
    print("| Answer | Status | Error / bound | s | Notes | Said |\n|---|---|---|---|---|---|")
    results = dict(zip(answers, map_with_engines(check, answers, args.jobs), strict=True))
    if args.jobs > 1 and (crowded := [a for a, result in results.items() if "Out of memory" in result.summary]):
        print("Again, alone on the GPU:")
        results.update(zip(crowded, map_with_engines(check, crowded, 1), strict=True))
    statuses = ", ".join(f"{count} {status}" for status, count in Counter(r.status for r in results.values()).items())
    print(f"\n{len(answers)} answers, {sum(answer.fast_math for answer in answers)} with fast math: {statuses}.")


if __name__ == "__main__":
    main()
