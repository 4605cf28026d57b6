"""Candidates a minute through `batch`, beside the same builds and checks with stock load_inline.

    python benchmarks/batch.py CHECKOUT [--count 40] [--seed 0]

CHECKOUT is a KernelBench checkout with runs/. The sample is drawn from all its CUDA answers, right or wrong. Each side
is timed from the command's start to its end. The headers are precompiled beforehand, and no answer may be in the cache.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from workbench.engine import Engine


def sample(checkout: Path, count: int, seed: int) -> list[Path]:
    files = sorted(checkout.resolve().glob("runs/*/level_*_kernel.py"))
    answers = [path for path in files if "load_inline(" in (text := path.read_text()) and "__global__" in text]
    return random.Random(seed).sample(answers, count)


def run(manifest: Path, out: Path, *options: str) -> tuple[float, dict[str, dict]]:
    started = time.perf_counter()
    command = [sys.executable, "-m", "workbench", "batch", str(manifest), "--out", str(out), "--no-timing", *options]
    subprocess.run(command, check=True, stdout=sys.stderr)
    seconds = time.perf_counter() - started
    rows = {row["id"]: row for row in map(json.loads, out.read_text().splitlines())}
    if any(build["kind"] == "cached" for row in rows.values() for build in row["builds"]):
        raise SystemExit("Some answers were in the cache. Run `kernel-workbench cache clear` first.")
    return seconds, rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-stock", action="store_true")
    parser.add_argument("--keep", type=Path, help="a new folder for the manifest and the results")
    arguments = parser.parse_args()
    with Engine() as engine:
        engine.prepare()
    sides = {"batch": []}
    if not arguments.no_stock:  # with a build for every core, so that stock leaves none idle
        sides["stock load_inline"] = ["--stock-build", "--builders", str(len(os.sched_getaffinity(0)))]
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        answers = sample(arguments.checkout, arguments.count, arguments.seed)
        lines = [json.dumps({"id": f"{path.parent.name}/{path.stem}", "candidate": str(path)}) for path in answers]
        (manifest := folder / "sample.jsonl").write_text("\n".join(lines))
        print("| Builds | Seconds | Candidates a minute | Verdicts |\n|---|---|---|---|")
        results = []
        for name, options in sides.items():
            out = folder / f"{name.split()[0]}.jsonl"
            seconds, rows = run(manifest, out, "--problems", str(arguments.checkout), *options)
            verdicts = Counter(row["status"] for row in rows.values()).most_common()
            said = ", ".join(f"{count} {status}" for status, count in verdicts)
            print(f"| {name} | {seconds:.1f} | {60 * len(rows) / seconds:.1f} | {said} |", flush=True)
            results.append((seconds, rows))
    if len(results) == 2:
        (ours_s, ours), (stock_s, stock) = results
        differing = [name for name in ours if ours[name]["status"] != stock[name]["status"]]
        print(f"\n{stock_s / ours_s:.1f}× as many. Verdicts that differ: {', '.join(differing) or 'none'}.")


if __name__ == "__main__":
    main()
