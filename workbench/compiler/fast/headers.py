"""What is compiled once for a toolchain: precompiled headers, and the bindings that every plain extension shares."""

import contextlib
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from workbench.compiler.base import cache, flags, toolchain
from workbench.compiler.base.context import NATIVE_DIR, ToolContext, native_version
from workbench.compiler.base.errors import ToolMissing, Unsplittable
from workbench.compiler.base.tools import ToolResult, ToolRunner
from workbench.compiler.fast import error_triage, link, torch_names
from workbench.core.events import Log, OnEvent, Stage

Tier = Literal["light", "full"]

PRELUDE = "workbench_prelude.h"
UNUSABLE = "workbench_precompiled_header_is_unusable"
_HEADERS: dict[Tier, str] = {"light": "torch/types.h", "full": "torch/extension.h"}
# Ubuntu fortifies only when optimising, which would make a header useless to the other levels.
_SHARED_FLAGS = ("-fPIC", flags.NO_UNIQUE_SYMBOLS, "-U_FORTIFY_SOURCE")
_AS_IF_OPTIMISING = ("-D__OPTIMIZE__", "-U__NO_INLINE__", "-DWORKBENCH_NOT_OPTIMISING")
OPENING = f"""#include <{PRELUDE}>
#ifdef WORKBENCH_NOT_OPTIMISING
#undef __OPTIMIZE__
#define __NO_INLINE__ 1
#endif
"""


def precompiled(tier: Tier, variant: Sequence[str], context: ToolContext) -> Path:
    """A folder in which `PRELUDE` is precompiled, at -O2 unless `variant` says otherwise."""
    plugin = NATIVE_DIR / "instantiate_plugin.cpp"

    def make(folder: Path) -> dict[str, Path | bytes]:
        context.on_event(Stage(f"Precompiling {_HEADERS[tier]} (once only, about a minute)"))
        (folder / "source.h").write_text(f"#include <{_HEADERS[tier]}>\nextern int workbench_end_of_header;\n")
        command = [str(toolchain.cxx()), *_SHARED_FLAGS, "-O2", *variant, *flags.system_flags(False)]
        command += ["-w", "-Wfatal-errors", "-x", "c++-header", "source.h", "-o", "out"]
        context.tools.run([toolchain.cxx(), "-shared", "-fPIC", plugin, "-o", "plugin.so"], folder)
        result = context.tools.run([*command, "-fplugin=./plugin.so"], folder)
        if not result.ok and "plugin" in result.log:
            result = context.tools.run(command, folder)
        if not result.ok:
            raise Unsplittable(f"{_HEADERS[tier]} could not be precompiled with {' '.join(variant)}")
        # g++ reads the plain file when it cannot use the precompiled one, and should then stop at once.
        return {f"{PRELUDE}.gch": folder / "out", PRELUDE: f"#include <{UNUSABLE}>\n".encode()}

    key = cache.key("precompiled", tier, variant, toolchain.header_identity(), plugin.read_bytes())
    if context.quick_only and context.lease.find(key) is None:
        raise Unsplittable(f"{_HEADERS[tier]} is not precompiled yet")
    return context.lease.obtain(key, make, context.tools.stopped)


def compile_with(
    tier: Tier, own: flags.HostFlags, rest: Sequence[str], folder: Path, context: ToolContext
) -> ToolResult:
    """Run g++ on a unit that starts with `OPENING`.

    One header serves nearly all flags, once the settings that g++ compares are made to agree. Where they cannot be,
    these flags get a header of their own.
    """
    variant = list(own.variant)
    agreed = [] if own.optimises else list(_AS_IF_OPTIMISING)
    while True:
        header = precompiled(tier, variant, context)
        context.on_event(Stage("Compiling host code"))
        command = [str(toolchain.cxx()), *_SHARED_FLAGS, *own.others, *variant, *agreed, "-Winvalid-pch", f"-I{header}"]
        result = context.tools.run([*command, *rest], folder)
        if UNUSABLE not in result.log:
            return result
        setting = re.search(r"differing settings of '(-m[\w-]+)'", result.log)
        macro = re.search(r"not used because [`'](\w+)'", result.log)
        defining = [flag for flag in own.others if macro and flag[2:].partition("=")[0] == macro[1]]
        exact = ["-O0", *own.variant, *(flag for flag in own.others if flag.startswith(("-O", "-f")))]
        if setting and setting[1] not in agreed and "-funroll-loops" not in own.others:
            agreed.append(setting[1])
        elif defining and defining[0] not in variant:
            variant += defining
        elif variant[0] != "-O0":
            variant, agreed = exact + variant[len(own.variant) :], []
        else:
            raise Unsplittable(
                f"g++ cannot use a precompiled header: {result.log.partition('.gch: ')[2].partition(' [')[0]}"
            )


def bindings(context: ToolContext) -> Path:
    """The object file of native/bindings.cpp."""

    def make(folder: Path) -> dict[str, Path | bytes]:
        own = flags.default_host()._replace(others=("-O1", "-fvisibility=hidden"))
        rest = ["-include", PRELUDE, *flags.system_flags(False), "-idirafter", str(NATIVE_DIR), "-c", "-o", "out.o"]
        quiet = ToolContext(context.lease, lambda event: None, context.tools)
        precompiled("light", own.variant, context)
        context.on_event(Stage("Compiling the Python bindings (once only)"))
        result = compile_with("light", own, [*rest, str(NATIVE_DIR / "bindings.cpp")], folder, quiet)
        if not result.ok:
            raise Unsplittable(
                f"the shared bindings do not compile with this torch ({error_triage.first_error(result.log)})"
            )
        return {"bindings.o": folder / "out.o"}

    key = cache.key("bindings", toolchain.header_identity(), native_version("*bindings.*"))
    return context.lease.obtain(key, make, context.tools.stopped) / "bindings.o"


def prepare(on_event: OnEvent) -> None:
    """Make what the first build would otherwise wait for. What cannot be made is left for that build to explain."""
    try:
        with cache.Lease() as lease, ThreadPoolExecutor(1) as pool, contextlib.closing(ToolRunner()) as tools:
            context = ToolContext(lease, lambda event: None, tools)
            header = pool.submit(precompiled, "light", flags.default_host().variant, context)
            views: list[torch_names.View] = (
                ["cuda", "full", "light"] if toolchain.find_cuda_home() else ["full", "light"]
            )
            for done, view in enumerate(views):
                on_event(Stage("Indexing torch's headers", 0.1 * done))
                torch_names.index(view, context)
            link.support_files(context)
            on_event(Stage("Precompiling torch's headers", 0.3))
            header.result()
            on_event(Stage("Compiling the Python bindings", 0.75))
            bindings(context)
            on_event(Stage("Headers are ready", 1.0))
    except (ToolMissing, Unsplittable, OSError) as error:
        on_event(Log(f"Headers were not precompiled: {error}\n"))
