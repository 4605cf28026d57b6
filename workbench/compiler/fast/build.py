"""The fast build: compiles the halves that changed, side by side, and links them."""

import contextlib
import re
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from workbench.compiler.base import cache, flags, toolchain
from workbench.compiler.base.context import BuildContext, BuiltLibrary
from workbench.compiler.base.errors import Rejected, Unsplittable
from workbench.compiler.fast import headers, link, parts, symbols, usage, used_first
from workbench.compiler.fast.device import DeviceCode, DeviceCompiler
from workbench.compiler.fast.host import HostCode, HostCompiler
from workbench.compiler.fast.translation_unit import TranslationUnit
from workbench.compiler.fast.used_first import EarlyCode
from workbench.core.result import BuildKind

_MOST_COMPILERS = 8


def _host_code(host: HostCompiler, cached: HostCode | None) -> HostCode:
    return cached or host.compile()


def _device_code(unit: TranslationUnit, host: Future[HostCode], host_is_cached: bool) -> EarlyCode | None:
    """None if it needs the host half, and that failed."""
    assert unit.split
    if not unit.split.has_kernel_templates:
        return EarlyCode(parts.compile_device(unit))
    # Only the host's object says which instances it launches. Meanwhile the templates are checked without any.
    if not host_is_cached:
        DeviceCompiler(unit).check()
    return None if host.exception() else EarlyCode(parts.compile_device(unit, host.result().symbols))


def _host_key(hosts: Sequence[HostCode]) -> str:
    return cache.key([code.object.parent.name for code in hosts])


def _host_results(futures: Sequence[Future[HostCode]], device_log: str) -> list[HostCode]:
    """Wait for every unit, so that the errors shown do not depend on which compiler was quicker."""
    errors = [error for future in futures if (error := future.exception())]
    if logs := [error.log for error in errors if isinstance(error, Rejected)]:
        raise Rejected("".join([*logs, device_log]))
    return [future.result() for future in futures]


def _images(table: str, host: HostCode, device: EarlyCode) -> list[link.Image]:
    """Each module, with the rows of the host's table that it serves."""
    modules = device.code.modules
    owners = {symbol: number for number, module in enumerate(modules) for symbol in module.symbols}
    built = {row: symbol for row, symbol in enumerate(host.symbols) if symbol not in device.left_out}
    rows: list[dict[int, symbols.Symbol]] = [{} for _ in modules]
    for row, symbol in zip(built, symbols.pair(list(built.values()), list(owners)), strict=True):
        rows[owners[symbol]][row] = symbol
    return [link.Image(module.fatbin, table, own) for module, own in zip(modules, rows, strict=True)]


def _kind(hosts: Sequence[HostCode], devices: Sequence[DeviceCode]) -> BuildKind:
    host, device = (any(code.is_new for code in codes) for codes in (hosts, devices))
    if host:
        return "full" if device else "host"
    return "device" if device else "cached"


def _reject_refused_standard(context: BuildContext, units: Sequence[TranslationUnit]) -> None:
    """torch's headers stop with #error under too old a -std. The preprocessor says so long before a compiler would."""
    for unit in units:
        own = flags.host(context.recipe, unit.split is not None)
        if unit.torch_include and own.variant[0] != flags.default_host().variant[0]:
            folder = context.lease.scratch()
            unit.flat.write_originals(folder)
            lines = [line for line in (unit.torch_include, unit.extension_include) if line]
            places = [(unit.flat.position(line.start), unit.flat.text[line.start : line.end]) for line in lines]
            (folder / "probe.cpp").write_text(
                "".join(f'# {at[1]} "{at[0]}"\n{text}\n' for at, text in places), "latin-1"
            )
            command = [str(toolchain.cxx()), own.variant[0], *flags.system_flags(False), "-M", "probe.cpp", "-o", "out"]
            result = context.tools.run(command, folder)
            if not result.ok and "#error" in result.log:
                raise Rejected(result.log)


class FastBuild:
    """One fast build of an extension. Raises Rejected for the user's errors, and Unsplittable when in doubt."""

    def __init__(self, context: BuildContext) -> None:
        if "clang" in toolchain.cxx().resolve().name:
            raise Unsplittable("the fast build needs g++, and the C++ compiler is clang")
        if context.recipe.newer_arguments:
            raise Unsplittable(f"the fast build does not know {context.recipe.newer_arguments[0]}")
        if not all(source.name.endswith((".cu", ".cpp", ".cc", ".cxx")) for source in context.recipe.sources):
            raise Unsplittable("a source is neither C++ nor CUDA")
        self._context = context
        self._units = [TranslationUnit(context, source) for source in context.recipe.sources]
        self._background = contextlib.ExitStack()
        self._tables: list[str] = []
        self._hosts: list[HostCode] = []
        self._devices: dict[int, EarlyCode] = {}  # by the numbers of their units
        self._used_before: set[str] = set()

    def run(self, purpose: str | None = None, builds_all: bool = False) -> BuiltLibrary:
        """Unless it `builds_all`, the library may lack kernels that no run for `purpose` has used. See `complete`."""
        context = self._context
        hosts = [HostCompiler(unit, number) for number, unit in enumerate(self._units)]
        cached = [host.find() for host in hosts]
        _reject_refused_standard(
            context, [unit for unit, code in zip(self._units, cached, strict=True) if code is None]
        )
        known = list(filter(None, cached))
        if purpose and known == cached:
            self._used_before = usage.recall(context.lease, purpose, _host_key(known))
        leaves_out = self._used_before and not builds_all and self._can_be_watched(known)
        with ThreadPoolExecutor(_MOST_COMPILERS) as pool, contextlib.ExitStack() as on_failure:
            on_failure.callback(context.tools.close)
            futures = [pool.submit(_host_code, host, code) for host, code in zip(hosts, cached, strict=True)]
            # An error in device code is the common case while editing, and does not wait for the host.
            pending = {
                at: pool.submit(self._used_device_code, unit, known[at])
                if leaves_out
                else pool.submit(_device_code, unit, futures[at], cached[at] is not None)
                for at, unit in enumerate(self._units)
                if unit.split
            }
            self._devices = {at: code for at, future in pending.items() if (code := future.result())}
            self._hosts = _host_results(futures, "".join(one.code.log for one in self._devices.values()))
            on_failure.pop_all()
        self._tables = [host.table for host in hosts]
        return self._link()

    @property
    def left_out(self) -> int:
        """How many kernels the library lacks."""
        return sum(len(one.left_out) for one in self._devices.values())

    @property
    def _is_partial(self) -> bool:
        return any(one.rest for one in self._devices.values())

    @property
    def is_compiling(self) -> bool:
        return any(one.rest and not one.rest.is_done for one in self._devices.values())

    def complete(self) -> BuiltLibrary:
        """Wait for the kernels that were left out, and link the library that has them all."""
        self._devices = {at: one.completed() for at, one in self._devices.items()}
        return self._link()

    def machine_code_of(self, stub: str) -> list[tuple[bytes, str]]:
        """The module that holds a kernel, and its name there, for each source with a host stub of that name."""
        return [
            (image.fatbin.read_bytes(), symbol.mangled)
            for at, device in self._devices.items()
            for image in _images(self._tables[at], self._hosts[at], device)
            for row, symbol in image.symbols.items()
            if self._hosts[at].symbols[row].mangled == stub
        ]

    def close(self) -> None:
        """Stop what still compiles."""
        self._background.close()

    def _used_device_code(self, unit: TranslationUnit, host: HostCode) -> EarlyCode:
        return used_first.compile_device(unit, host.symbols, self._used_before, self._background)

    def _can_be_watched(self, hosts: Sequence[HostCode]) -> bool:
        return usage.can_be_watched(self._context.recipe, (code.object for code in hosts))

    def _watch(self) -> link.Watch | None:
        """Only a build in parts could leave any kernel out. Once there is a list of used ones, any build adds to it."""
        in_parts = any(len(one.code.modules) > 1 for one in self._devices.values())
        if not (in_parts or self._used_before) or not self._can_be_watched(self._hosts):
            return None
        kernels = [
            link.WatchedKernel(symbol.mangled, self._tables[at], row, symbol in device.left_out)
            for at, device in self._devices.items()
            for row, symbol in enumerate(self._hosts[at].symbols)
            if symbol.is_kernel
        ]
        return link.Watch(_host_key(self._hosts), kernels)

    def _link(self) -> BuiltLibrary:
        context, host_codes = self._context, self._hosts
        devices = [one.code for one in self._devices.values()]
        objects = [code.object for code in host_codes]
        if any(code.uses_shared_bindings for code in host_codes):
            objects.append(headers.bindings(context))
        images = [
            image for at, one in self._devices.items() for image in _images(self._tables[at], host_codes[at], one)
        ]
        library, linked, link_log = link.link(context, objects, images, self._watch())
        for unit, host_code in zip(self._units, host_codes, strict=True):
            link_log = link_log.replace(str(host_code.object), f"{unit.flat.source.name}.o")
        log = "".join([*(code.log for code in host_codes), *(code.log for code in devices), link_log])
        # nvcc makes the host's copy of a device variable static, so two files may define one of the same name.
        may_clash = any(unit.split and unit.split.device_variables for unit in self._units) and len(devices) > 1
        is_link_mistake = re.search("cannot find -l|multiple definition", link_log) and not may_clash
        if not linked and (not images or is_link_mistake):
            raise Rejected(log)
        if not linked:
            raise Unsplittable("the two halves do not link")
        return BuiltLibrary(library, log, _kind(host_codes, devices), is_partial=self._is_partial)

    def split_may_have_caused(self, load_error: str) -> bool:
        """Whether a library may have failed to load because it was split, and not for a function never defined."""
        splits = [unit.split for unit in self._units if unit.split]
        undefined = re.search(r"undefined symbol: (\w+)", load_error)
        if not splits or undefined is None:
            return False
        name = symbols.base_name(undefined[1])
        declared = any(name in (unit.split.host_functions if unit.split else unit.words) for unit in self._units)
        return not declared or any(name in split.device_functions for split in splits)
