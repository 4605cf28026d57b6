"""Turns mangled C++ names back into what the user wrote."""

import ctypes
import functools
import re

_MANGLED = re.compile(r"\b_Z\w+")


def demangle(text: str) -> str:
    """Replace every mangled name in the text. One that cannot be read stays."""
    return _MANGLED.sub(lambda match: _demangled(match[0]), text)


def short_name(symbol: str) -> str:
    """The name with its namespaces and template arguments, and without its return type and parameters."""
    name = demangle(symbol).replace("(anonymous namespace)::", "")
    depth = start = 0
    for index, character in enumerate(name):
        if depth == 0 and character in "([":
            return name[start:index]
        if depth == 0 and character == " ":
            start = index + 1
        depth += (character == "<") - (character == ">")
    return name[start:]


def identifier(symbol: str) -> str:
    return short_name(symbol).partition("<")[0].rpartition("::")[2]


@functools.lru_cache(maxsize=1024)
def _demangled(symbol: str) -> str:
    try:
        library = ctypes.CDLL("libstdc++.so.6")
    except OSError:
        return symbol
    function = library["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    address = function(symbol.encode(), None, None, ctypes.byref(ctypes.c_int()))
    if not address:
        return symbol
    name = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return name
