"""Pairs the kernels and device variables that host code names with those in the device's machine code."""

import ctypes
import functools
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from workbench.compiler.base.errors import Unsplittable

_SLOT = re.compile(r"^\s*(?:\.comm\s+|\.set\s+)?(\S*workbench_slot[^\s,:]*)[,:]", re.MULTILINE)
_OBJECT_SIZE = re.compile(r"^\s*\.size\s+([\w$]+), (\d+)$|^\s*\.comm\s+([\w$]+),(\d+)", re.MULTILINE)
_PTX_SYMBOL = re.compile(
    r"^(?:\.(?:visible|weak) )?\.(?:(entry) |(global|const) (?:\.\S+ (?:\d+ )?)+)([\w$]+)", re.MULTILINE
)
_MANGLED = re.compile(r'(?<![\w"])_Z\w+')
_UNNAMED_SCOPE = re.compile(r"\(anonymous namespace\)::|\b_INTERNAL_\w+::")


class Symbol(NamedTuple):
    """A kernel or a device variable, by its linker name."""

    mangled: str
    is_kernel: bool
    is_constant: bool = False  # lives in __constant__ memory; known on the device side only


@functools.cache
def _demangler() -> Any:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    return demangle


def readable(mangled: str) -> str:
    """The C++ name, without unnamed namespaces, which the two compilers spell differently."""
    address = _demangler()(mangled.encode(), None, None, None) if mangled.startswith("_Z") else None
    if not address:
        return mangled
    text = ctypes.string_at(address).decode()
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return _UNNAMED_SCOPE.sub("", text)


def _name_and_parameters(mangled: str) -> tuple[str, str]:
    """("ns::k<float, 4>", "(float*)") for `void ns::k<float, 4>(float*)`."""
    text = readable(mangled)
    depth, start, end = 0, 0, len(text)
    for index in reversed(range(len(text))):
        depth += (text[index] in ")>") - (text[index] in "(<")
        if depth == 0 and text[index] == "(" and end == len(text):
            end = index
        elif depth == 0 and text[index] == " ":
            start = index + 1
            break
    return text[start:end], text[end:]


def full_name(mangled: str) -> str:
    """The name less its types: "ns::k<float, 4>" for `void ns::k<float, 4>(float*)`."""
    return _name_and_parameters(mangled)[0]


def base_name(mangled: str) -> str:
    """The bare name: "k" for `void ns::k<float, 4>(float*)`."""
    return bare(full_name(mangled))


def bare(name: str) -> str:
    return re.split(r"[<\[]", name)[0].rpartition("::")[2]


def on_host(assembly: str, device_variables: Collection[str], table: str) -> tuple[list[Symbol], str]:
    """Find the stubs and variables, and add their table to the assembly, where it can name the static ones."""
    labels = set(re.findall(r"^([\w$]+):", assembly, re.MULTILINE))
    symbols, rows = [], []
    private: set[str] = set()
    for slot in dict.fromkeys(_SLOT.findall(assembly)):
        encoding = slot.removeprefix("_ZZ").removesuffix("E14workbench_slot")
        stub = next((name for name in (f"_Z{encoding}", encoding.lstrip("L0123456789")) if name in labels), None)
        if stub is None:
            raise Unsplittable(f"the kernel {readable('_Z' + encoding)} could not be found in the host code")
        symbols.append(Symbol(stub, True))
        rows.append(f".quad {stub}, {slot}, 0")
        if _name_and_parameters(stub)[0].endswith(">"):
            private |= {stub, slot}
    for found in _OBJECT_SIZE.finditer(assembly) if device_variables else ():
        name, size = found[1] or found[3], found[2] or found[4]
        if not name.startswith(("_ZZ", "_ZG", "_ZT")) and base_name(name) in device_variables:
            symbols.append(Symbol(name, False))
            rows.append(f".quad {name}, 0, {size}")
    assembly += "\n".join([".data", ".balign 8", f".globl {table}", f".hidden {table}", f"{table}:", *rows, ""])
    # As with nvcc, each file has its own instances of kernel templates. The linker would merge those of one name.
    if private:
        assembly = _MANGLED.sub(lambda name: f"{name[0]}.{table}" if name[0] in private else name[0], assembly)
    return symbols, assembly


def on_device(ptx: str) -> list[Symbol]:
    return [Symbol(name, bool(entry), space == "const") for entry, space, name in _PTX_SYMBOL.findall(ptx)]


def instance(kernel: Symbol, overloaded: Collection[str]) -> str | None:
    """An expression that makes nvcc instantiate a kernel template; None for an ordinary kernel."""
    name, parameters = _name_and_parameters(kernel.mangled)
    if not name.endswith(">"):
        return None
    if base_name(kernel.mangled) in overloaded:
        return f"static_cast<void (*){parameters.replace(' restrict', ' __restrict__')}>(&{name})"
    return f"&{name}"


def pair(host: Sequence[Symbol], device: Sequence[Symbol]) -> list[Symbol]:
    """The device's symbol for each of the host's."""
    names = {symbol: _name_and_parameters(symbol.mangled) for symbol in device}
    named: dict[tuple[bool, str], list[Symbol]] = {}
    for symbol, (name, _) in names.items():
        named.setdefault((symbol.is_kernel, name), []).append(symbol)
    paired = []
    for wanted in host:
        name, parameters = _name_and_parameters(wanted.mangled)
        found = named.get((wanted.is_kernel, name), [])
        # The compilers may spell the dependent types in a template's parameters differently.
        if len(found) > 1:
            found = [symbol for symbol in found if names[symbol][1] == parameters]
        if len(found) != 1:
            raise Unsplittable(f"{name} was not found once in the device code")
        paired += found
    return paired
