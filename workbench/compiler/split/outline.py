"""The declarations of a CUDA file: where each lies, what it names and where it runs.

This reads tokens, not grammar, so that it copes with launches in macros, unknown attributes and bodies full of typos.
It may misjudge a declaration; the compilers then fail on one half, and the stock build takes over.
"""

import dataclasses
from collections.abc import Sequence
from typing import Literal, NamedTuple

from workbench.compiler.base.errors import Unsplittable
from workbench.source.cxx import lexer
from workbench.source.cxx.lexer import Directive, Token

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_CLASS_KEYS = {"struct", "class", "union"}
_ATTRIBUTES = {
    *("__attribute__", "__declspec", "alignas", "__align__", "__launch_bounds__", "__cluster_dims__", "__maxnreg__"),
    *("__block_size__", "decltype", "noexcept", "requires", "_Pragma", "explicit", "C10_LAUNCH_BOUNDS_1"),
    "C10_LAUNCH_BOUNDS_2",
}
TYPE_WORDS = {"void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "auto"}
_TORCH_MACROS = {"C10_HOST_DEVICE": {"__host__", "__device__"}, "C10_DEVICE": {"__device__"}, "C10_HOST": {"__host__"}}

Kind = Literal["function", "variable", "type", "macro call", "other"]


class Unclosed(Unsplittable):
    """A brace has no partner."""

    def __init__(self, brace: Token) -> None:
        super().__init__("its braces do not pair up before preprocessing")
        self.brace = brace


class Macro(NamedTuple):
    name: str
    has_parameters: bool
    body: list[Token]
    directive: Directive


@dataclasses.dataclass(eq=False)
class Declaration:
    kind: Kind
    tokens: Sequence[Token]
    names: set[str] = dataclasses.field(default_factory=set)
    head: set[str] = dataclasses.field(default_factory=set)  # the words outside all brackets, macros expanded
    name: Token | None = None  # of a function
    is_qualified: bool = False  # a function defined outside its class or namespace
    parameters: Sequence[Token] = ()  # with their parentheses
    body: Sequence[Token] = ()  # of a function, from its initialiser list on
    members: list["Declaration"] = dataclasses.field(default_factory=list)

    @property
    def start(self) -> int:
        return self.tokens[0].start

    @property
    def end(self) -> int:
        return self.tokens[-1].end


def closer(tokens: Sequence[Token], index: int) -> int:
    """The index of the bracket that closes the one at `index`. Other kinds of bracket are not counted."""
    opening, closing, depth = tokens[index].text, _CLOSERS[tokens[index].text], 0
    for position in range(index, len(tokens)):
        text = tokens[position].text
        depth += (text == opening) - (text == closing)
        if depth == 0:
            return position
    raise Unclosed(tokens[index])


def angle_closer(tokens: Sequence[Token], index: int) -> int | None:
    """The index of the `>` for the `<` at `index`; None if it turns out to be a comparison."""
    depth = 0
    while index < len(tokens) and tokens[index].text not in (";", "}", ")"):
        text = tokens[index].text
        if text in _CLOSERS:
            index = closer(tokens, index)
        elif text == "<" and (depth == 0 or tokens[index - 1].is_name) and not _is_operator(tokens, index):
            depth += 1
        elif text == ">" and not _is_operator(tokens, index):
            depth -= 1
            if depth == 0:
                return index
        index += 1
    return None


def _is_operator(tokens: Sequence[Token], index: int) -> bool:
    """Whether the angle at `index` starts `<<`, `<=` or `>=`."""
    pair = "".join(token.text for token in tokens[index : index + 2])
    return pair in ("<<", "<=", ">=") and tokens[index].end == tokens[index + 1].start


class Outline:
    def __init__(self, tokens: Sequence[Token], directives: Sequence[Directive]) -> None:
        self.macros = [
            _macro(directive) for directive in directives if directive.keyword == "define" and directive.tokens
        ]
        self._uses = {name: set(uses) for name, uses in _TORCH_MACROS.items()}
        for macro in self.macros:
            self._uses.setdefault(macro.name, set()).update(lexer.words(macro.body))
        self._attributes = _ATTRIBUTES | {
            macro.name for macro in self.macros if macro.body and macro.body[0].text in _ATTRIBUTES
        }
        self._whole: set[str] = set()  # macros that need no semicolon
        for macro in self.macros * 2:
            texts = [token.text for token in macro.body] or [""]
            if texts[-1] in (";", "}") or (texts[0] in self._whole and texts[-1] == ")"):
                self._whole.add(macro.name)
        self.declarations = self.read(tokens)

    def expand(self, words: set[str]) -> set[str]:
        """Add the words of the macros among `words`, under any of their definitions."""
        return lexer.reach(words, self._uses)

    def read(self, tokens: Sequence[Token]) -> list[Declaration]:
        """The declarations in `tokens`, those inside namespaces and linkage blocks included."""
        found, index = [], 0
        scopes: list[Token] = []
        while index < len(tokens):
            texts = [token.text for token in tokens[index : index + 3]] + ["", ""]
            if texts[0] == ";":
                index += 1
            elif texts[0] in ("public", "private", "protected") and texts[1] == ":":
                index += 2
            elif texts[0] == "}":
                if not scopes:
                    raise Unclosed(tokens[index])
                scopes.pop()
                index += 1
            elif (brace := _scope_brace(tokens, index, texts)) is not None:
                scopes.append(tokens[brace])
                index = brace + 1
            else:
                found.append(self._macro_call(tokens, index) if texts[0] in self._whole else self._one(tokens, index))
                index += len(found[-1].tokens)
        if scopes:
            raise Unclosed(scopes[-1])
        return found

    def _macro_call(self, tokens: Sequence[Token], first: int) -> Declaration:
        has_arguments = first + 1 < len(tokens) and tokens[first + 1].text == "("
        own = tokens[first : closer(tokens, first + 1) + 1 if has_arguments else first + 1]
        words = self.expand(lexer.words(own))
        return Declaration("macro call", own, {word for word in words if "::" not in word} - TYPE_WORDS, words)

    def _one(self, tokens: Sequence[Token], first: int) -> Declaration:
        made = Declaration("other", ())
        index, initialiser, body_start = first, False, None
        while index < len(tokens) and tokens[index].text not in (";", "}"):
            token, before = tokens[index], tokens[max(index - 1, first)]
            is_function = made.kind == "function"
            if token.text == "operator" and not initialiser and not is_function and "using" not in made.head:
                made.name, made.is_qualified = token, before.text == "::"
                opening = next((at for at in range(index + 2, len(tokens)) if tokens[at].text == "("), None)
                if opening is None:
                    raise Unsplittable("an operator has no parameters")
                index = opening
                made.kind, made.parameters = "function", tokens[index : closer(tokens, index) + 1]
                index += len(made.parameters) - 1
            elif token.text == "<" and before.is_name and not initialiser:
                index = angle_closer(tokens, index) or index
            elif token.text in _CLOSERS:
                last = closer(tokens, index)
                in_initialiser_list = body_start is not None and (before.is_name or before.text == ">")
                if token.text == "{" and is_function and not initialiser and not in_initialiser_list:
                    while [one.text for one in tokens[last + 1 : last + 3]] == ["catch", "("]:
                        last = closer(tokens, closer(tokens, last + 2) + 1)
                    made.body = tokens[body_start or index : last + 1]
                    index = last
                    break
                if not is_function and not initialiser:
                    self._bracket(made, tokens[index : last + 1], before)
                index = last
            elif token.text == ":" and is_function and body_start is None:
                body_start = index
            elif token.text in ("=", ","):
                initialiser = token.text == "="
            elif token.is_name and not initialiser and body_start is None:
                made.head.add(token.text)
                following = tokens[index + 1].text if index + 1 < len(tokens) else ";"
                declared = following in ("(", "=", ";", ",", "[", "{", ":", "final", "__attribute__", "__align__")
                if (
                    not is_function
                    and token.text not in self._attributes
                    and (declared or self._is_class_name(made, following))
                ):
                    made.names.add(token.text)
                if not is_function and token.text not in self._attributes:
                    made.name, made.is_qualified = token, before.text in ("::", "~")
            index += 1
        closes_scope = index < len(tokens) and tokens[index].text == "}" and not made.body
        made.tokens = tokens[first : index + 1 - closes_scope]
        made.head = self.expand(made.head)
        made.names -= TYPE_WORDS | _CLASS_KEYS | {"enum"}
        if made.kind == "function":
            made.names = {made.name.text} if made.name else set()
        elif made.head & {"typedef", "using", "concept", "namespace"}:
            made.kind = "type"
        elif made.kind == "other" and "static_assert" not in made.head:
            made.kind = "type" if made.head & _CLASS_KEYS and len(made.names) == 1 else "variable"
        return made

    @staticmethod
    def _is_class_name(made: Declaration, following: str) -> bool:
        return following == "<" and not made.names and bool(made.head & _CLASS_KEYS)

    def _bracket(self, made: Declaration, group: Sequence[Token], before: Token) -> None:
        """A bracket outside any initialiser, before a function's parameters have been seen."""
        opening, inner = group[0].text, group[1]
        if opening == "{" and "enum" in made.head:
            made.kind = "type"
            made.names |= {token.text for token, left in zip(group[1:], group, strict=False) if left.text in ("{", ",")}
        elif opening == "{" and made.head & _CLASS_KEYS and made.kind == "other":
            made.kind, made.members = "type", self.read(group[1:-1])
        elif opening == "(" and before.text not in self._attributes:
            if inner.text in ("*", "&") or "typedef" in made.head:
                made.names |= lexer.words(group) if inner.text in ("*", "&") else set()
            elif before.text not in (")", "static_assert") and (inner.is_name or inner.text in (")", "::", "[", ".")):
                made.kind, made.parameters = "function", group


def _macro(directive: Directive) -> Macro:
    name, *rest = directive.tokens
    has_parameters = bool(rest) and rest[0].text == "(" and rest[0].start == name.end
    skipped = next((at + 1 for at, token in enumerate(rest) if token.text == ")"), 0) if has_parameters else 0
    return Macro(name.text, has_parameters, rest[skipped:], directive)


def _scope_brace(tokens: Sequence[Token], index: int, texts: list[str]) -> int | None:
    """The index of the `{` if a namespace or an `extern "C"` block opens at `index`."""
    if texts[0] == "extern" and texts[1].startswith('"') and texts[2] == "{":
        return index + 2
    if texts[0] == "namespace" or texts[:2] == ["inline", "namespace"]:
        end = next((at for at in range(index, len(tokens)) if tokens[at].text in ("{", ";", "=")), None)
        return end if end is not None and tokens[end].text == "{" else None
    return None
