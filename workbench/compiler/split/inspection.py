"""Finds the functions that code asks about without calling them, as in `decltype(f(x))`.

Neither half can call the other's functions, but each can ask whether one exists or what it returns. In a template, a
function that is missing gives another answer and no error.
"""

from collections.abc import Iterable, Iterator, Sequence

from workbench.source.cxx.brackets import Brackets
from workbench.source.cxx.declarations import Declaration
from workbench.source.cxx.lexer import Token
from workbench.source.cxx.macros import Macros

_ASKING = ("decltype", "sizeof", "noexcept", "alignof", "__alignof__", "typeof", "__typeof__", "requires")


def _operands(tokens: Sequence[Token], asking: set[str]) -> Iterator[Token]:
    if not any(token.text in asking for token in tokens):
        return
    brackets, index = Brackets(tokens), 0
    while index + 1 < len(tokens):
        word, following = tokens[index].text, tokens[index + 1]
        last = index
        if word == "requires" or (word == "sizeof" and following.is_name):
            last = len(tokens)  # no bracket shows where these end
        elif word in asking and following.text == "(":
            last = brackets.closer(index + 1) or len(tokens)
        yield from tokens[index + 2 if following.text == "(" else index + 1 : last]
        index = last + 1


def inspected(code: Iterable[Sequence[Token]], words: set[str], macros: Macros) -> set[str]:
    """The names and operators in the unevaluated operands of some declarations, whose words are `words`."""
    asking = macros.leading_to(_ASKING)
    bodies = (macro.body for macro in macros.definitions if macro.name in words)
    return macros.expand(token.text for tokens in (*code, *bodies) for token in _operands(tokens, asking))


def spelling(function: Declaration) -> str:
    """What a use of the function holds: its name, or the first character of its operator."""
    texts = [token.text for token in function.tokens]
    return texts[texts.index("operator") + 1] if function.names == {"operator"} else min(function.names, default="")


def deduces_its_type(function: Declaration) -> bool:
    """Whether its return type may be unknown without its body."""
    signature = {token.text for token in function.tokens[: len(function.tokens) - len(function.body)]}
    return "auto" in signature
