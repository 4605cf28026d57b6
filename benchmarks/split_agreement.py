"""Do the two halves of the fast build mean what the whole file means?

    python benchmarks/split_agreement.py [--programs 400] [--torch-programs 200] [--seed 0] [--jobs 8]

Builds the programs of split_programs.py both ways, many to a file. For each it compares the values that its host
function returns, and its kernels' machine code, which holds the device's values. No GPU is needed. The exit code is 1
if any program differs, or if the fast build refuses one.
"""

import argparse
import collections
import ctypes
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import split_programs

from workbench.compiler import stock
from workbench.compiler.base import cache
from workbench.compiler.base.context import BuildContext
from workbench.compiler.base.errors import Rejected, Unsplittable
from workbench.compiler.base.recipe import read_call
from workbench.compiler.base.tools import ToolRunner
from workbench.compiler.fast import machine_code
from workbench.compiler.fast.build import FastBuild

SAME = "same"


def context_for(seeds: list[int], with_torch: bool, lease: cache.Lease) -> BuildContext:
    arguments = ("programs", "", split_programs.source(seeds, with_torch))
    recipe = read_call("load_inline", arguments, {"no_implicit_headers": True}, lease.scratch())
    return BuildContext(lease, lambda event: None, ToolRunner(), recipe, "9.0", False)


def values(library: Path, seeds: list[int]) -> dict[int, tuple[list[int], dict[str, bytes]]]:
    """For each program, what the host computes, and the machine code of its kernels."""
    loaded, kernels = ctypes.CDLL(str(library)), machine_code.kernels(library)
    found = {}
    for seed in seeds:
        stored = (ctypes.c_int * 3)()
        loaded[f"host_{seed}"](stored)
        own = {name: code for name, code in kernels.items() if name.endswith(f" kernel_{seed}") or f"_{seed}_" in name}
        assert own, f"program {seed} has no kernel"
        found[seed] = (list(stored), own)
    return found


def compare(seeds: list[int], with_torch: bool) -> dict[int, str]:
    """The outcome for each program. A file that the fast build does not take is halved, to find those at fault."""
    with cache.Lease() as lease:
        whole = values(stock.build(context_for(seeds, with_torch, lease), None, lambda line: None).library, seeds)

        def outcomes(part: list[int]) -> dict[int, str]:
            try:
                split = values(FastBuild(context_for(part, with_torch, lease)).run().library, part)
            except (Rejected, Unsplittable) as error:
                if len(part) > 1:
                    return outcomes(part[: len(part) // 2]) | outcomes(part[len(part) // 2 :])
                return {part[0]: f"{'refused' if isinstance(error, Rejected) else 'handed over'}: {error}"}
            return {
                seed: SAME if split[seed] == whole[seed] else f"differs: host {split[seed][0]}, stock {whole[seed][0]}"
                for seed in part
            }

        return outcomes(seeds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=400, help="without torch's headers, 20 to a file")
    parser.add_argument("--torch-programs", type=int, default=200, help="with torch's headers, 50 to a file")
    parser.add_argument("--seed", type=int, default=0, help="of the first program")
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    seeds = list(range(arguments.seed, arguments.seed + arguments.torch_programs + arguments.programs))
    files = [
        (own[start : start + size], with_torch)
        for own, size, with_torch in (
            (seeds[: arguments.torch_programs], 50, True),
            (seeds[arguments.torch_programs :], 20, False),
        )
        for start in range(0, len(own), size)
    ]
    counts: collections.Counter[str] = collections.Counter()
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("fork")) as pool:
        for outcomes in pool.map(compare, *zip(*files, strict=True)):
            for seed, outcome in outcomes.items():
                counts[outcome.partition(":")[0]] += 1
                if outcome != SAME:
                    print(f"program {seed}: {outcome}", flush=True)
    print(f"{len(seeds)} programs:", ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    return int(bool(counts["differs"] or counts["refused"]))


if __name__ == "__main__":
    sys.exit(main())
