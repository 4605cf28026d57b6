"""Which names torch's headers declare. A build that leaves headers out asks this before it trusts its own result."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from workbench.compiler.base import cache, flags, toolchain
from workbench.compiler.base.context import NATIVE_DIR, ToolContext, native_version
from workbench.compiler.base.errors import Unsplittable

# "light": our own torch/extension.h. "full": torch's. "cuda": what nvcc sees at the top of every cuda.cu.
View = Literal["light", "full", "cuda"]

_DEFINE = re.compile(r"^#(define|undef) (\w+)(\()?", re.MULTILINE)
_NOT_CODE = re.compile(r"""^#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.MULTILINE)
_BRACE = re.compile(r"[{}]")
_NAMESPACE = re.compile(r"(inline\s+)?namespace\s*([\w:\s]*?)\s*(?:__attribute__\s*\(.*\))?\s*$", re.DOTALL)
_TRANSPARENT = re.compile(r"\bextern\s*$|\benum\b(?!\s+(?:class|struct))[^()]*$")
_PARENTHESES = re.compile(r"\((?!\s*\*)[^()]*\)")
_DECLARED = re.compile(r"(?<![\w:])[A-Za-z_]\w*|(?<=::)\w+(?=\s*;)")
_loaded: dict[str, "Names"] = {}


class Names(msgspec.Struct, frozen=True):
    """An index of one set of preprocessed headers."""

    # "size_t" if global, else with the innermost namespace, "std::vector". It errs towards holding too much.
    declared: frozenset[str]
    constants: frozenset[str]  # macros without parameters
    macros: frozenset[str]
    vocabulary: frozenset[str]  # every word that occurs
    files: frozenset[str]  # without their folders


def canonical(word: str) -> str:
    """torch, at and c10 see each other's names."""
    return re.sub(r"^(at|c10)::", "torch::", word)


def _declared(code: str) -> Iterable[str]:
    scopes, skipped, position = [""], 0, 0
    for brace in _BRACE.finditer(code):
        if skipped:
            skipped += 1 if brace[0] == "{" else -1
        else:
            text = code[position : brace.start()]
            plain = _PARENTHESES.sub(" ", _PARENTHESES.sub(" ", text))
            yield from (canonical(scopes[-1] + name) for name in _DECLARED.findall(plain))
            head = text.rpartition(";")[2]
            if brace[0] == "}":
                scopes = scopes[:-1] or [""]
            elif namespace := _NAMESPACE.search(head):
                name = namespace[2].rpartition(":")[2].strip()
                scopes.append(f"{name}::" if name and not namespace[1] else scopes[-1])
            elif _TRANSPARENT.search(head):
                scopes.append(scopes[-1])
            else:
                skipped = 1
        position = brace.end()


def read(preprocessed: str) -> Names:
    """From the output of a preprocessor that was told to keep its definitions (-dD)."""
    has_parameters: dict[str, bool] = {}
    for keyword, name, parenthesis in _DEFINE.findall(preprocessed):
        has_parameters[name] = bool(parenthesis)
        if keyword == "undef":
            del has_parameters[name]
    code = _NOT_CODE.sub(" ", preprocessed)
    return Names(
        declared=frozenset(_declared(code + "}")),
        constants=frozenset(name for name, has in has_parameters.items() if not has),
        macros=frozenset(has_parameters),
        vocabulary=frozenset(re.findall(r"[A-Za-z_]\w*", code)),
        files=frozenset(re.findall(r'^# 1 ".*/([^/"]+)"', preprocessed, re.MULTILINE)),
    )


def index(view: View, context: ToolContext) -> Names:
    """The index of a view, made once for a toolchain."""

    def make(folder: Path) -> dict[str, Path | bytes]:
        command: list[str | Path]
        if view == "cuda":
            (folder / "in.cu").write_text("#include <torch/types.h>\n#include <cuda.h>\n")
            command = [toolchain.cuda_home() / "bin" / "nvcc", "in.cu", "-Xcompiler=-dD", *flags.default_device()]
            command += flags.nvcc_spare_includes()
        else:
            (folder / "in.cpp").write_text("#include <torch/extension.h>\n")
            command = [toolchain.cxx(), "in.cpp", "-dD", *flags.default_host().variant]
            command += [f"-I{NATIVE_DIR}"] if view == "light" else []
        if not context.tools.run([*command, *flags.system_flags(view == "cuda"), "-E", "-o", "out"], folder).ok:
            raise Unsplittable("torch's headers could not be preprocessed")
        return {"names": msgspec.msgpack.encode(read((folder / "out").read_text("latin-1")))}

    key = cache.key(
        "names",
        view,
        toolchain.identity(True) if view == "cuda" else toolchain.header_identity(),
        view == "light" and (native_version("extension.h"), native_version("*bindings.h")),
    )
    if key not in _loaded:
        entry = context.lease.obtain(key, make, context.tools.stopped)
        _loaded[key] = msgspec.msgpack.decode((entry / "names").read_bytes(), type=Names)
    return _loaded[key]
