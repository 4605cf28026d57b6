"""Completions and signatures for CUDA C++: the shipped tables, and the file's own names."""

import functools
import re
from typing import NamedTuple

from workbench.paths import shipped_dir
from workbench.source.cxx import lookup
from workbench.ui.editor import cuda_words, languages

SNIPPET_MARK = "  ▸ snippet"
_VECTORS = ("threadIdx", "blockIdx", "blockDim", "gridDim")


class Signature(NamedTuple):
    text: str
    active: tuple[int, int] = (0, 0)  # the parameter that the caret is in
    about: str = ""


class Entry(NamedTuple):
    scope: str  # "" for a free name, "." for a tensor's member, or a namespace such as "torch::"
    name: str
    declaration: str
    about: str


@functools.cache
def entries() -> list[Entry]:
    found, scope = [], ""
    for line in (shipped_dir("resources") / "cuda_api.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            scope = line[1:-1]
        elif line and not line.startswith("#"):
            declaration, _, about = (part.strip() for part in line.partition("//"))
            name = re.findall(r"(\w+)(?:<[^(]*>)?(?:\(|$)", declaration)[0]
            found.append(Entry(scope, name, declaration, about))
    return found


@functools.cache
def snippets(cuda: bool) -> dict[str, str]:
    import tomllib  # here, to keep the launch quick

    table = tomllib.loads((shipped_dir("resources") / "snippets.toml").read_text("utf-8"))
    return {name: body.rstrip("\n") for name, body in table["cuda" if cuda else "python"].items()}


def snippet_items(cuda: bool, prefix: str) -> list[str]:
    return [name + SNIPPET_MARK for name in snippets(cuda) if name.startswith(prefix.lower())]


def scope_before(text: str) -> str:
    """The scope that the text before a name puts it in."""
    if text.endswith((".", "->")):
        return "."
    namespace = re.search(r"((?:\w+::)+)$", text[-80:])
    aliases = {"at::": "torch::", "c10::cuda::": "at::cuda::", "nvcuda::wmma::": "wmma::"}
    return aliases.get(namespace[1], namespace[1]) if namespace else ""


def follows_built_in_vector(before: str) -> bool:
    return before.endswith(tuple(f"{vector}." for vector in _VECTORS))


def completions(text: str, before: str, prefix: str) -> list[str]:
    """`text` is the file's C++ alone. `before` is the line up to the word being typed, which is `prefix`."""
    scope = scope_before(before)
    if follows_built_in_vector(before):
        return [axis for axis in "xyz" if axis.startswith(prefix)]
    own = _own_names(text, scope, prefix)
    if prefix in own:
        own.remove(prefix)  # the word that is being typed
    names = [name for name in dict.fromkeys([*own, *known_names(scope)]) if name.lower().startswith(prefix.lower())]
    return [name for name in names if name != languages.FIELD]


@functools.lru_cache(maxsize=16)
def known_names(scope: str) -> list[str]:
    words = () if scope else sorted(cuda_words.BUILTINS | cuda_words.TYPES | cuda_words.KEYWORDS)
    return [*(entry.name for entry in entries() if entry.scope == scope), *words]


def _own_names(text: str, scope: str, prefix: str) -> list[str]:
    """Each pattern starts with a literal, which makes the search fast enough to run between two keys."""
    if scope:
        return re.findall(rf"{re.escape(scope)}(?=[A-Za-z_])({re.escape(prefix)}\w*)", text)
    if not prefix:
        return re.findall(r"(?<![\w.])[A-Za-z_]\w*", text)
    return re.findall(rf"{re.escape(prefix)}(?<![\w.]{re.escape(prefix)})\w*", text)


def _own_signature(text: str, name: str, cuda_file: bool) -> Signature | None:
    """Runs between two keys, so it reads no further than a definition could lie. That part seldom changes."""
    if name in cuda_words.KEYWORDS:
        return None
    possible = re.finditer(rf"{re.escape(name)}\s*\([^;{{}}]*\)\s*(?:const\s*)?\{{+", text)
    end = max((found.end() for found in possible), default=0)
    for function in lookup.functions(languages.separate(text[:end], cuda_file).cuda, name):
        if function.defined:
            line = text.count("\n", 0, function.name_start) + 1
            return Signature(name + function.parameters, about=f"Defined at line {line}.")
    return None


def describe(text: str, before: str, name: str, cuda_file: bool) -> Signature | None:
    """What the file, or else the shipped table, says of a name. `before` is its line up to the name."""
    scope = scope_before(before)
    if not scope and (own := _own_signature(text, name, cuda_file)):
        return own
    found = (entry for entry in entries() if (entry.scope, entry.name) == (scope, name))
    return next((Signature(entry.declaration, about=entry.about) for entry in found), None)


def signature(text: str, before: str, cuda_file: bool) -> Signature | None:
    """The signature of the innermost call that is open at the end of `before`."""
    level = commas = 0
    for position in range(len(before) - 1, -1, -1):
        character = before[position]
        if character == ";":
            return None
        level += (character in ")]}") - (character in "([{")
        commas += character == "," and level == 0
        if level < 0:
            called = re.search(
                r"(\w+)\s*(?:<[^<>;]*>)?\s*(?:<<<[^;]*>>>\s*)?$", before[max(position - 300, 0) : position]
            )
            if character == "(" and called:
                found = describe(text, called.string[: called.start()], called[1], cuda_file)
                return found and found._replace(active=parameter_span(found.text, commas))
            level = commas = 0
    return None


def parameter_span(declaration: str, number: int) -> tuple[int, int]:
    start, level = declaration.find("(") + 1, 0
    for position in range(start, len(declaration)) if start else ():
        character = declaration[position]
        level += (character in "(<[{") - (character in ")>]}")
        if level < 0 or (character == "," and level == 0):
            if number == 0:
                return start, position
            number, start = number - 1, position + 2
    return 0, 0
