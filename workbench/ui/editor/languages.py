"""Separates a tab's Python from the CUDA in its strings, so that each can be read by its own rules."""

import functools
import re
from typing import NamedTuple

from workbench.source.cxx.lexer import blanked
from workbench.ui.editor import colouring

_FORMAT_MARKS = re.compile(r"\{\{|\}\}|\{[^{}]*\}")


class Languages(NamedTuple):
    """Two copies of a text, each with the other language blanked, so that offsets, lines and columns hold."""

    python: str
    cuda: str


@functools.lru_cache(maxsize=4)
def separate(text: str, cuda_file: bool) -> Languages:
    if cuda_file:
        return Languages(blanked(text), text)
    python, cuda = [], []
    for line, before, coloured in colouring.colour_lines(text.encode("utf-8", "replace"), colouring.start(False)):
        position = None  # where the line's last CUDA ended
        for start, end in coloured.cuda_spans:
            outside, inside = line[position:start].decode(), line[start:end].decode()
            if (before if start == 0 else coloured.after).formatted:
                inside = _FORMAT_MARKS.sub(_as_formatted, inside)
            python += [outside, blanked(inside)]
            cuda += [_in_place_of_python(outside, closes_string=position is not None), inside]
            position = end
        rest = line[position:].decode()
        python.append(rest)
        cuda.append(_in_place_of_python(rest, closes_string=position is not None))
    return Languages("".join(python), "".join(cuda))


def _in_place_of_python(python: str, closes_string: bool) -> str:
    """Blanks, with a semicolon for a closing quote, so that no declaration runs on into the next string."""
    return ";" + blanked(python[1:]) if closes_string and python else blanked(python)


def _as_formatted(mark: re.Match[str]) -> str:
    """What an f-string makes of a doubled brace. The value of a field is not known, so it is left blank."""
    return {"{{": "{ ", "}}": " }"}.get(mark[0]) or blanked(mark[0])
