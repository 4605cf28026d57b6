"""Turns clangd's results into what the editor shows."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from workbench.source.cxx import lexer
from workbench.source.python_text import Lines
from workbench.ui.editor.cuda_api import Signature, follows_built_in_vector
from workbench.ui.editor.languages import FIELD
from workbench.ui.editor.servers.cxx_unit import Place, Unit

_LONGEST_TYPE = 32
_PARAGRAPHS = 3
_KEYWORD = 14  # of the protocol's CompletionItemKind
_FIELD = re.compile(rf"{FIELD} *")
# What the declaration already says.
_REPEATED = re.compile(r"### |→ |Parameters:|Template parameters:|- `|Passed |---|provided by |Type: `")


class Completions(NamedTuple):
    """The names that can follow, best first, each with its type or an empty string."""

    types: dict[str, str]
    complete: bool = True  # False if a longer prefix may bring names that are not among these


def completions(result: Any, after_member_access: bool) -> Completions:
    named = [item for item in result["items"] if item.get("insertText", "").isidentifier()]
    items = sorted(named, key=lambda item: (item["insertText"].startswith("_"), item.get("sortText", "")))
    types: dict[str, str] = {}
    for item in items:
        name, detail = item["insertText"], item.get("detail", "")
        if name != FIELD and not (after_member_access and item.get("kind") == _KEYWORD):
            types.setdefault(name, detail if len(detail) <= _LONGEST_TYPE and "[" not in detail[:1] else "")
    return Completions(types, not result["isIncomplete"])


def signature(result: Any) -> Signature | None:
    if not result or not result["signatures"]:
        return None
    overloads, number = result["signatures"], result["activeParameter"]
    chosen = overloads[result["activeSignature"]]
    parameters = chosen.get("parameters", [])
    start, end = parameters[number]["label"] if number < len(parameters) else (0, 0)
    others = f"One of {len(overloads)} overloads." if len(overloads) > 1 else ""
    return Signature(chosen["label"], (start, end), others)


def hover(result: Any, unit: Unit) -> Signature | None:
    """The declaration, and whatever clangd adds to it: a deduced type, a value, a size, the comment above it."""
    found = result and re.fullmatch(r"(.*?)```cpp\n(.*)\n```\s*", result["contents"]["value"], re.DOTALL)
    if not found:
        return None
    code = re.sub(r"^// In .*\n|^public: ", "", found[2], flags=re.MULTILINE)
    values_are_known = unit.text.count(FIELD) == 1  # otherwise any of them may derive from the stand-in for a field
    paragraphs = []
    for paragraph in re.split(r"\n\n|\n---\n", found[1]):
        text = " ".join(re.sub(r"\\(.)|`", r"\1", paragraph).split())
        is_deduced_type = text.startswith("Type: ") and re.search(r"\bauto\b", code)
        is_new = is_deduced_type or not _REPEATED.match(paragraph.strip())
        if text and is_new and (values_are_known or not text.startswith("Value = ")):
            paragraphs.append(text)
    return Signature(_FIELD.sub("{…}", code), about="\n".join(paragraphs[:_PARAGRAPHS]))


def unresolved(result: Any, unit: Unit, name: str) -> Iterator[Place]:
    """The uses of a name that have no semantic token: those in a macro, under a false #if, or in code with an error."""
    resolved, line, column = set(), 0, 0
    numbers = result["data"] if result else []
    for lines_on, columns_on, length in zip(numbers[0::5], numbers[1::5], numbers[2::5], strict=True):
        line, column = line + lines_on, columns_on + (0 if lines_on else column)
        resolved.add((line, column, length))
    lines = Lines(unit.text)
    for token in lexer.fragment_tokens(unit.text):
        # clang gives no token to the axes of threadIdx and its kin.
        if token.text == name and not follows_built_in_vector(unit.text[max(token.start - 20, 0) : token.start]):
            line, column = (count - 1 for count in lines.position(token.start))
            if (line, column, len(name)) not in resolved and (place := unit.place(line, column)):
                yield place
