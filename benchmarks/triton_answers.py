"""Shows the assembly of a seeded sample of expert Triton answers that are recorded as right. It needs no GPU.

    python benchmarks/triton_answers.py CHECKOUT --jobs 4

CHECKOUT is github.com/Infatoshi/kernelbench.com, one of whose problems needs einops. Each answer is compiled at its
problem's full size, for the architecture that it was judged on. Any error is a false one.
"""

import argparse
import json
import random
import sys
from dataclasses import dataclass
from pathlib import Path

from engines import map_with_engines

from workbench.core.request import Request, Source
from workbench.core.result import Result
from workbench.engine import Engine
from workbench.source import documents
from workbench.source.python_text import parse_or_none

LEADERBOARDS = {"leaderboard.json": "sm_120", "leaderboard.h100.json": "sm_90", "leaderboard.b200.json": "sm_100"}


@dataclass(frozen=True, order=True)
class Answer:
    run: str
    candidate: Path
    problem: Path
    arch: str

    def request(self) -> Request:
        problem = documents.read(self.problem).source
        candidate = Source(f"{self.run}.py", documents.read(self.candidate).source.text)
        beside = (problem,)  # some import their reference
        return Request("assembly", candidate, problem, beside, device="cpu", size="full", arch=self.arch)


def is_triton(text: str) -> bool:
    """A few are published as their Python and CUDA files joined into one, which is no program."""
    return "@triton.jit" in text and parse_or_none(text) is not None


def recorded_as_right(checkout: Path) -> list[Answer]:
    answers, hard = [], checkout / "benchmarks" / "hard"
    for leaderboard, arch in LEADERBOARDS.items():
        for model in json.loads((hard / "results" / leaderboard).read_text())["models"]:
            for name, record in model["results"].items():
                candidate = checkout / "public" / "runs" / f"{record['run_id']}_solution.py.txt"
                problem = hard / "problems-h100" / name / "reference.py"
                if record["correct"] and candidate.exists() and problem.exists():
                    answers.append(Answer(record["run_id"], candidate, problem, arch))
    return sorted({answer for answer in answers if is_triton(answer.candidate.read_text())})


def gives_code(result: Result) -> bool:
    """Whether a Triton kernel has registers, and SASS that is linked to the Python lines."""
    in_triton = {listing.kernel for listing in result.listings if listing.language == "ttgir"}
    sass = (listing for listing in result.listings if listing.language == "sass")
    linked = {listing.kernel for listing in sass if any(line.line for line in listing.lines)}
    return any(kernel.registers and kernel.name in in_triton & linked for kernel in result.kernels)


def has_error(result: Result) -> bool:
    return result.status not in ("ok", "not_checked") or any(each.severity == "error" for each in result.diagnostics)


def show(engine: Engine, answer: Answer) -> Result:
    result = engine.run(answer.request())
    outcome = "ERROR" if has_error(result) else "code" if gives_code(result) else "nothing"
    said = " ".join([result.summary, *(finding.message for finding in result.findings)])
    print(f"{outcome:8}{result.elapsed_s:5.0f} s  {answer.run} ({answer.arch}): {said}", flush=True)
    return result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    answers = recorded_as_right(arguments.checkout)
    sample = random.Random(arguments.seed).sample(answers, arguments.count)
    results = map_with_engines(show, sample, arguments.jobs)
    errors = sum(map(has_error, results))
    print(f"Of {len(sample)} from {len(answers)}: {sum(map(gives_code, results))} give code, {errors} get an error.")
    return 1 if errors else 0


if __name__ == "__main__":
    sys.exit(main())
