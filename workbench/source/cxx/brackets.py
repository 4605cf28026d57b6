"""Pairs the brackets in a sequence of tokens."""

from collections.abc import Sequence

from workbench.source.cxx.lexer import Token

OPENERS = ("(", "[", "{")
_OPENER_OF = {")": "(", "]": "[", "}": "{"}


class Brackets:
    """Finds partners by index, in linear time overall. Each kind is paired alone, so a lone `(` upsets no brace."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = tokens
        self._closers: dict[int, int] = {}
        self._angle_closers: dict[int, int | None] = {}
        still_open: dict[str, list[int]] = {opener: [] for opener in OPENERS}
        for index, (text, _) in enumerate(tokens):
            if text in still_open:
                still_open[text].append(index)
            elif text in _OPENER_OF and (opened := still_open[_OPENER_OF[text]]):
                self._closers[opened.pop()] = index

    def closer(self, index: int) -> int | None:
        """The partner of the `(`, `[` or `{` at `index`; None if it is never closed."""
        return self._closers.get(index)

    def angle_closer(self, index: int) -> int | None:
        """The `>` for the `<` at `index`; None if it turns out to be a comparison or a shift."""
        if self._operator_at(index) or (index > 0 and self._operator_at(index - 1)):
            return None
        if index not in self._angle_closers:
            self._pair_angles_from(index)
        return self._angle_closers[index]

    def _pair_angles_from(self, first: int) -> None:
        """Record the partner of `first` and of each `<` inside it, so that none is searched for twice."""
        tokens, opened, index = self._tokens, [first], first + 1
        while opened and index < len(tokens) and tokens[index].text not in (";", "}", ")"):
            text = tokens[index].text
            if text in OPENERS:
                index = self._closers.get(index, len(tokens))
            elif text == "<" and tokens[index - 1].is_name and not self._operator_at(index):
                opened.append(index)
            elif text == ">" and not self._operator_at(index):
                self._angle_closers[opened.pop()] = index
            index += 1
        self._angle_closers.update(dict.fromkeys(opened))

    def _operator_at(self, index: int) -> str | None:
        """The `<<`, `<=` or `>=` that starts at `index`."""
        pair = self._tokens[index : index + 2]
        text = "".join(token.text for token in pair)
        return text if text in ("<<", "<=", ">=") and pair[0].end == pair[1].start else None
