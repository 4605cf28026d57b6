"""Compiles a C++ source, or the host half of a CUDA source, with g++ and a precompiled header.

The light tier has torch/types.h and our own plain bindings. The full tier has the real torch/extension.h, and takes
over when the code needs more. Every other header is included where the user includes it, so none is hidden.
"""

import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from workbench.compiler.base import flags, toolchain
from workbench.compiler.base.context import NATIVE_DIR, native_version
from workbench.compiler.base.errors import Rejected, Unsplittable
from workbench.compiler.base.tools import ToolResult
from workbench.compiler.fast import error_triage, headers, symbols, torch_names
from workbench.compiler.fast.headers import Tier
from workbench.compiler.fast.preprocessing import NVCC_MACRO
from workbench.compiler.fast.symbols import Symbol
from workbench.compiler.fast.translation_unit import CacheKeys, TranslationUnit
from workbench.compiler.split import header_roles
from workbench.compiler.split.flatten import Edit
from workbench.core.events import Stage

_SOURCE = "workbench_host.cpp"
# Defining these would make headers show g++ their device code.
_MISLEADING = ("__CUDACC__", "__NVCC__", "__CUDA_ARCH__")
_RESTRICT_TRAITS = """namespace torch::headeronly {
template <class T> struct RestrictPtrTraits { using PtrType = T* __restrict__; };
}
namespace at { using torch::headeronly::RestrictPtrTraits; }
"""


class HostCode(NamedTuple):
    """A compiled host object, and the kernels and device variables that it refers to."""

    object: Path
    symbols: list[Symbol]
    log: str
    uses_shared_bindings: bool
    is_new: bool


class HostCompiler:
    """Makes the host object of one translation unit, or finds it in the cache."""

    def __init__(self, unit: TranslationUnit, number: int) -> None:
        self.table = f"workbench_host_symbols_{number}"
        self._unit, self._context = unit, unit.context
        self._flags = flags.host(unit.context.recipe, unit.split is not None)
        self._dropped_headers = False
        self._dropped_macros: set[str] = set()
        edits, self._words = self._cuda_edits() if unit.split else ([], unit.words)
        self._text = self._nvcc_macros() + unit.flat.edited(edits) + "\n" + self._macro_checks()
        shared = (
            self._flags,
            self._context.module_name,
            self._context.search_path(),
            self._context.recipe.cuda,
            self.table,
        )
        variables = unit.split and sorted(unit.split.device_variables & self._words)
        identity = toolchain.identity(self._context.recipe.cuda)
        self._keys = CacheKeys(
            self._text, False, "host", shared, variables, unit.flat.source.name, identity, native_version()
        )

    def _cuda_edits(self) -> tuple[list[Edit], set[str]]:
        unit = self._unit
        assert unit.split
        edits, words = unit.split.host()
        for header, line in unit.flat.includes:
            if not header_roles.host_keeps(header, words):
                edits.append(Edit(line.start, line.end))
                self._dropped_headers = True
        if first := unit.torch_include:
            text = unit.flat.text[first.start : first.end] + "\n"
            if header_roles.uses_half(words):
                text += "".join(f"#include <{header}>\n" for header in header_roles.HALF_HEADERS)
            if "RestrictPtrTraits" in words:
                text += _RESTRICT_TRAITS
            edits.append(Edit(first.start, first.end, text))
        return edits + self._unused_macro_edits(words), words

    def _nvcc_macros(self) -> str:
        """Definitions of those of nvcc's own macros that host code reads, such as its version."""
        asked = sorted(filter(NVCC_MACRO.fullmatch, self._words)) if self._unit.split else []
        known = self._unit.stock.host_pass if asked else {}
        for name in asked:
            if name in _MISLEADING and name in known:
                raise Unsplittable(f"host code reads the value of {name}")
        wanted = [name for name in asked if name in known and name.endswith("__") and name not in self._unit.own_macros]
        return "".join(f"#ifndef {name}\n#define {name} {known[name]}\n#endif\n" for name in wanted)

    def _macro_checks(self) -> str:
        return self._unit.macro_checks(self._words if self._dropped_headers else ())

    def _unused_macro_edits(self, words: set[str]) -> list[Edit]:
        """Leave out the macros that only device code uses, so that tuning one does not compile the host again."""
        unit = self._unit
        assert unit.split
        macros = unit.split.macros.definitions
        used = words | unit.flat.tested_words
        if any(token.text == "##" for macro in macros if macro.name in used for token in macro.body):
            return []
        last_include = max((line.start for _, line in unit.flat.includes), default=0)
        unused = [macro for macro in macros if macro.name not in used and macro.directive.start > last_include]
        known = unit.stock_names() if unused else []
        unused = [macro for macro in unused if not any(macro.name in one.macros for one in known)]
        self._dropped_macros = {macro.name for macro in unused}
        return [Edit(macro.directive.start, macro.directive.end) for macro in unused]

    def find(self) -> HostCode | None:
        entry = self._keys.find(self._context.lease)
        return self._read(entry, is_new=False) if entry else None

    @staticmethod
    def _read(entry: Path, is_new: bool) -> HostCode:
        listed, shared = msgspec.json.decode((entry / "facts").read_bytes(), type=tuple[list[Symbol], bool])
        return HostCode(entry / "host.o", listed, (entry / "log").read_bytes().decode(), shared, is_new)

    def _only_in_full_tier(self) -> tuple[frozenset[str], frozenset[str]]:
        """The declarations and macros that the real torch/extension.h has, and ours lacks."""
        light, full = torch_names.index("light", self._context), torch_names.index("full", self._context)
        return full.declared - light.declared, full.constants - light.constants

    def _tier(self) -> Tier | None:
        """The precompiled header to try first; None when the unit does not start with torch's headers."""
        unit, flat = self._unit, self._unit.flat
        if unit.torch_include is None:
            return None
        # The precompiled header comes first, and would not notice what the user writes before the include.
        for line in (unit.torch_include, unit.extension_include):
            early = flat.defined_before(line.start) if line else set()
            for name in sorted(early & unit.stock_names()[-1].vocabulary) if early else ():
                raise Unsplittable(f"the macro {name} is defined before torch's headers, which use that word")
        if flat.tokens and flat.tokens[0].start < unit.torch_include.start:
            return None
        included = {header for header, _ in flat.includes}
        if "torch/torch.h" in included or any(map(header_roles.needs_pybind, included)):
            return "full" if included & {"torch/torch.h", "torch/extension.h"} else None
        if "torch/extension.h" not in included:
            return "light"
        # Other needs show as a failure of the light tier. A macro would not: it may just change what the code means.
        macros = (self._words - unit.own_macros) & self._only_in_full_tier()[1]
        uses_pybind = any(word.startswith(("py::", "pybind11::")) for word in self._words)
        return "full" if macros or uses_pybind or "torch::nn" in self._words else "light"

    def _prologue(self, tier: Tier | None) -> str:
        text = headers.OPENING if tier else ""
        text += f"#define TORCH_EXTENSION_NAME {self._context.module_name}\n"
        if self._unit.split:
            text += "#include <workbench_cuda.h>\n"
        return text

    def _run_gxx(self, tier: Tier | None, folder: Path, listing: bool = False) -> ToolResult:
        context, unit = self._context, self._unit
        (folder / _SOURCE).write_bytes((self._prologue(tier) + self._text).encode("latin-1"))
        rest = [f"-I{NATIVE_DIR}"] if tier == "light" else ["-idirafter", str(NATIVE_DIR)]
        rest += [*flags.user_includes(context.recipe), *flags.system_flags(context.recipe.cuda), _SOURCE]
        rest += flags.spare_includes() if context.recipe.cuda else []
        if unit.split:
            rest += ["-isystem", str(toolchain.cuda_include() / "cccl"), "-S", "-o", "host.s"]
            rest += ["-Wno-unknown-pragmas", "-Wno-unused", "-Wno-attributes", "-Wno-psabi"]
        else:
            rest += ["-S", "-o", "host.s"] if listing else ["-c", "-o", "host.o"]
        rest += ["-fverbose-asm"] if listing else []
        own = self._flags._replace(others=tuple(context.recipe.rooted(self._flags.others)))
        if tier:
            result = headers.compile_with(tier, own, rest, folder, context)
        elif context.quick_only and unit.torch_include:
            raise Unsplittable("no precompiled header fits this source")
        else:
            context.on_event(Stage("Compiling host code"))
            command = [str(toolchain.cxx()), "-fPIC", flags.NO_UNIQUE_SYMBOLS, *own.others, *own.variant]
            result = context.tools.run([*command, *rest], folder)
        return ToolResult(result.ok, context.with_relative_paths(result.log).replace(_SOURCE, unit.flat.source.name))

    def _is_genuine(self, tier: Tier | None, log: str) -> bool:
        """Whether the stock build would report this error too."""
        unit = self._unit
        if tier != "light" and not unit.split:
            return "internal compiler error" not in log  # these are the stock build's own headers and compiler

        def is_missing(word: str) -> bool:
            if unit.split and (word.startswith("__") or word in unit.split.left_out_of_host() | self._dropped_macros):
                return True
            if self._dropped_headers and ("::" in word or not word.islower() or "using namespace" in unit.flat.text):
                return True
            light = torch_names.index("light", self._context)
            stock = [*unit.stock_names(), *([torch_names.index("cuda", self._context)] if unit.split else [])]
            spellings = unit.spellings(word) - light.declared
            return any(spellings & known.declared or word in known.macros for known in stock)

        return error_triage.host_error_is_genuine(log, unit.file_names, is_missing, unit.split is not None)

    def _may_need_full(self, log: str) -> bool:
        unit = self._unit
        if not any(header == "torch/extension.h" for header, _ in unit.flat.includes):
            return False
        declared, _ = self._only_in_full_tier()
        printed = re.findall(r"\w+", error_triage.first_error(log))
        named = {spelling for word in printed for spelling in (f"torch::{word}", *unit.spellings(word))}
        return not unit.split or "workbench_bindings" in log or bool(named & declared)

    def listing(self) -> str:
        """The assembly of what `compile` makes, with each source line as a comment before its instructions."""
        folder = self._context.lease.scratch()
        self._unit.flat.write_originals(folder)
        tier = self._tier()
        if not (self._run_gxx(tier, folder, True).ok or (tier == "light" and self._run_gxx("full", folder, True).ok)):
            raise Unsplittable("the host code does not compile on its own")
        return (folder / "host.s").read_text("latin-1")

    def compile(self) -> HostCode:
        context, unit = self._context, self._unit
        folder = context.lease.scratch()
        unit.flat.write_originals(folder)
        tier = self._tier()
        result = self._run_gxx(tier, folder)
        if (
            not result.ok
            and tier == "light"
            and not self._is_genuine(tier, result.log)
            and self._may_need_full(result.log)
        ):
            tier = "full"
            result = self._run_gxx(tier, folder)
        if not result.ok and self._is_genuine(tier, result.log):
            raise Rejected(result.log)
        if not result.ok:
            raise Unsplittable(f"the host code does not compile on its own ({error_triage.first_error(result.log)})")
        found: list[Symbol] = []
        if unit.split:
            assembly = (folder / "host.s").read_text("latin-1")
            found, assembly = symbols.on_host(assembly, unit.split.device_variables, self.table)
            (folder / "host.s").write_text(assembly, "latin-1")
            if not context.tools.run([toolchain.cxx(), "-c", "host.s"], folder).ok:
                raise Unsplittable("the host code holds assembly for the device")
        shared = tier == "light" and b"workbench_bindings" in (folder / "host.o").read_bytes()
        files: dict[str, Path | bytes] = {"host.o": folder / "host.o", "facts": msgspec.json.encode((found, shared))}
        return self._read(self._keys.store(context.lease, result.log, files), is_new=True)
