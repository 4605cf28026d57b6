"""Compiles the device half of a CUDA source to machine code, with nvcc and without torch's headers."""

import contextlib
import functools
import re
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

from workbench.compiler.base import cache, flags, hints, toolchain, toolkits
from workbench.compiler.base.context import native_version
from workbench.compiler.base.errors import Rejected, Unsplittable
from workbench.compiler.base.tools import ToolResult, ToolRunner
from workbench.compiler.fast import error_triage, independence, preprocessing, symbols, torch_names
from workbench.compiler.fast.symbols import Symbol
from workbench.compiler.fast.translation_unit import CacheKeys, TranslationUnit
from workbench.compiler.split import header_roles, kernel_groups, launches
from workbench.compiler.split.flatten import Edit
from workbench.core.events import Stage
from workbench.source.cxx import lexer
from workbench.source.cxx.declarations import with_members

_SOURCE = re.compile(r"workbench_device_[0-9a-f]{8}\.cu")
# The include guard of std::beta, std::hermite and their like, which are a quarter of all that nvcc reads.
_SKIP_SPECIAL_FUNCTIONS = "-D_GLIBCXX_BITS_SPECFUN_H"
_FIRST_WITH_THREADS = 13  # the first CUDA whose ptxas is known to make the same code on several threads


class Module(NamedTuple):
    """What one run of nvcc made: machine code, and the kernels and variables that it defines."""

    fatbin: Path
    symbols: list[Symbol]
    needs: independence.Needs
    log: str


class DeviceCode(NamedTuple):
    """The machine code of one CUDA source."""

    modules: list[Module]  # one, or one for each of its parts
    log: str
    is_new: bool


class DeviceText(NamedTuple):
    """What one run of nvcc reads: the device unit, or a part of it."""

    text: str
    keys: CacheKeys


class PartsByUse(NamedTuple):
    """The parts of a device unit: those with the kernels that a run is expected to use, and the others."""

    first: list[DeviceText]
    later: list[DeviceText]
    left_out: frozenset[Symbol]  # the host stubs of the later ones' kernels


def _instances(unit: TranslationUnit, host_symbols: Sequence[Symbol]) -> dict[str, dict[Symbol, str]]:
    """For each kernel template, code that makes each instance that the host uses. Errors in it cite a launch's line."""
    assert unit.split
    wanted = {symbols.instance(one, unit.split.overloaded_kernels): one for one in host_symbols if one.is_kernel}
    wanted.pop(None, None)
    places = {}
    with contextlib.suppress(Unsplittable):
        places = {one.name: one.callee.start for one in launches.find_launches(unit.flat.tokens)} if wanted else {}
    found: dict[str, dict[Symbol, str]] = {}
    for expression, symbol in wanted.items():
        kernel = symbols.base_name(symbol.mangled)
        own = found.setdefault(kernel, {})
        marker = unit.flat.marker_at(places.get(kernel, unit.flat.tokens[-1].start))
        own[symbol] = f"{marker}void* workbench_instance_{kernel}_{len(own)} = (void*){expression};\n"
    return found


def _include_edits(unit: TranslationUnit, words: set[str]) -> list[Edit]:
    """Replace torch's headers with the few light ones that the device code needs."""
    first = unit.torch_include
    if first is None:
        return []
    later = [(header, line) for header, line in unit.flat.includes if line.start > first.start]
    kept = [header for header, _ in later if header_roles.device_keeps(header, words)]
    words = words | unit.flat.tested_words
    known = torch_names.index("cuda", unit.context)
    headers = header_roles.in_place_of_torch(words, kept)
    if "cfloat" in known.files and any(re.match(r"L?DBL_|FLT_", word) for word in words):
        headers.append("cfloat")
    if "c10/util/BFloat16.h" in headers and "BFloat16-math.h" in known.files:
        headers.append("c10/util/BFloat16-math.h")
    if header_roles.uses_driver_header(words) and any(header == "cuda.h" for header, _ in unit.flat.includes):
        headers.append("cuda.h")
    text = "".join(f"#include <{header}>\n" for header in headers)
    if any(header.startswith(("c10/", "ATen/")) for header in headers):
        text += "namespace at { using namespace c10; }\nnamespace torch { using namespace at; }\n"
    dropped = [Edit(line.start, line.end) for header, line in later if header not in kept]
    return [Edit(first.start, first.end, text), *dropped]


def _run_host_pass(tools: ToolRunner, command: list[str], folder: Path) -> ToolResult:
    """nvcc has no option to stop after its host front end, so its first steps are run as it lists them."""
    steps = preprocessing.nvcc_steps(tools, command, folder)
    last = next((number for number, step in enumerate(steps) if "cudafe++" in step), None)
    if last is None:
        return tools.run([*command, "-c"], folder)
    return preprocessing.run_steps(tools, steps[: last + 1], folder)


class DeviceCompiler:
    """Makes the machine code of one CUDA translation unit, or finds it in the cache."""

    def __init__(self, unit: TranslationUnit, host_symbols: Sequence[Symbol] = ()) -> None:
        assert unit.split
        self._unit, self._context, self._split = unit, unit.context, unit.split
        context = unit.context
        self._host_symbols = host_symbols
        self._instance_of = _instances(unit, host_symbols)
        self._instances = {kernel: list(own.values()) for kernel, own in self._instance_of.items()}
        self._all_instances = "".join(one for own in self._instances.values() for one in own)
        edits, words, self._left_out = unit.split.device(self._all_instances)
        self._edits = [*edits, *_include_edits(unit, words)]
        text = unit.flat.edited(self._edits) + self._all_instances + unit.macro_checks(words)
        options = [
            f"-DTORCH_EXTENSION_NAME={context.module_name}",
            *flags.device(context.recipe, context.architectures),
        ]
        if context.line_info:
            options.append("-lineinfo")
        included = re.findall(r'^\s*#\s*include\s*[<"]([^>"]+)', text, re.MULTILINE)
        if "std" not in words and all(map(header_roles.is_self_contained, included)):
            options.append(_SKIP_SPECIAL_FUNCTIONS)
        self._options = options
        self._has_lines = any(re.fullmatch(r"--?(lineinfo|G|generate-line-info|device-debug)", one) for one in options)
        self._settings = (options, context.search_path(), toolchain.identity(True), native_version())
        self.whole = DeviceText(text, CacheKeys(text, self._has_lines, "device", self._settings))
        self._parts_keys = CacheKeys(text, self._has_lines, "parts", self._settings)
        self._host_names_variables = not all(one.is_kernel for one in host_symbols)

    @functools.cached_property
    def _functions(self) -> kernel_groups.DeviceFunctions:
        return self._split.functions_on_device(self._all_instances)

    def gains_from_cores(self) -> bool:
        """Whether it is large, and its flags neither divide the work themselves nor turn the optimiser off."""
        has_own_way = any(re.search(r"split-compile|^-G$|^--device-debug$", option) for option in self._options)
        return not has_own_way and kernel_groups.is_large(self._functions, self._instances)

    def declared_names(self) -> set[str]:
        """Those outside all functions."""
        return {name for one in with_members(self._split.declarations) for name in one.names}

    def parts(self, most: int) -> list[DeviceText]:
        """The unit with some of its kernels in each part; none if the text shows that it must stay whole."""
        return (
            []
            if self._host_names_variables
            else self._texts(kernel_groups.deal(self._functions, self._instances, most, self._ties()))
        )

    def parts_by_use(self, used: Collection[str], most: int) -> PartsByUse | None:
        """`used` are the names of host stubs. None if the unit must stay whole, or all or none of it is used."""
        if self._host_names_variables:
            return None
        names = {one: symbols.base_name(one.mangled) for one in self._host_symbols}
        instances = {one: code for own in self._instance_of.values() for one, code in own.items()}
        wanted = {instances.get(one, name) for one, name in names.items() if one.mangled in used}
        first, later = kernel_groups.deal_used_first(self._functions, self._instances, wanted, most, self._ties())
        if not first or not later:
            return None
        built = {item for part in first for item in (*part.instances, *part.kernels)}
        left_out = frozenset(one for one, name in names.items() if instances.get(one, name) not in built)
        return PartsByUse(self._texts(first), self._texts(later), left_out)

    @functools.cached_property
    def _instances_by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for own in self._instance_of.values():
            for symbol, code in own.items():
                found.setdefault(symbols.full_name(symbol.mangled), []).append(code)
        return found

    @property
    def _ties_key(self) -> str:
        return cache.key("ties", sorted(self._functions.kernels), sorted(self._instances_by_name))

    def _ties(self) -> kernel_groups.Ties:
        """The kernels that used one `__shared__` variable when a unit with these kernels was last compiled whole."""
        ties = sorted(hints.recall(self._context.lease, self._ties_key))
        return [
            {item for name in tie.splitlines() for item in self._instances_by_name.get(name, [symbols.bare(name)])}
            for tie in ties
        ]

    def remember_ties(self, whole: Module) -> None:
        hints.add(self._context.lease, self._ties_key, ["\n".join(tie) for tie in whole.needs.ties])

    def _texts(self, parts: Sequence[kernel_groups.Part]) -> list[DeviceText]:
        texts = []
        for part in parts:
            text, instances = self._unit.flat.edited([*self._edits, *part.removals]), "".join(part.instances)
            # The launches' lines move with each edit above them, and change no machine code.
            keys = CacheKeys(text, self._has_lines, "part", lexer.without_layout(f"\n{instances}"), self._settings)
            texts.append(DeviceText(text + instances, keys))
        return texts

    def _prepare(self, source: DeviceText) -> tuple[list[str], Path]:
        context = self._context
        context.on_event(Stage("Compiling device code"))
        folder = context.lease.scratch()
        self._unit.flat.write_originals(folder)
        # With line tables, cuobjdump extracts each module to a file named for its source, so no two may share a name.
        name = f"workbench_device_{cache.key(source.text)[:8]}.cu"
        (folder / name).write_bytes(source.text.encode("latin-1"))
        command = [str(toolchain.cuda_home() / "bin" / "nvcc"), *flags.user_includes(context.recipe)]
        command += [*flags.system_flags(True), *context.recipe.rooted(self._options), *flags.nvcc_spare_includes()]
        return [*command, name], folder

    def _is_missing(self, word: str) -> bool:
        if (
            word.rpartition("::")[2] in self._left_out
            or header_roles.is_host_only([word])
            or re.match("C10_|cu[A-Z]", word)
        ):
            return True
        spellings = self._unit.spellings(word)
        return any(word in known.macros or spellings & known.declared for known in self._unit.stock_names())

    def _log_or_raise(self, result: ToolResult) -> str:
        """The cleaned log of a run that passed. A failure raises Rejected, or Unsplittable if it may be ours."""
        log = _SOURCE.sub(lambda name: self._unit.flat.source.name, self._context.with_relative_paths(result.log))
        log = error_triage.without_false_warnings(log, self._split.shared_with_host())
        if result.ok:
            return log
        unresolved = re.findall(r"Unresolved extern function '(\w+)'", log)
        lost_body = any(symbols.base_name(name) in self._split.host_functions for name in unresolved)
        if not lost_body and error_triage.device_error_is_genuine(log, self._unit.file_names, self._is_missing):
            raise Rejected(log)
        raise Unsplittable(
            f"the device code does not compile without torch's headers ({error_triage.first_error(log)})"
        )

    def check(self, tools: ToolRunner | None = None) -> None:
        """Look for errors, and make no code."""
        self._log_or_raise(_run_host_pass(tools or self._context.tools, *self._prepare(self.whole)))

    def make(self, source: DeviceText, tools: ToolRunner, threads: int = 1, added: Sequence[str] = ()) -> Module:
        """Run nvcc's passes for the device. ptxas can give each kernel to another of its `threads`."""
        command, folder = self._prepare(source)
        command += ["-fatbin", "--keep", "-Xptxas", "-v", "-o", "out.fatbin", *added]
        if threads > 1 and toolkits.major(toolchain.toolkit().version) >= _FIRST_WITH_THREADS:
            command += ["-Xptxas", f"--split-compile={threads}"]
        log = self._log_or_raise(tools.run(command, folder))
        listings = [path.read_text("latin-1") for path in sorted(folder.glob("*.ptx"))]
        found = {symbol for ptx in listings for symbol in symbols.on_device(ptx)}
        return Module(folder / "out.fatbin", sorted(found), independence.needs_of(listings), log)

    def make_part(self, source: DeviceText, tools: ToolRunner) -> Module:
        """Each architecture gets a thread. `-arch=sm_90a` makes two, since it also embeds PTX for plain sm_90."""
        has_own_threads = any(re.match(r"-t(\d|=|$)|--threads", option) for option in self._options)
        return self.make(source, tools, added=() if has_own_threads else ("--threads=4",))

    def store(self, source: DeviceText, module: Module) -> Module:
        facts = msgspec.json.encode((module.symbols, module.needs))
        return _read(source.keys.store(self._context.lease, module.log, {"fatbin": module.fatbin, "facts": facts}))

    def find(self, source: DeviceText) -> Module | None:
        entry = source.keys.find(self._context.lease)
        return _read(entry) if entry else None

    def store_parts(self, code: DeviceCode) -> None:
        """Note that these stored modules make up the unit, since another build may deal it out differently."""
        entries = msgspec.json.encode([module.fatbin.parent.name for module in code.modules])
        self._parts_keys.store(self._context.lease, code.log, {"entries": entries})

    def find_code(self) -> DeviceCode | None:
        """All of the unit's machine code, as one module or in parts."""
        if module := self.find(self.whole):
            return DeviceCode([module], module.log, is_new=False)
        if (listed := self._parts_keys.find(self._context.lease)) is None:
            return None
        names = msgspec.json.decode((listed / "entries").read_bytes(), type=list[str])
        entries = [entry for name in names if (entry := self._context.lease.find(name))]
        log = (listed / "log").read_bytes().decode()
        return DeviceCode(list(map(_read, entries)), log, is_new=False) if len(entries) == len(names) else None

    def compile(self) -> DeviceCode:
        """The whole unit as one module."""
        if module := self.find(self.whole):
            return DeviceCode([module], module.log, is_new=False)
        with ThreadPoolExecutor(1) as pool:
            # Only nvcc's host pass reads templates that nothing instantiates, and code without __CUDA_ARCH__.
            reads_twice = re.search(r"\btemplate\b|__CUDA_ARCH", self.whole.text)
            checked = pool.submit(self.check) if reads_twice else None
            try:
                module = self.make(self.whole, self._context.tools)
            finally:
                if checked:
                    checked.result()  # if both fail, its errors are the ones shown
        module = self.store(self.whole, module)
        return DeviceCode([module], module.log, is_new=True)


def _read(entry: Path) -> Module:
    listed, needs = msgspec.json.decode((entry / "facts").read_bytes(), type=tuple[list[Symbol], independence.Needs])
    return Module(entry / "fatbin", listed, needs, (entry / "log").read_bytes().decode())
