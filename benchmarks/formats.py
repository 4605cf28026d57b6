"""Checks the answers that other people's sets publish, and prints each one's label, its format's verdict and ours.

They are every labelled answer in GPU MODE's pmpp_v2, and SOL-ExecBench's PyTorch, Triton and CUDA examples.
"""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from engines import map_with_engines

from workbench.core.request import Request, WorkloadChoice
from workbench.core.result import FAILURES, Result
from workbench.engine import Engine
from workbench.formats import problems
from workbench.source import constants, documents, projects


@dataclass(frozen=True)
class Answer:
    title: str
    problem: Path
    file: Path
    label: str  # "correct" or "wrong"

    @property
    def compiles(self) -> bool:
        """Such answers go last, so that the others' results come at once."""
        return any(word in self.file.read_text() for word in ("__global__", "torch.compile"))


def pmpp_answers(checkout: Path) -> list[Answer]:
    tasks = checkout / "problems" / "pmpp_v2"
    return [
        Answer(f"{file.parents[2].name}/{file.name}", file.parents[2], file, file.parent.name)
        for file in sorted(tasks.glob("*/solutions/*/*.py"))
    ]


def sol_answers(checkout: Path) -> list[Answer]:
    return [
        Answer(f"{kind}/{file.parent.name}", file.parent, file, "correct")
        for kind in ("pytorch", "triton", "cuda_cpp")
        for file in sorted(checkout.glob(f"examples/{kind}/*/solution*.json"))
    ]


def check(args: argparse.Namespace, engine: Engine, answer: Answer) -> Result:
    problem, source = problems.read(answer.problem), documents.read(answer.file).source
    names = list(constants.literal(problem.source.text, "WORKLOADS"))
    benchmarks = [name for name in names if name.startswith("benchmark")]
    left_out = benchmarks[len(benchmarks) - args.skip_last :]
    choice = WorkloadChoice(tuple(name for name in names if name not in left_out))
    request = Request("check", source, problem.source, device=args.device, timeout_s=args.timeout, workloads=choice)
    result = engine.run(projects.attached(request, projects.read(answer.file, source.text), problem.project))

    verdicts = [row.format_verdict for row in result.workloads if row.format_verdict]
    theirs = f"{sum(verdict.passed for verdict in verdicts)} of {len(verdicts)}"
    ours = f"{result.status}, {sum(row.status == 'ok' for row in result.workloads)} of {len(result.workloads)}"
    said = next((verdict.message for verdict in verdicts if not verdict.passed), "")
    cells = answer.title, answer.label, theirs, ours, f"{result.elapsed_s:.0f}", result.summary, said
    print(f"| {' | '.join(cells)} |", flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu-mode", type=Path, help="a checkout of gpu-mode/reference-kernels")
    parser.add_argument("--sol", type=Path, help="a checkout of NVIDIA/SOL-ExecBench")
    parser.add_argument("--only", nargs="+", default=[""], help="check only the answers whose title has one of these")
    parser.add_argument("--skip-last", type=int, default=0, help="leave out each task's last, largest benchmarks")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--timeout", type=float, default=300, help="seconds for one workload")
    parser.add_argument("--jobs", type=int, default=1, help="checks at once")
    args = parser.parse_args()
    answers = [*(pmpp_answers(args.gpu_mode) if args.gpu_mode else ()), *(sol_answers(args.sol) if args.sol else ())]
    answers = [each for each in answers if any(part in each.title for part in args.only)]
    answers.sort(key=lambda each: each.compiles)
    print("| Answer | Label | Workloads that the format passes | Ours | s | We say | It says |")
    print("|---|---|---|---|---|---|---|", flush=True)
    results = map_with_engines(partial(check, args), answers, args.jobs)
    agreeing = sum(
        result.status == "ok" if answer.label == "correct" else result.status in FAILURES
        for answer, result in zip(answers, results, strict=True)
    )
    print(f"\n{agreeing} of {len(answers)} answers get their label.")


if __name__ == "__main__":
    main()
