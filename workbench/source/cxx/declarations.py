"""The declarations of a C++ or CUDA file: where each lies, what it names and where it runs.

This reads tokens, not grammar, so that it copes with launches in macros, unknown attributes and bodies full of typos.
It may misjudge a declaration. What it cannot read at all, it reports as `Unreadable`, and it goes on after that.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from workbench.source.cxx import lexer
from workbench.source.cxx.brackets import OPENERS, Brackets
from workbench.source.cxx.lexer import Token
from workbench.source.cxx.macros import Macros

TYPE_WORDS = {"void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "auto"}
_CLASS_KEYS = {"struct", "class", "union"}
_TYPE_KEYS = _CLASS_KEYS | {"enum"}
_AFTER_A_DECLARED_NAME = {*"(=;,[{:", "final", "__attribute__", "__align__", "alignas", "asm", "__asm__"}
_MAX_CLASS_DEPTH = 100

Kind = Literal["function", "variable", "type", "macro call", "other"]


@dataclasses.dataclass(eq=False)
class Declaration:
    """One declaration outside any function. It compares by identity, so it can be a key."""

    kind: Kind
    tokens: Sequence[Token]
    names: set[str] = dataclasses.field(default_factory=set)
    head: set[str] = dataclasses.field(default_factory=set)  # the words outside all brackets, and macros' specifiers
    name: Token | None = None  # of a function
    type_name: Token | None = None  # of the class or enumeration whose body it holds
    is_qualified: bool = False  # a function defined outside its class or namespace
    is_nested: bool = False  # inside a namespace, a class or an extern block
    parameters: Sequence[Token] = ()  # with their parentheses
    body: Sequence[Token] = ()  # of a function, from its initialiser list on; up to its `{` if that is never closed
    members: list["Declaration"] = dataclasses.field(default_factory=list)

    @property
    def start(self) -> int:
        return self.tokens[0].start

    @property
    def end(self) -> int:
        return self.tokens[-1].end


class Unreadable(NamedTuple):
    """A place that could not be read."""

    kind: Literal["unpaired bracket", "operator without parameters", "nested too deeply"]
    token: Token


class Reading(NamedTuple):
    declarations: list[Declaration]  # those in namespaces and extern blocks too; a class holds its own members
    unreadable: list[Unreadable]  # in the order met; the later ones may follow from the first


def read(tokens: Sequence[Token], macros: Macros) -> Reading:
    """Read the tokens of a file, or of a macro's body."""
    reader = _Reader(tokens, macros, class_depth=0)
    return Reading(reader.read_all(), reader.unreadable)


def with_members(declarations: Iterable[Declaration]) -> Iterator[Declaration]:
    """Each declaration, followed by its members at any depth."""
    for declaration in declarations:
        yield declaration
        yield from with_members(declaration.members)


class _Reader:
    """Walks once over a file or the body of a class."""

    def __init__(self, tokens: Sequence[Token], macros: Macros, class_depth: int) -> None:
        self.unreadable: list[Unreadable] = []
        self._tokens = tokens
        self._macros = macros
        self._class_depth = class_depth
        self._brackets = Brackets(tokens)

    def read_all(self) -> list[Declaration]:
        found, index = [], 0
        scopes: list[Token] = []
        while index < len(self._tokens):
            token = self._tokens[index]
            if token.text == ";":
                index += 1
            elif token.text in ("public", "private", "protected") and self._text(index + 1) == ":":
                index += 2
            elif token.text == "}":
                if scopes:
                    scopes.pop()
                else:
                    self.unreadable.append(Unreadable("unpaired bracket", token))
                index += 1
            elif (brace := self._scope_brace(index)) is not None:
                scopes.append(self._tokens[brace])
                index = brace + 1
            else:
                is_macro_call = token.text in self._macros.whole_declarations
                declaration = self._macro_call(index) if is_macro_call else self._declaration(index)
                declaration.is_nested = bool(scopes or self._class_depth)
                found.append(declaration)
                index += len(declaration.tokens)
        self.unreadable += [Unreadable("unpaired bracket", brace) for brace in reversed(scopes)]
        return found

    def _text(self, index: int) -> str:
        """The end of the tokens reads as a semicolon."""
        return self._tokens[index].text if index < len(self._tokens) else ";"

    def _closer(self, index: int) -> int:
        """The partner of an opening bracket. One without a partner is reported, and stands for the pair."""
        closer = self._brackets.closer(index)
        if closer is None:
            self.unreadable.append(Unreadable("unpaired bracket", self._tokens[index]))
        return closer or index

    def _scope_brace(self, index: int) -> int | None:
        """The index of the `{` if a namespace or an `extern "C"` block opens at `index`."""
        first, second = self._text(index), self._text(index + 1)
        if first == "extern" and second.startswith('"') and self._text(index + 2) == "{":
            return index + 2
        if first != "namespace" and (first, second) != ("inline", "namespace"):
            return None
        while self._text(index) not in ("{", "}", ";", "="):
            if self._text(index) in OPENERS and self._brackets.closer(index) is None:
                return None
            index += 1
        return index if self._text(index) == "{" else None

    def _macro_call(self, first: int) -> Declaration:
        last = self._closer(first + 1) if self._text(first + 1) == "(" else first
        own = self._tokens[first : last + 1]
        words = self._macros.with_specifiers(lexer.words(own))
        return Declaration("macro call", own, {word for word in words if "::" not in word} - TYPE_WORDS, words)

    def _declaration(self, first: int) -> Declaration:
        made = Declaration("other", ())
        made.tokens = self._tokens[first : self._scan(made, first) + 1]
        made.head = self._macros.with_specifiers(made.head)
        made.names -= TYPE_WORDS | _TYPE_KEYS
        if made.kind == "function":
            made.names = {made.name.text} if made.name else set()
        elif made.head & {"typedef", "using", "concept", "namespace"}:
            made.kind = "type"
        elif made.kind == "other" and "static_assert" not in made.head:
            made.kind = "type" if made.head & _CLASS_KEYS and len(made.names) == 1 else "variable"
        return made

    def _scan(self, made: Declaration, first: int) -> int:
        """Fill in the declaration that starts at `first`, and return the index of its last token.

        It ends at a bracket that is never closed, so that the declarations after that are still found.
        """
        tokens, index = self._tokens, first
        in_value = False  # after a `=`
        has_value = False  # a comma in a value, as in `f<1, 2>(x)`, starts no function
        initialiser_list = None  # the index of a constructor's `:`
        name_before_bases = None  # of `struct A : B`
        while self._text(index) not in (";", "}"):
            token, before = tokens[index], tokens[max(index - 1, first)]
            is_function = made.kind == "function"
            if token.text == "operator" and not in_value and not is_function and "using" not in made.head:
                made.name, made.is_qualified = token, before.text == "::"
                index = self._operator_parameters(made, index)
            elif token.text == "<" and before.is_name and not in_value:
                index = self._brackets.angle_closer(index) or index
            elif token.text in OPENERS:
                last = self._closer(index)
                initialises_member = initialiser_list is not None and (before.is_name or before.text == ">")
                if token.text == "{" and is_function and not in_value and not initialises_member:
                    last = self._past_handlers(last)
                    made.body = tokens[initialiser_list or index : last + 1]
                    return last
                if token.text == "{" and not is_function and not in_value:
                    self._type_body(made, tokens[index : last + 1], name_before_bases or made.name)
                elif token.text == "(" and not is_function and not in_value and last > index:
                    self._parentheses(made, tokens[index : last + 1], before, has_value)
                if last == index:
                    return last
                index = last
            elif token.text == ":" and is_function:
                initialiser_list = initialiser_list or index
            elif token.text in ("=", ","):
                in_value = token.text == "="
                has_value |= in_value
            elif token.is_name and not in_value and initialiser_list is None:
                if token.text == "final":
                    name_before_bases = name_before_bases or made.name
                self._word(made, index, before)
            elif token.text == ":":
                name_before_bases = name_before_bases or made.name
            index += 1
        return index - 1 if self._text(index) == "}" else index

    def _operator_parameters(self, made: Declaration, index: int) -> int:
        """Read on from the word `operator`, past its symbol, which may be `()`. Return the last index read."""
        opening = next((at for at in range(index + 2, len(self._tokens)) if self._tokens[at].text == "("), None)
        if opening is None:
            self.unreadable.append(Unreadable("operator without parameters", self._tokens[index]))
            return len(self._tokens) - 1
        last = self._closer(opening)
        made.kind, made.parameters = "function", self._tokens[opening : last + 1]
        return last

    def _past_handlers(self, last: int) -> int:
        """The end of the `catch` blocks that follow a body which ends at `last`."""
        while self._text(last + 1) == "catch" and self._text(last + 2) == "(":
            last = self._closer(last + 2)
            if self._text(last + 1) == "{":
                last = self._closer(last + 1)
        return last

    def _word(self, made: Declaration, index: int, before: Token) -> None:
        """A name outside all brackets and values. The last one before the parameters names a function."""
        token, following = self._tokens[index], self._text(index + 1)
        made.head.add(token.text)
        if made.kind == "function" or token.text in self._macros.attributes:
            return
        if following == "<" and token.text != "template" and (closer := self._brackets.angle_closer(index + 1)):
            following = self._text(closer + 1)  # a specialisation, if a declarator ends there
        if following in _AFTER_A_DECLARED_NAME:
            made.names.add(token.text)
        made.name, made.is_qualified = token, before.text in ("::", "~")

    def _type_body(self, made: Declaration, group: Sequence[Token], name: Token | None) -> None:
        """Braces that are no function's body. They matter if they belong to a class or an enumeration."""
        if "enum" in made.head:
            made.names |= {token.text for token, left in zip(group[1:], group, strict=False) if left.text in ("{", ",")}
        elif not made.head & _CLASS_KEYS or made.kind != "other":
            return
        elif self._class_depth == _MAX_CLASS_DEPTH:
            self.unreadable.append(Unreadable("nested too deeply", group[0]))
        else:
            inner = _Reader(group[1:-1], self._macros, self._class_depth + 1)
            made.members = inner.read_all()
            self.unreadable += inner.unreadable
        made.kind = "type"
        made.type_name = name if name and name.text not in _TYPE_KEYS else None

    def _parentheses(self, made: Declaration, group: Sequence[Token], before: Token, has_value: bool) -> None:
        """Parentheses that may hold parameters, the name of a pointer to a function, or a constructor's arguments."""
        inner = group[1]
        may_be_parameters = not has_value and (inner.is_name or inner.text in (")", "::", "[", "."))
        if before.text in self._macros.attributes:
            return
        if inner.text in ("*", "&") or ("typedef" in made.head and before.text != ")"):
            made.names |= lexer.words(group)
        elif may_be_parameters and "typedef" not in made.head and before.text not in (")", "static_assert"):
            made.kind, made.parameters = "function", group
