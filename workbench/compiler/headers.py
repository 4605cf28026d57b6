"""What is compiled once for a toolchain: precompiled headers, and the bindings that every plain extension shares."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from workbench.compiler import cache, flags, link, names, toolchain
from workbench.compiler.errors import ToolMissing, Unsplittable
from workbench.compiler.job import NATIVE_DIR, Context, own_version
from workbench.compiler.tools import Tools
from workbench.core.events import Log, OnEvent, Stage

Tier = Literal["light", "full"]

PRELUDE = "workbench_prelude.h"
UNUSABLE = "workbench_precompiled_header_is_unusable"
_HEADERS: dict[Tier, str] = {"light": "torch/types.h", "full": "torch/extension.h"}


def precompiled(tier: Tier, variant: Sequence[str], context: Context) -> Path:
    """A folder in which `PRELUDE` is precompiled. It is made at -O2; see `host.py` for the other levels."""
    plugin = NATIVE_DIR / "instantiate_plugin.cpp"

    def make(folder: Path) -> dict[str, Path | bytes]:
        context.on_event(Stage(f"Precompiling {_HEADERS[tier]} (once only, about a minute)"))
        (folder / "source.h").write_text(f"#include <{_HEADERS[tier]}>\nextern int workbench_end_of_header;\n")
        command = [str(toolchain.cxx()), "-O2", "-fPIC", flags.NO_UNIQUE_SYMBOLS, *variant, *flags.system_flags(False)]
        command += ["-w", "-Wfatal-errors", "-x", "c++-header", "source.h", "-o", "out"]
        context.tools.run([toolchain.cxx(), "-shared", "-fPIC", plugin, "-o", "plugin.so"], folder)
        outcome = context.tools.run([*command, "-fplugin=./plugin.so"], folder)
        if not outcome.ok and "plugin" in outcome.log:
            outcome = context.tools.run(command, folder)
        if not outcome.ok:
            raise Unsplittable(f"{_HEADERS[tier]} could not be precompiled with {' '.join(variant)}")
        # g++ reads the plain file when it cannot use the precompiled one, and should then stop at once.
        return {f"{PRELUDE}.gch": folder / "out", PRELUDE: f"#include <{UNUSABLE}>\n".encode()}

    key = cache.key("precompiled", tier, variant, toolchain.identity(False), plugin.read_bytes())
    return context.lease.obtain(key, make, context.tools.stopped)


def bindings(context: Context) -> Path:
    """The object file of native/bindings.cpp."""

    def make(folder: Path) -> dict[str, Path | bytes]:
        variant = flags.default_host().variant
        header = precompiled("light", variant, context)
        context.on_event(Stage("Compiling the Python bindings (once only)"))
        command = [str(toolchain.cxx()), "-O1", "-fPIC", "-fvisibility=hidden", flags.NO_UNIQUE_SYMBOLS, *variant]
        command += [f"-I{header}", "-include", PRELUDE, *flags.system_flags(False), "-idirafter", str(NATIVE_DIR)]
        if not context.tools.run([*command, "-c", NATIVE_DIR / "bindings.cpp", "-o", "out.o"], folder).ok:
            raise Unsplittable("the shared bindings do not compile with this torch")
        return {"bindings.o": folder / "out.o"}

    key = cache.key("bindings", toolchain.identity(False), own_version("*bindings.*"))
    return context.lease.obtain(key, make, context.tools.stopped) / "bindings.o"


def prepare(on_event: OnEvent) -> None:
    """Make what the first build would otherwise wait for. What cannot be made is left for that build to explain."""
    try:
        with cache.Lease() as lease, ThreadPoolExecutor(1) as pool, contextlib.closing(Tools()) as tools:
            context = Context(lease, lambda event: None, tools)
            header = pool.submit(precompiled, "light", flags.default_host().variant, context)
            views: list[names.View] = ["cuda", "full", "light"] if toolchain.find_cuda_home() else ["full", "light"]
            for done, view in enumerate(views):
                on_event(Stage("Indexing torch's headers", 0.1 * done))
                names.of(view, context)
            link.kit(context)
            on_event(Stage("Precompiling torch's headers", 0.3))
            header.result()
            on_event(Stage("Compiling the Python bindings", 0.75))
            bindings(context)
            on_event(Stage("Headers are ready", 1.0))
    except (ToolMissing, Unsplittable, OSError) as error:
        on_event(Log(f"Headers were not precompiled: {error}\n"))
