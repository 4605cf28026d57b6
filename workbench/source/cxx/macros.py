"""The macros that a file defines, and what their use says about a declaration."""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.source.cxx import lexer
from workbench.source.cxx.lexer import Directive, Token

# Words whose parentheses are not a function's parameters.
_ATTRIBUTES = {
    *("__attribute__", "__declspec", "alignas", "__align__", "decltype", "noexcept", "requires", "_Pragma", "explicit"),
    *("__launch_bounds__", "__cluster_dims__", "__maxnreg__", "__block_size__"),
    *("C10_LAUNCH_BOUNDS_1", "C10_LAUNCH_BOUNDS_2"),
}
_TORCH_MACROS = {"C10_HOST_DEVICE": {"__host__", "__device__"}, "C10_DEVICE": {"__device__"}, "C10_HOST": {"__host__"}}


class Macro(NamedTuple):
    name: str
    has_parameters: bool
    body: list[Token]
    directive: Directive


class Macros:
    """Every #define of a file. Conditionals are not evaluated, so a name stands for all its definitions at once."""

    def __init__(self, directives: Sequence[Directive]) -> None:
        self.definitions = [_macro(one) for one in directives if one.keyword == "define" and one.tokens]
        self._uses = {name: set(uses) for name, uses in _TORCH_MACROS.items()}
        for macro in self.definitions:
            self._uses.setdefault(macro.name, set()).update(lexer.words(macro.body))
        self.attributes = _ATTRIBUTES | {
            macro.name for macro in self.definitions if macro.body and macro.body[0].text in _ATTRIBUTES
        }
        self.whole_declarations: set[str] = set()  # the macros that need no semicolon after them
        for macro in self.definitions * 2:  # twice, because one may call another that is defined after it
            texts = [token.text for token in macro.body] or [""]
            if texts[-1] in (";", "}") or (texts[0] in self.whole_declarations and texts[-1] == ")"):
                self.whole_declarations.add(macro.name)

    def expand(self, words: Iterable[str]) -> set[str]:
        """`words`, and the words in the macros among them."""
        return reachable(words, self._uses)


def reachable(start: Iterable[str], uses: dict[str, set[str]]) -> set[str]:
    """`start`, and all that it leads to through `uses`."""
    found = set(start)
    fresh = found & uses.keys()
    while fresh:
        added = set(itertools.chain.from_iterable(uses[name] for name in fresh)) - found
        found |= added
        fresh = added & uses.keys()
    return found


def _macro(directive: Directive) -> Macro:
    name, *rest = directive.tokens
    has_parameters = bool(rest) and rest[0].text == "(" and rest[0].start == name.end
    body_start = next((at + 1 for at, token in enumerate(rest) if token.text == ")"), 0) if has_parameters else 0
    return Macro(name.text, has_parameters, rest[body_start:], directive)
