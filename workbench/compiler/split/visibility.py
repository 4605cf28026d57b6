"""How other code can come upon a declaration. A half may leave out only what none of its own code can find.

Each rule errs towards "findable". A form that is not listed as understood can be found by anything.
"""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence

from workbench.source.cxx import lexer
from workbench.source.cxx.brackets import OPENERS, Brackets
from workbench.source.cxx.declarations import TYPE_WORDS, Declaration
from workbench.source.cxx.lexer import Token
from workbench.source.cxx.macros import Macros

# The language and the standard library call these without the user's code naming them.
_CALLED_IMPLICITLY = {"begin", "end", "get", "swap"}
_AFTER_PARAMETERS = {"const", "volatile", "&", "override", "final", "try", "throw", "[", ";"}
_BEFORE_A_TYPE = {"const", "constexpr", "static", "inline", "extern", "__device__", "__constant__"}
_ENDS_A_SIGNATURE = {"->", "requires"}
_NUMBER_TYPE_WORD = re.compile("|".join([*TYPE_WORDS, "const", "static", "inline", "std", r"u?int\d+_t", "size_t"]))
_NOT_MADE_BY_THE_HOST = {"constexpr", "typedef", "using", "__device__", "__constant__", "__shared__"}


def _outermost(tokens: Sequence[Token]) -> Iterator[tuple[str, str]]:
    """Each token outside all brackets, with the one before it. A pair of brackets counts as its opener."""
    brackets = Brackets(tokens)
    index, before = 0, ""
    while index < len(tokens):
        text = tokens[index].text
        yield before, text
        if text in OPENERS:
            index = brackets.closer(index) or index
        elif text == "<" and before.isidentifier():
            index = brackets.angle_closer(index) or index
        index, before = index + 1, text


def _signature(declaration: Declaration) -> Sequence[Token]:
    return declaration.tokens[: len(declaration.tokens) - len(declaration.body)]


def _starts_as_a_function(function: Declaration, macros: Macros) -> bool:
    """Braces or parentheses before the name are another declaration's, and `Type (name);` is a variable."""
    name = function.name
    if name is None or name.text in TYPE_WORDS:
        return False
    start = list(_outermost([token for token in function.tokens if token.start < name.start]))
    if any(text == "{" or (text == "(" and before not in macros.attributes) for before, text in start):
        return False
    has_type = any(text not in _BEFORE_A_TYPE for _, text in start)
    return has_type or bool(function.body) or len(function.parameters) != 3


def _ends_as_a_function(function: Declaration, macros: Macros) -> bool:
    rest = [token for token in _signature(function) if token.start > function.parameters[-1].start]
    for before, text in _outermost(rest):
        if text in _ENDS_A_SIGNATURE:
            return True
        is_attribute = text in macros.attributes or (text == "(" and before in {"throw", *macros.attributes})
        is_defaulted = text == "=" or (before == "=" and text in ("default", "delete", "0"))
        if not (is_attribute or is_defaulted or text in _AFTER_PARAMETERS or text in macros.names):
            return False
    return True


def is_understood(declaration: Declaration, macros: Macros) -> bool:
    """Whether it is one declaration, of a form in which the reader finds every name that is declared."""
    if declaration.kind == "function":
        return _starts_as_a_function(declaration, macros) and _ends_as_a_function(declaration, macros)
    if declaration.kind == "macro call" or declaration.tokens[-1].text != ";":
        return False
    if declaration.kind == "type":
        return True
    # A body after parentheses belongs to a function that was not recognised, and the reader has run on past it.
    for before, text in _outermost(declaration.tokens):
        if text == "=":
            break
        if text == "{" and before in ("(", "const", "noexcept"):
            return False
    return True


def _may_run_code(variable: Declaration, macros: Macros) -> bool:
    """Whether making it could call a function or a constructor. A number made of numbers does not."""
    if not all(map(_NUMBER_TYPE_WORD.fullmatch, variable.head - variable.names)):
        return True
    texts = [token.text for token in variable.tokens]
    for left, right in itertools.pairwise(texts):
        is_callable = left in (")", "]", "}", ">") or (left.isidentifier() and left not in variable.names)
        if right in ("(", "{") and is_callable and left != "sizeof":
            return True
        if left + right in ("++", "--") or left == "new" or left in macros.calling:
            return True
    return False


def is_used_on_loading(declaration: Declaration, macros: Macros) -> bool:
    """Whether it defines something for the host that counts though no code names it: exported, or made by code."""
    if [token.text for token in declaration.tokens[:2]] in (["template", "struct"], ["template", "class"]):
        return True  # an explicit instantiation, whose members another file may call
    if declaration.kind == "function" or declaration.head & _NOT_MADE_BY_THE_HOST:
        return False
    if declaration.kind == "variable":
        return "extern" in declaration.head or _may_run_code(declaration, macros)
    if declaration.kind != "type" or "namespace" in declaration.head:
        return False
    # `struct S {} s;` and `struct S s;` define an object as well as naming a type.
    texts = [token.text for token in declaration.tokens]
    has_object = texts[-2:-1] != ["}"] and ("}" in texts or (len(texts) > 3 and "template" not in declaration.head))
    statics = (member for member in declaration.members if "inline" in member.head or member.members)
    return has_object or any(is_used_on_loading(member, macros) for member in statics)


def specialised(declaration: Declaration) -> set[str]:
    """The templates that it may specialise or instantiate; none for a primary template or an ordinary declaration."""
    if "template" not in declaration.head:
        return set()
    texts = [token.text for token in declaration.tokens]
    after = texts[texts.index("template") + 1 :][:2]
    with_arguments = set()
    for before, text in _outermost(_signature(declaration)):
        if text in ("=", ":"):
            break
        if text == "<":
            with_arguments.add(before)
    return set(declaration.names) if after[:1] != ["<"] or after == ["<", ">"] else declaration.names & with_arguments


class Visibility:
    """The words through which each declaration of a file can be found."""

    def __init__(self, declarations: Sequence[Declaration], macros: Macros) -> None:
        self.not_understood = {one for one in declarations if not is_understood(one, macros)}
        self.specialisations = {one for one in declarations if specialised(one)}
        primaries = [one for one in declarations if one not in self.specialisations]
        self._types = {name for one in primaries if one.kind == "type" for name in one.names}
        own = {name for one in primaries for name in one.names}
        # These take effect with no word that the code must contain, so that no half may leave them out unasked.
        self.unnamed = self.not_understood | {one for one in declarations if self._is_unnamed(one, own, macros)}

    def _is_unnamed(self, one: Declaration, own: Collection[str], macros: Macros) -> bool:
        if "static_assert" in one.head:
            return False
        if not one.names or "operator" in one.names | one.head or one.names & macros.names:
            return True
        if "using" in one.head and one.head & {"namespace", "enum"}:
            return True
        # A library's template is used by the library too.
        return one in self.specialisations and not (one.names | one.head - TYPE_WORDS).intersection(own)

    def names(self, one: Declaration) -> set[str]:
        """A function can also be found through the types of its arguments."""
        if one.kind == "function" and (one.head & {"constexpr", "consteval"} or one.names & _CALLED_IMPLICITLY):
            return one.names | (lexer.words(one.parameters) & self._types)
        if one in self.specialisations:
            return one.names | (one.head & self._types)
        return one.names
