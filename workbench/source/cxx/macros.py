"""The macros that a file defines, and what their use says about a declaration."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from workbench.source.cxx import lexer
from workbench.source.cxx.lexer import Directive, Token

# Words whose parentheses are not a function's parameters.
_ATTRIBUTES = {
    *("__attribute__", "__declspec", "alignas", "__align__", "decltype", "noexcept", "requires", "_Pragma", "explicit"),
    *("__launch_bounds__", "__cluster_dims__", "__maxnreg__", "__block_size__"),
    *("C10_LAUNCH_BOUNDS_1", "C10_LAUNCH_BOUNDS_2"),
}
# The words that decide what kind of thing a declaration is, and where it runs.
_SPECIFIERS = {
    *("__global__", "__device__", "__host__", "__constant__", "__shared__", "__managed__"),
    *("const", "constexpr", "consteval", "static", "virtual", "friend", "template", "static_assert"),
    *("typedef", "using", "concept", "namespace", "struct", "class", "union", "enum"),
}
_TORCH_MACROS = {"C10_HOST_DEVICE": {"__host__", "__device__"}, "C10_DEVICE": {"__device__"}, "C10_HOST": {"__host__"}}

Key = TypeVar("Key")


class Macro(NamedTuple):
    name: str
    has_parameters: bool
    body: list[Token]
    directive: Directive


class Macros:
    """Every #define of a file. Conditionals are not evaluated, so a name stands for all its definitions at once."""

    def __init__(self, directives: Sequence[Directive]) -> None:
        self.definitions = [_macro(one) for one in directives if one.keyword == "define" and one.tokens]
        self.names = {macro.name for macro in self.definitions}
        self.uses = {name: set(uses) for name, uses in _TORCH_MACROS.items()}  # the words in each macro's body
        for macro in self.definitions:
            self.uses.setdefault(macro.name, set()).update(token.text for token in macro.body if token.is_name)
            self.uses[macro.name] |= lexer.words(macro.body)
        self.users = inverted(self.uses)
        self._giving = {word: self.leading_to([word]) for word in _SPECIFIERS & self.users.keys()}
        self.attributes = _ATTRIBUTES | {
            macro.name for macro in self.definitions if macro.body and macro.body[0].text in _ATTRIBUTES
        }
        # The macros that can make a name which is written nowhere.
        self.pasting = {
            macro.name
            for macro in self.definitions
            if any(left.text != "," and right.text == "##" for left, right in itertools.pairwise(macro.body))
        }
        # The macros that may call a function.
        self.calling = self.leading_to(
            macro.name
            for macro in self.definitions
            if any(
                left.is_name and left.text != "sizeof" and right.text == "("
                for left, right in itertools.pairwise(macro.body)
            )
        )
        complete = [macro.name for macro in self.definitions if macro.body and macro.body[-1].text in (";", "}")]
        callers: dict[str, set[str]] = {}
        for macro in self.definitions:
            if macro.body and macro.body[-1].text == ")":
                callers.setdefault(macro.body[0].text, set()).add(macro.name)
        self.whole_declarations = reachable(complete, callers)  # the macros that need no semicolon after them

    def expand(self, words: Iterable[str]) -> set[str]:
        """`words`, and the words in the macros among them. Too slow to ask of each declaration."""
        return reachable(words, self.uses)

    def leading_to(self, words: Iterable[str]) -> set[str]:
        """`words`, and the macros that hold one of them at any depth."""
        return reachable(words, self.users)

    def with_specifiers(self, words: set[str]) -> set[str]:
        """`words`, and the likes of `__device__` and `const` in the macros among them."""
        return words | {word for word, macros in self._giving.items() if not macros.isdisjoint(words)}


def inverted(words_of: Mapping[Key, Iterable[str]]) -> dict[str, set[Key]]:
    """For each word, the keys that have it."""
    holders: dict[str, set[Key]] = {}
    for key, words in words_of.items():
        for word in words:
            holders.setdefault(word, set()).add(key)
    return holders


def reachable(start: Iterable[str], uses: Mapping[str, set[str]]) -> set[str]:
    """`start`, and all that it leads to through `uses`."""
    found = set(start)
    pending = list(found)
    while pending:
        fresh = uses.get(pending.pop(), set()) - found
        found |= fresh
        pending += fresh
    return found


def _macro(directive: Directive) -> Macro:
    name, *rest = directive.tokens
    has_parameters = bool(rest) and rest[0].text == "(" and rest[0].start == name.end
    body_start = next((at + 1 for at, token in enumerate(rest) if token.text == ")"), 0) if has_parameters else 0
    return Macro(name.text, has_parameters, rest[body_start:], directive)
