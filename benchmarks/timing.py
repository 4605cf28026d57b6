"""Whether the benchmark can be trusted: its medians beside triton's do_bench, and a model against itself.

The candidate is the reference itself, and runs do_bench as it loads. Both methods then see the same process, a moment
apart, which matters where the host's speed sets the time.
"""

import argparse
import re
import statistics

from workbench import catalog
from workbench.core.events import Event, Log
from workbench.core.request import Request, Source
from workbench.engine import Engine

ITSELF = """
ModelNew = Model

def measure():
    from triton.testing import do_bench

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    with torch.device("cuda"):
        model, inputs = Model(*get_init_inputs()), get_inputs()
    with torch.no_grad():
        print("do_bench", do_bench(lambda: model(*inputs), warmup=100, rep=500, return_mode="median"))

measure()
"""


def compare(engine: Engine, problem: Source) -> tuple[float, float, float]:
    """Eager's milliseconds by our method and by do_bench, and its speed against itself."""
    log = []

    def hear(event: Event) -> None:
        if isinstance(event, Log):
            log.append(event.text)

    itself = Source("itself.py", problem.text + ITSELF)
    result = engine.run(Request("bench", itself, problem, device="cuda:0", compile_modes=()), hear)
    assert result.status == "ok", result.summary
    eager = result.timings[1]
    return eager.median_ms, float(re.findall(r"do_bench (\S+)", "".join(log))[0]), eager.speedup.ratio


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", help="by default, all of them")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print("| Problem | Eager, ms | do_bench, ms | Ratio | A model against itself |\n|---|---|---|---|---|")
    with Engine() as engine:
        for name in arguments.problems or [problem.name for problem in catalog.problems()]:
            runs = [compare(engine, catalog.problem(name).source) for _ in range(arguments.repeats)]
            ours, theirs, itself = map(list, zip(*runs, strict=True))
            ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
            print(f"| {name} | {' | '.join(map(spread, (ours, theirs, ratios, itself)))} |", flush=True)
        print(f"\n{engine.environment().gpus[0].name}")


if __name__ == "__main__":
    main()
