"""Finds functions, types, variables and macros in a C++ text that may not compile. Code under `#if 0` is skipped."""

import functools
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from workbench.source.cxx import declarations, lexer
from workbench.source.cxx.brackets import OPENERS, Brackets
from workbench.source.cxx.declarations import TYPE_WORDS, Declaration
from workbench.source.cxx.lexer import Token
from workbench.source.cxx.macros import Macros

DefinitionKind = Literal["kernel", "device function", "function", "struct"]

# After a brace that is never closed, statements are read as declarations, and these look like functions.
_STATEMENT_WORDS = {"if", "constexpr", "for", "while", "switch", "catch"}
_NOT_TYPES = {"return", "else", "case", "goto", "throw", "new", "delete", "do", "sizeof", "and", "or", "not"}
_AFTER_PARAMETERS = {"const", "noexcept", "override", "final"}


class Definition(NamedTuple):
    name: Token
    kind: DefinitionKind


class Function(NamedTuple):
    """A declaration or a definition of a function."""

    start: int  # of its return type, or of what comes before that
    name_start: int
    end: int  # past its signature
    signature: str  # on one line, without comments
    defined: bool
    nested: bool  # inside braces: a namespace, a class or an extern block
    parameters: str  # on one line, with their parentheses


class _File(NamedTuple):
    tokens: list[Token]
    macros: Macros
    declarations: list[Declaration]


@functools.lru_cache(maxsize=8)
def _read(text: str) -> _File:
    """Kept, because a build's messages ask about the same few files many times."""
    tokens, directives = lexer.lex(text)
    macros = Macros(directives)
    return _File(tokens, macros, declarations.read(tokens, macros).declarations)


def definitions(text: str) -> Iterator[Definition]:
    """The functions and types that have a body, outside any class."""
    for declaration in _read(text).declarations:
        if declaration.type_name:
            yield Definition(declaration.type_name, "struct")
        if declaration.body and declaration.name and declaration.name.text not in _STATEMENT_WORDS:
            yield Definition(declaration.name, _function_kind(declaration))


def _function_kind(function: Declaration) -> DefinitionKind:
    if "__global__" in function.head:
        return "kernel"
    return "device function" if "__device__" in function.head else "function"


def functions(text: str, name: str) -> list[Function]:
    """The declarations and definitions of a function, members of classes included."""
    if name not in text or name in _STATEMENT_WORDS:
        return []
    everything = declarations.with_members(_read(text).declarations)
    named = (one for one in everything if one.kind == "function" and name in one.names)
    return [function for one in named if (function := _function(one))]


def _function(declaration: Declaration) -> Function | None:
    """None for what only looks like a function: a call, or a signature that runs on for want of a semicolon."""
    name, tokens = declaration.name, declaration.tokens
    if name is None or not (declaration.body or tokens[-1].text == ";"):
        return None
    # A typo in the definition before this one, or a class without its semicolon, joins the two.
    first = max(
        (at + 1 for at, token in enumerate(tokens) if token.text == "}" and token.start < name.start), default=0
    )
    signature = tokens[first : -(len(declaration.body) or 1)]
    before = [token.text for token in signature if token.start < name.start]
    after = [token.text for token in signature if token.start > declaration.parameters[-1].start]
    has_return_type = any(scope != "::" for scope in before[1::2]) or len(before) % 2 == 1
    ends_properly = _AFTER_PARAMETERS.issuperset(after[: after.index("->")] if "->" in after else after)
    if not has_return_type or not ends_properly or _NOT_TYPES.intersection(before):
        return None
    return Function(
        start=signature[0].start,
        name_start=name.start,
        end=signature[-1].end,
        signature=lexer.on_one_line(signature),
        defined=bool(declaration.body),
        nested=declaration.is_nested,
        parameters=lexer.on_one_line(declaration.parameters),
    )


def first_mention(text: str, name: str) -> int | None:
    """The offset at which a name first appears in code or in a macro."""
    file = _read(text)
    runs = (file.tokens, *(macro.directive.tokens for macro in file.macros.definitions))
    return min((token.start for tokens in runs for token in tokens if token.text == name), default=None)


def declared_at(text: str, name: str) -> list[int]:
    """The offsets at which a name is declared in any scope: as a macro, variable, parameter, type or function."""
    file = _read(text)
    found = list(_declared_names(file.tokens))
    for macro in file.macros.definitions:
        found += [macro.directive.tokens[0], *_declared_names(macro.body)]
    return sorted(token.start for token in found if token.text == name)


def _declared_names(tokens: Sequence[Token]) -> Iterator[Token]:
    """The names that follow a type, and the later ones of `int a = 1, b = 2;`."""
    brackets = Brackets(tokens)
    template_ends = set()
    in_declaration = [False]  # for each open bracket: whether its current statement has declared a name
    for index, token in enumerate(tokens):
        following = tokens[index + 1].text if index + 1 < len(tokens) else ";"
        if token.text in OPENERS:
            in_declaration.append(False)
        elif token.text in (")", "]", "}"):
            in_declaration.pop()
            in_declaration = in_declaration or [False]
        elif token.text == ";":
            in_declaration[-1] = False
        elif token.is_name and following == "<":
            template_ends.add(brackets.angle_closer(index + 1))
        elif token.is_name and index and following in ("=", ";", ",", "(", ")", "[", "{", ":", ">"):
            before = index - 1
            while before and tokens[before].text in ("*", "&"):
                before -= 1
            if tokens[before].text == ",":
                is_declared = in_declaration[-1] and following in ("=", ";", ",", "[")
            else:
                is_declared = before in template_ends or _is_type_of(tokens[before : index + 1])
            if is_declared:
                in_declaration[-1] = True
                yield token


def _is_type_of(tokens: Sequence[Token]) -> bool:
    """Whether a word, any `*` and `&`, and a name declare that name. Only spacing tells `T* a` from `n * a`."""
    word, *marks, name = tokens
    if not word.is_name or word.text in _NOT_TYPES:
        return False
    if not marks or word.text in TYPE_WORDS:
        return True
    return (word.end == marks[0].start) != (marks[-1].end == name.start)


def macro_spans(text: str) -> list[tuple[int, int]]:
    """The start and end of each #define."""
    return [(macro.directive.start, macro.directive.end) for macro in _read(text).macros.definitions]


def assembly_strings(text: str) -> Iterator[list[Token]]:
    """The instruction strings of each asm statement, those in macros included."""
    file = _read(text)
    statements: list[list[Token]] = []
    for tokens in (file.tokens, *(macro.body for macro in file.macros.definitions)):
        statements += _assembly_strings(tokens)
    return iter(sorted(statements, key=lambda strings: strings[0].start))


def _assembly_strings(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    strings: list[Token] = []
    depth = None  # of parentheses, while between `asm` and its operands
    for token in tokens:
        if token.text in ("asm", "__asm", "__asm__"):
            depth = 0
        elif depth is None:
            continue
        elif token.text.startswith('"'):
            strings.append(token)
        elif token.text in (":", "::", ";") or (token.text == ")" and depth <= 1):
            if strings:
                yield strings
            strings, depth = [], None
        else:
            depth += (token.text == "(") - (token.text == ")")
    if strings:
        yield strings
