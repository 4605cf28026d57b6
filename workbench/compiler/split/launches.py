"""Turns kernels and their launches into plain C++, the way nvcc does for the host compiler."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.compiler.base.errors import UnpairedBracket, Unsplittable
from workbench.compiler.split.flatten import Edit, FlatSource
from workbench.source.cxx.brackets import Brackets
from workbench.source.cxx.declarations import TYPE_WORDS, Declaration
from workbench.source.cxx.lexer import Token

_NOT_A_TYPE = {"const", "volatile", "struct", "enum", "typename", "__restrict__", "__restrict", "__grid_constant__"}
_STARTS_A_STATEMENT = {"else", "return", "do"}


class Launch(NamedTuple):
    """One `kernel<<<...>>>`."""

    callee: Token  # the first token of the expression before `<<<`
    name: str  # the last name in that expression, outside template arguments
    opening: Sequence[Token]
    closing: Sequence[Token]


def _closer(tokens: Sequence[Token], brackets: Brackets, index: int) -> int:
    closer = brackets.closer(index)
    if closer is None:
        raise UnpairedBracket(tokens[index])
    return closer


def _opener(tokens: Sequence[Token], index: int) -> int:
    """The index of the bracket that the one at `index` closes."""
    closing = tokens[index].text
    opening, depth = {")": "(", "]": "[", ">": "<"}[closing], 0
    while index >= 0:
        text = tokens[index].text
        if closing == ">" and text == ")":
            index = _opener(tokens, index)
        is_bracket = text == opening and (opening != "<" or tokens[index - 1].is_name)
        depth += (text == closing) - is_bracket
        if depth == 0:
            return index
        index -= 1
    raise Unsplittable("the kernel of a launch could not be told")


def _callee(tokens: Sequence[Token], index: int) -> tuple[int, str]:
    """Walk back from `index` over `a::b<c>`, `table[i]`, `(*pointer)` or `name##suffix`."""
    name = ""
    while index >= 0:
        text = tokens[index].text
        if text in (">", "]"):
            index = _opener(tokens, index) - 1
            continue
        if text == ")":
            start = _opener(tokens, index)
            is_call = start > 0 and tokens[start - 1].is_name and tokens[start - 1].text not in _STARTS_A_STATEMENT
            if not is_call:
                return start, name
            index, name = start - 1, name or "()"
            continue
        if not text[0].isalnum() and text[0] != "_":
            break
        name = name or text
        if index > 0 and tokens[index - 1].text == "template":
            index -= 1
        if index == 0 or tokens[index - 1].text not in ("::", "##", ".", "->"):
            return index, name
        outer = tokens[index - 2] if index > 1 else Token(";", 0)
        if outer.text in _STARTS_A_STATEMENT or (
            tokens[index - 1].text == "::" and not outer.is_name and outer.text != ">"
        ):
            return index - 1, name
        index -= 2
    raise Unsplittable("a launch is put together by macros")


def find_launches(tokens: Sequence[Token]) -> Iterator[Launch]:
    texts = [token.text for token in tokens]
    brackets = Brackets(tokens)
    for start in range(len(texts) - 2):
        if texts[start] != "<" or texts[start + 1 : start + 3] != ["<", "<"] or texts[start - 1] == "operator":
            continue
        index = start + 3
        while texts[index : index + 3] != [">"] * 3 or texts[index + 3 : index + 4] == [">"]:
            if index >= len(texts) or texts[index] == ";":
                raise Unsplittable("a launch has no closing >>>")
            index = _closer(tokens, brackets, index) + 1 if texts[index] in ("(", "[", "{") else index + 1
        callee, name = _callee(tokens, start - 1)
        yield Launch(tokens[callee], name, tokens[start : start + 3], tokens[index : index + 3])


def _has_directives(flat: FlatSource, start: int, end: int) -> bool:
    return any(not directive.keyword.isdecimal() for directive in flat.directives_in(start, end))


def launch_edits(flat: FlatSource, launch: Launch) -> list[Edit]:
    """`k<<<grid, block>>>(x)` becomes `push(grid, block) ? (void)0 : k(x)`."""
    start, end = launch.opening[-1].end, launch.closing[0].start
    if _has_directives(flat, start, end):
        raise Unsplittable("a launch has a preprocessor line between <<< and >>>")
    push = f" __cudaPushCallConfiguration({flat.resume_at(start)}{flat.text[start:end]}) ? (void)0 :"
    return [Edit(launch.callee.start, launch.callee.start, push), Edit(launch.opening[0].start, launch.closing[-1].end)]


def unconfigured_calls(tokens: Sequence[Token], kernels: set[str]) -> Iterator[str]:
    """Kernels called like functions. nvcc refuses that, and g++ would not."""
    brackets = Brackets(tokens)
    for index, token in enumerate(tokens[:-1]):
        if token.text in kernels and tokens[index - 1].text not in (".", "->", "void"):
            last = brackets.angle_closer(index + 1) if tokens[index + 1].text == "<" else index
            is_launch = [one.text for one in tokens[index + 1 : index + 3]] == ["<", "<"]
            if not is_launch and last is not None and [one.text for one in tokens[last + 1 : last + 2]] == ["("]:
                yield token.text


def _split_parameters(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """Each parameter's tokens, less template arguments, array bounds and its default value."""
    own: list[Token] = []
    brackets = Brackets(tokens)
    index, in_default = 0, False
    while index < len(tokens):
        token = tokens[index]
        if token.text == ",":
            yield own
            own, in_default = [], False
        elif token.text == "(" and tokens[index + 1].text in ("*", "&") and not in_default:
            own += tokens[index + 1 : _closer(tokens, brackets, index)]
            index = _closer(tokens, brackets, index)
        elif token.text in ("(", "[", "{"):
            index = _closer(tokens, brackets, index)
        elif token.text == "<":
            index = brackets.angle_closer(index) or index
        elif token.text == "=":
            in_default = True
        elif not in_default and token.text != "__attribute__":
            own.append(token)
        index += 1
    if own and [token.text for token in own] != ["void"]:
        yield own


def stub_edits(flat: FlatSource, kernel: Declaration) -> list[Edit]:
    """Replace a kernel's body with code that launches it."""
    if _has_directives(flat, kernel.parameters[0].start, kernel.body[0].start):
        raise Unsplittable("a kernel has a preprocessor line among its parameters")
    edits, addresses = [], []
    for number, own in enumerate(_split_parameters(kernel.parameters[1:-1])):
        named = [token for token in own if token.text not in _NOT_A_TYPE]
        if not named:
            raise Unsplittable("a kernel has an empty parameter")
        name = named[-1].text
        if len(named) < 2 or not named[-1].is_name or name in TYPE_WORDS or named[-2].text == "::":
            name = f"workbench_unnamed_{number}"
            ends = (token for token in kernel.parameters if token.start >= own[-1].end and token.text in ",)=")
            following = next(ends)
            edits.append(Edit(following.start, following.start, f" {name}"))
        is_pack = any(token.text == "." for token in own)
        addresses.append(f"(void*)__builtin_addressof({name})" + ("..." if is_pack else ""))
    body = f"{{ WORKBENCH_STUB({', '.join([*addresses, 'nullptr'])}) }}"
    return [*edits, Edit(kernel.body[0].start, kernel.body[-1].end, body)]
