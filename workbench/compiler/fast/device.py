"""Compiles the device half of a CUDA source to machine code, with nvcc and without torch's headers."""

import contextlib
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

from workbench.compiler.base import flags, toolchain
from workbench.compiler.base.context import native_version
from workbench.compiler.base.errors import Rejected, Unsplittable
from workbench.compiler.base.tools import ToolResult, ToolRunner
from workbench.compiler.fast import error_triage, preprocessing, symbols, torch_names
from workbench.compiler.fast.symbols import Symbol
from workbench.compiler.fast.translation_unit import CacheKeys, TranslationUnit
from workbench.compiler.split import header_roles, launches
from workbench.compiler.split.flatten import Edit
from workbench.core.events import Stage

_SOURCE = "workbench_device.cu"
# The include guard of std::beta, std::hermite and their like, which are a quarter of all that nvcc reads.
_SKIP_SPECIAL_FUNCTIONS = "-D_GLIBCXX_BITS_SPECFUN_H"


class DeviceCode(NamedTuple):
    """Compiled machine code, and the kernels and variables that it defines."""

    fatbin: Path
    symbols: list[Symbol]
    log: str
    is_new: bool


def _instances(unit: TranslationUnit, host_symbols: Sequence[Symbol]) -> str:
    """Code that instantiates the kernel templates that the host uses. Errors in it cite a launch's line."""
    assert unit.split
    wanted = {symbols.instance(one, unit.split.overloaded_kernels): one for one in host_symbols if one.is_kernel}
    wanted.pop(None, None)
    places = {}
    with contextlib.suppress(Unsplittable):
        places = {one.name: one.callee.start for one in launches.find_launches(unit.flat.tokens)} if wanted else {}
    lines = []
    for number, (expression, symbol) in enumerate(wanted.items()):
        name, line, _ = unit.flat.position(places.get(symbols.base_name(symbol.mangled), unit.flat.tokens[-1].start))
        lines.append(f'# {line} "{name}"\nvoid* workbench_instance_{number} = (void*){expression};\n')
    return "".join(lines)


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
        instances = _instances(unit, host_symbols)
        edits, words, self._left_out = unit.split.device(instances)
        self._text = unit.flat.edited([*edits, *_include_edits(unit, words)]) + instances + unit.macro_checks(words)
        options = [
            f"-DTORCH_EXTENSION_NAME={context.module_name}",
            *flags.device(context.recipe, context.architectures),
        ]
        if context.line_info:
            options.append("-lineinfo")
        included = re.findall(r'^\s*#\s*include\s*[<"]([^>"]+)', self._text, re.MULTILINE)
        if "std" not in words and all(map(header_roles.is_self_contained, included)):
            options.append(_SKIP_SPECIAL_FUNCTIONS)
        self._options = options
        has_lines = any(re.fullmatch(r"--?(lineinfo|G|generate-line-info|device-debug)", one) for one in options)
        shared = (options, context.search_path(), toolchain.identity(True), native_version())
        self._keys = CacheKeys(self._text, has_lines, "device", shared)

    def _prepare(self) -> tuple[list[str], Path]:
        context = self._context
        context.on_event(Stage("Compiling device code"))
        folder = context.lease.scratch()
        self._unit.flat.write_originals(folder)
        (folder / _SOURCE).write_bytes(self._text.encode("latin-1"))
        command = [str(toolchain.cuda_home() / "bin" / "nvcc"), *flags.user_includes(context.recipe)]
        command += [*flags.system_flags(True), *context.recipe.rooted(self._options), *flags.nvcc_spare_includes()]
        return [*command, _SOURCE], folder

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
        log = self._context.with_relative_paths(result.log).replace(_SOURCE, self._unit.flat.source.name)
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

    def check(self) -> None:
        """Look for errors, and make no code."""
        self._log_or_raise(_run_host_pass(self._context.tools, *self._prepare()))

    def compile(self) -> DeviceCode:
        context = self._context
        entry = self._keys.find(context.lease)
        is_new = entry is None
        if entry is None:
            command, folder = self._prepare()
            with ThreadPoolExecutor(1) as pool:
                # Only nvcc's host pass reads templates that nothing instantiates, and code without __CUDA_ARCH__.
                reads_twice = re.search(r"\btemplate\b|__CUDA_ARCH", self._text)
                host_pass = pool.submit(_run_host_pass, context.tools, command, folder) if reads_twice else None
                result = context.tools.run([*command, "-fatbin", "--keep", "-Xptxas", "-v", "-o", "out.fatbin"], folder)
            log = self._log_or_raise(host_pass.result() if host_pass and not host_pass.result().ok else result)
            found = {symbol for ptx in folder.glob("*.ptx") for symbol in symbols.on_device(ptx.read_text("latin-1"))}
            listing = msgspec.json.encode(sorted(found))
            entry = self._keys.store(context.lease, log, {"fatbin": folder / "out.fatbin", "symbols": listing})
        listed = msgspec.json.decode((entry / "symbols").read_bytes(), type=list[Symbol])
        return DeviceCode(entry / "fatbin", listed, (entry / "log").read_bytes().decode(), is_new)
