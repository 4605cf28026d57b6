"""Which problems get a verdict on a smaller card. Each is checked against itself, under a cap on memory. Needs a GPU.

python benchmarks/memory.py KERNELBENCH_CHECKOUT [--gib 23 7] [--jobs N] [--only REGEX]
"""

import argparse
import re
from collections import Counter
from functools import partial
from pathlib import Path

from engines import map_with_engines

from workbench import catalog
from workbench.core.request import Request, Source
from workbench.engine import Engine
from workbench.source import documents

HOST_BYTES = 32 * 10**9
# Added to the problem, so that it holds from the moment that the worker loads it.
CAP = """
import resource, torch
torch.cuda.set_per_process_memory_fraction({gib} * 2**30 / torch.cuda.get_device_properties(0).total_memory)
resource.setrlimit(resource.RLIMIT_DATA, ({host_bytes}, resource.RLIM_INFINITY))
"""


def problems(checkout: Path) -> list[tuple[str, Source]]:
    """Each with its group: its level, or "shipped"."""
    found = [("shipped", problem.source) for problem in catalog.problems()]
    for path in sorted(checkout.glob("KernelBench/level[123]/*.py")):
        found.append((path.parent.name, documents.read(path).source))
    return found


def check(gib: float, engine: Engine, entry: tuple[str, Source]) -> str:
    group, problem = entry
    capped = Source(problem.name, problem.text + CAP.format(gib=gib, host_bytes=HOST_BYTES))
    itself = Source("itself.py", f"{problem.text}\nModelNew = Model\n")
    result = engine.run(Request("check", itself, capped))
    codes = {finding.code for finding in result.findings}
    if result.status != "ok":
        outcome = "wrong or no verdict"
    elif result.reduced:
        outcome = "reduced"
    else:
        outcome = "full size, in slices" if "checked_in_slices" in codes else "full size"
    detail = result.summary if result.status != "ok" else " ".join([*map("=".join, result.reduced.items())])
    truth = result.check.truth if result.check else ""
    print(f"| {gib:g} | {group}/{problem.name} | {outcome} | {truth} | {result.elapsed_s:.1f} | {detail} |", flush=True)
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--gib", type=float, nargs="+", default=[23, 7], help="the caps on GPU memory")
    parser.add_argument("--jobs", type=int, default=1, help="checks at once; the card must hold that many caps")
    parser.add_argument("--only", default="", help="a regular expression for the names to run, such as level1/19_")
    args = parser.parse_args()
    chosen = [entry for entry in problems(args.checkout) if re.search(args.only, f"{entry[0]}/{entry[1].name}")]
    print("| GiB | Problem | Outcome | Truth | s | Said |\n|---|---|---|---|---|---|")
    totals: Counter[tuple[float, str, str]] = Counter()
    for gib in args.gib:
        outcomes = map_with_engines(partial(check, gib), chosen, args.jobs)
        totals.update((gib, group, outcome) for (group, _), outcome in zip(chosen, outcomes, strict=True))
    print("\n| GiB | Problems | Outcome | Count |\n|---|---|---|---|")
    for (gib, group, outcome), count in sorted(totals.items()):
        print(f"| {gib:g} | {group} | {outcome} | {count} |")


if __name__ == "__main__":
    main()
