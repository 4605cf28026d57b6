"""How long from a kernel edit to its verdict, on expert CUDA files? Needs an H100.

    python benchmarks/expert_loop.py CHECKOUT [--count 10] [--repeats 3] [--cores N]

CHECKOUT is Infatoshi/kernelbench.com. The files are a seeded sample of the answers that it records as right on an
H100, among those that use load_inline and neither Triton nor CUTLASS. Each edit changes every kernel, which is the
worst case. With --cores 1 each file is compiled whole, by one nvcc.

From an empty cache, a file that needs the whole of torch/extension.h first waits over a minute for that header.
"Answer known" is when the trials have passed. The verdict also waits for the kernels that did not run to compile.
"""

import argparse
import dataclasses
import random
import statistics
import time
from pathlib import Path

from experts import recorded_as_right
from rebuild import KERNEL_BODY, unseen

from workbench.core.events import Event, Stage
from workbench.core.protocol import BUILD_CORES_VARIABLE
from workbench.core.request import Request, Source
from workbench.core.result import Result
from workbench.engine import Engine
from workbench.source import documents


@dataclasses.dataclass(frozen=True)
class Try:
    seconds: float
    known_s: float
    result: Result


def sample(checkout: Path, count: int) -> list[tuple[Path, Path]]:
    def is_plain_cuda(text: str) -> bool:
        return "__global__" in text and "load_inline(" in text and "triton.jit" not in text and "cutlass/" not in text

    pairs = [pair for pair in recorded_as_right(checkout) if is_plain_cuda(pair[1].read_text())]
    pairs.sort(key=lambda pair: pair[1].name)
    random.Random(0).shuffle(pairs)
    return pairs[:count]


def check(engine: Engine, problem: Source, text: str) -> Try:
    started, passes = time.perf_counter(), []

    def hear(event: Event) -> None:
        if isinstance(event, Stage) and event.trials_passed:
            passes.append(time.perf_counter() - started)

    result = engine.run(Request("check", Source("answer.py", text), problem, size="full", timeout_s=300), hear)
    seconds = time.perf_counter() - started
    return Try(seconds, max(passes, default=seconds), result)


def edited(text: str) -> str:
    return KERNEL_BODY.sub(rf"\g<0> if (blockIdx.z == {unseen()}) return;", text)


def measure(engine: Engine, pair: tuple[Path, Path], repeats: int) -> tuple[float, set[str]]:
    """Print the file's row, and return its time and its statuses."""
    problem, answer = (documents.read(path).source for path in pair)
    check(engine, problem, answer.text)
    tries = [check(engine, problem, edited(answer.text)) for _ in range(repeats)]
    seconds = statistics.median(one.seconds for one in tries)
    building = statistics.median(sum(build.seconds for build in one.result.builds) for one in tries)
    statuses = {one.result.status for one in tries}
    kinds = {build.kind for one in tries for build in one.result.builds}
    known = statistics.median(one.known_s for one in tries)
    row = [pair[1].name, ", ".join(sorted(statuses)), ", ".join(sorted(kinds)), str(len(tries[-1].result.kernels))]
    row += [f"{one:.2f}" for one in (building, known, seconds)]
    print(f"| {' | '.join(row)} |", flush=True)
    return seconds, statuses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--count", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--cores", default="", help="for the device code; by default all, up to 16")
    arguments = parser.parse_args()
    print("| Answer | Status | Build | Kernels | Building, s | Answer known, s | Verdict, s |")
    print("|---" * 7 + "|", flush=True)
    with Engine(variables={BUILD_CORES_VARIABLE: arguments.cores}) as engine:
        engine.prepare()
        engine.warm()
        times = [measure(engine, pair, arguments.repeats) for pair in sample(arguments.checkout, arguments.count)]
    print()
    for title, allowed in (("are judged", {"ok", "incorrect"}), ("pass", {"ok"})):  # a failure ends sooner
        counted = [seconds for seconds, statuses in times if statuses <= allowed]
        median = f"{statistics.median(counted):.2f} s" if counted else "none"
        print(f"{len(counted)} of {len(times)} {title}. Their median from an edit to the verdict: {median}.")


if __name__ == "__main__":
    main()
