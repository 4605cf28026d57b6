"""How many real candidates take the fast build, and does it ever disagree with the stock build?

    python benchmarks/coverage.py FOLDER... [--sample 100] [--compare 20] [--jobs 8]

Every load_inline or load call that the text of a file resolves is built; no candidate is executed. The stock build
runs for each call that the fast build refuses or hands over, and its device pass for a seeded few that it
accepts, whose machine code is then compared. The exit code is 1 if the two ever disagree.
"""

import argparse
import collections
import concurrent.futures
import dataclasses
import itertools
import json
import multiprocessing
import random
import sys
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from workbench.compiler import stock
from workbench.compiler.base import architectures, cache, toolchain
from workbench.compiler.base.context import BuildContext
from workbench.compiler.base.errors import Rejected, Unsplittable
from workbench.compiler.base.recipe import read_call
from workbench.compiler.base.tools import ToolRunner
from workbench.compiler.fast import headers, machine_code
from workbench.compiler.fast.build import FastBuild
from workbench.compiler.loader import load
from workbench.source import documents
from workbench.source.embedded import static_calls


@dataclasses.dataclass
class Row:
    path: str
    fast: str = "unresolved"  # or "built", "rejected", "handed over", "crashed"
    why: str = ""
    seconds: float = 0.0
    stock: str = "not run"  # or "built", "rejected"
    same_code: bool | None = None

    @property
    def disagrees(self) -> bool:
        return {self.fast, self.stock} == {"built", "rejected"} or self.same_code is False or self.fast == "crashed"


def first_error(log: str) -> str:
    return next(
        (line for line in log.splitlines() if "error" in line.replace("-Werror", "") or "undefined" in line), log
    )[:200]


def build_fast(context: BuildContext) -> Path:
    build = FastBuild(context)
    library = build.run().library
    try:
        load(context, library, context.lease.scratch())
    except Rejected as rejection:
        if build.split_may_have_caused(rejection.log):
            raise Unsplittable(rejection.log.strip()) from rejection
        raise
    return library


def build_stock(context: BuildContext, row: Row) -> list[Path]:
    """Run torch's own build file, for no longer than the question needs. Returns the objects with device code."""
    folder = context.lease.scratch()
    stock.write_build_files(context, folder)
    objects = [f"{Path(source.name).stem}.cuda.o" for source in context.recipe.sources if source.is_cuda]
    if row.fast == "built":
        # Only the machine code is in question, and nvcc makes it in half the time that the object would take.
        commands = [context.tools.run([toolchain.ninja(), "-t", "commands", name], folder).log for name in objects]
        steps = [["sh", "-c", command.replace(" -c ", " -fatbin ")] for command in commands]
    else:
        suspects = ["main.o"] if "main.cpp" in row.why else objects
        steps = [[str(toolchain.ninja()), *targets] for targets in (suspects, [])]
    for step in steps:
        result = context.tools.run(step, folder)
        if not result.ok:
            raise Rejected(result.log)
    if row.fast != "built":
        load(context, folder / f"{context.module_name}.so", context.lease.scratch())
    return [folder / name for name in objects]


def machine_code_of(files: Iterable[Path]) -> dict[str, bytes]:
    return {name: code for file in files for name, code in machine_code.kernels(file).items()}


def judge(path: Path, arch: str, with_stock: bool) -> Row:
    """Runs in a process of its own, since loading a library may register operators, or abort."""
    row = Row(str(path))
    source = documents.read(path).source
    local_files = documents.local_files(path, source.text)
    calls = [call for call in static_calls.find_calls(source, local_files, arch) if call.unresolved is None]
    with tempfile.TemporaryDirectory() as root, cache.Lease() as lease:
        for file in local_files:
            Path(root, file.name).parent.mkdir(parents=True, exist_ok=True)
            Path(root, file.name).write_text(file.text)
        try:
            recipes = [read_call(call.function, (), call.kwargs, Path(root)) for call in calls]
        except (TypeError, ValueError, AttributeError):
            return row
        target = architectures.for_build(arch, False, architectures.list_in([source.text]))

        def contexts() -> list[BuildContext]:
            return [BuildContext(lease, lambda event: None, ToolRunner(), recipe, target, False) for recipe in recipes]

        if not any(recipe.cuda for recipe in recipes):
            return row
        started, fast = time.perf_counter(), []
        try:
            fast, row.fast = [build_fast(context) for context in contexts()], "built"
        except Rejected as rejection:
            row.fast, row.why = "rejected", first_error(rejection.log)
        except Unsplittable as reason:
            row.fast, row.why = "handed over", str(reason)
        row.seconds = time.perf_counter() - started
        if with_stock:
            try:
                theirs, row.stock = [file for context in contexts() for file in build_stock(context, row)], "built"
            except Rejected as rejection:
                row.stock, row.why = "rejected", row.why or first_error(rejection.log)
            if fast and row.stock == "built":
                row.same_code = machine_code_of(fast) == machine_code_of(theirs)
    return row


def judge_all(paths: list[Path], arguments: argparse.Namespace, with_stock: bool) -> list[Row]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch.utils.cpp_extension"])

    def in_own_process(path: Path) -> Row:
        with concurrent.futures.ProcessPoolExecutor(1, context) as process:
            try:
                row = process.submit(judge, path, arguments.arch, with_stock).result()
            except Exception as error:
                row = Row(str(path), "crashed", repr(error))
        print(json.dumps(dataclasses.asdict(row)), file=sys.stderr, flush=True)
        return row

    with concurrent.futures.ThreadPoolExecutor(arguments.jobs) as pool:
        return list(pool.map(in_own_process, paths))


def has_resolved_cuda_call(path: Path, arch: str) -> bool:
    try:
        source = documents.read(path).source
    except documents.DocumentError:
        return False
    calls = static_calls.find_calls(source, documents.local_files(path, source.text), arch)
    return any(
        call.unresolved is None and (call.kwargs.get("cuda_sources") or call.function == "load") for call in calls
    )


def sweep(folder: Path, arguments: argparse.Namespace) -> list[Row]:
    chooser = random.Random(arguments.seed)
    files = sorted(folder.rglob("*.py"))
    chooser.shuffle(files)
    usable = (path for path in files if has_resolved_cuda_call(path, arguments.arch))
    rows = {row.path: row for row in judge_all(list(itertools.islice(usable, arguments.sample)), arguments, False)}
    if not arguments.no_stock:
        built = [path for path, row in rows.items() if row.fast == "built"]
        failed = [path for path, row in rows.items() if row.fast in ("rejected", "handed over")]
        for row in judge_all([Path(path) for path in (*built[: arguments.compare], *failed)], arguments, True):
            rows[row.path] = dataclasses.replace(row, seconds=rows[row.path].seconds)
    return list(rows.values())


def report(folder: Path, rows: list[Row]) -> None:
    print(f"\n{folder}: {len(rows)} files")
    for (fast, theirs), count in sorted(collections.Counter((row.fast, row.stock) for row in rows).items()):
        print(f"  fast {fast}, stock {theirs}: {count}")
    fast = sum(row.fast == "built" for row in rows)
    # A file that stock has not judged counts against the fast build, unless that build rejected it too.
    valid = fast + sum(
        row.stock == "built" or (row.fast, row.stock) == ("handed over", "not run")
        for row in rows
        if row.fast != "built"
    )
    compared = [row.same_code for row in rows if row.same_code is not None]
    print(f"  fast path: {fast} of {valid} that build; same machine code: {sum(compared)} of {len(compared)}")
    for row in rows:
        if row.disagrees or (row.fast == "handed over" and row.stock != "rejected"):
            print(f"  {'DISAGREES' if row.disagrees else row.fast}: {row.path}: {row.why}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help="searched for *.py")
    parser.add_argument("--sample", type=int, default=100, help="files from each folder")
    parser.add_argument("--compare", type=int, default=20, help="accepted files, from each folder, to build both ways")
    parser.add_argument("--no-stock", action="store_true", help="run the fast build only")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--arch", default="sm_90")
    arguments = parser.parse_args()
    headers.prepare(lambda event: None)
    disagreements = 0
    for folder in arguments.folders:
        rows = sweep(folder, arguments)
        report(folder, rows)
        disagreements += sum(row.disagrees for row in rows)
    return int(disagreements > 0)


if __name__ == "__main__":
    sys.exit(main())
