"""Carries a column from one spelling of a line to another, such as before and after its macros are expanded."""

import difflib

from workbench.source.cxx.lexer import fragment_tokens


def same_column(line: str, column: int, other: str) -> int:
    """The place in `other` that corresponds to `line[column]`, where one is a rewriting of the other."""
    ours, theirs = fragment_tokens(line), fragment_tokens(other)
    if not ours or not theirs:
        return 0
    index = next((index for index, token in enumerate(ours) if column < token.end), len(ours) - 1)
    long = len(ours) * len(theirs) > 250_000
    matcher = difflib.SequenceMatcher(None, [t.text for t in ours], [t.text for t in theirs], autojunk=long)
    tag, low, _, their_low, their_high = next(op for op in matcher.get_opcodes() if op[1] <= index < op[2])
    if tag == "equal":
        return theirs[their_low + index - low].start + max(column - ours[index].start, 0)
    # What is only on our side came out of a macro or a field: point at the nearest name.
    changed = theirs[their_low:their_high] or reversed(theirs[: their_low + 1])
    return next((t.start for t in changed if t.text.isidentifier()), theirs[min(their_low, len(theirs) - 1)].start)
