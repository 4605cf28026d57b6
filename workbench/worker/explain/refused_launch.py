"""Says which number of a refused launch is over which limit, on the line of its `<<<...>>>`."""

import math
from contextlib import suppress
from dataclasses import dataclass

from workbench.compiler.base.errors import Unsplittable
from workbench.compiler.split.launches import find_launches
from workbench.core.protocol import PostMortem
from workbench.parsers.mangled_names import identifier, short_name
from workbench.source.cxx import lexer
from workbench.worker.explain import cuda_driver
from workbench.worker.explain.cuda_driver import Attribute, DriverError
from workbench.worker.explain.hooks import Hooks, Launch
from workbench.worker.explain.host_stack import user_frames
from workbench.worker.explain.job_notes import JobNotes, Library

# The same on every GPU that CUDA 12 and later serve.
MOST_THREADS = 1024
BLOCK_LIMITS = (1024, 1024, 64)
GRID_LIMITS = (2**31 - 1, 65535, 65535)
SHARED_WITHOUT_OPTING_IN = 48 * 1024


@dataclass(frozen=True)
class KernelLimits:
    """What the driver says of one kernel on this GPU."""

    threads: int
    registers: int
    static_shared_bytes: int
    dynamic_shared_bytes: int
    device_shared_bytes: int  # the most that a block can opt in to


def what_is_wrong(grid: list[int], block: list[int], shared_bytes: int, limits: KernelLimits) -> str | None:
    """None if no number is over its limit."""
    for name, unit, sizes, most in (("grid", "blocks", grid, GRID_LIMITS), ("block", "threads", block, BLOCK_LIMITS)):
        for axis, size, limit in zip("xyz", sizes, most, strict=True):
            if not 0 < size <= limit:
                return f"its {name} has {size:,} {unit} along {axis}, and must have from 1 to {limit:,}"
    threads = math.prod(block)
    if threads > MOST_THREADS:
        return f"its block has {threads:,} threads, and the limit is {MOST_THREADS:,}"
    if threads > limits.threads:
        cause = f"its {limits.registers} registers a thread, or its __launch_bounds__, allow"
        return f"its block has {threads:,} threads, and {cause} {limits.threads:,}"
    if shared_bytes <= limits.dynamic_shared_bytes:
        return None
    static = f" beside {limits.static_shared_bytes:,} static" if limits.static_shared_bytes else ""
    asks = f"it asks for {shared_bytes:,} bytes of shared memory{static}"
    if shared_bytes + limits.static_shared_bytes > limits.device_shared_bytes:
        return f"{asks}, and this GPU has {limits.device_shared_bytes:,} for a block"
    if limits.dynamic_shared_bytes + limits.static_shared_bytes == SHARED_WITHOUT_OPTING_IN:
        how = "cudaFuncSetAttribute and cudaFuncAttributeMaxDynamicSharedMemorySize"
        return f"{asks}, and the limit is {SHARED_WITHOUT_OPTING_IN:,} without opting in, with {how}"
    return f"{asks}, and has opted in to {limits.dynamic_shared_bytes:,}"


def explain_refusal(
    hooks: Hooks, launch: Launch, stack: list[int], notes: JobNotes, device_shared_bytes: int
) -> PostMortem | None:
    try:
        function = cuda_driver.function_launched_by(launch.kernel, not hooks.is_code(launch.kernel))
        symbol = cuda_driver.symbol_of(function)
        asked = (
            Attribute.MAX_THREADS,
            Attribute.REGISTERS,
            Attribute.STATIC_SHARED_BYTES,
            Attribute.MAX_DYNAMIC_SHARED_BYTES,
        )
        threads, registers, static, dynamic = (cuda_driver.attribute(function, which) for which in asked)
    except DriverError:
        return None
    limits = KernelLimits(threads, registers, static, dynamic, device_shared_bytes)
    wrong = what_is_wrong(list(launch.grid), list(launch.block), launch.shared_bytes, limits)
    library = next((each for each in notes.libraries if each.path == hooks.library_at(launch.caller)), None)
    sites = _launch_sites(identifier(symbol), library, notes) if library else []
    line = sites[0] if len(sites) == 1 else _site_on_stack(sites, stack, notes)
    message = f"CUDA refused to launch {short_name(symbol)}{f' at line {line[1]}' if line else ''}"
    message += f": {wrong}." if wrong else f" with the grid {tuple(launch.grid)} and the block {tuple(launch.block)}."
    return PostMortem(message, ((*line, message),) if line else ())


def _site_on_stack(sites: list[tuple[str, int]], stack: list[int], notes: JobNotes) -> tuple[str, int] | None:
    """Of several launches of one kernel, the one that was refused."""
    frames = user_frames([address - 1 for address in stack], notes) if sites else ()
    return next(((each.file, each.line) for each in frames if each.exact and (each.file, each.line) in sites), None)


def _launch_sites(kernel: str, library: Library, notes: JobNotes) -> list[tuple[str, int]]:
    """The user's lines with a `<<<` after this kernel's name."""
    texts = {each.name: each.text for each in notes.local_files}
    texts |= {each.name: each.text for each in library.recipe.sources}
    places = []
    for name, text in texts.items():
        if "<<<" in text and not name.endswith(".py"):
            with suppress(Unsplittable):
                launches = [
                    each
                    for each in find_launches(list(lexer.fragment_tokens(text, 0, len(text))))
                    if each.name == kernel
                ]
                places += [(name, text.count("\n", 0, each.opening[0].start) + 1) for each in launches]
    return sorted({own for place in places if (own := notes.lines(library).innermost([place]))})
