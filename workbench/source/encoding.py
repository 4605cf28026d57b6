"""Turns a file's bytes into text, and back.

An encoding's name is Python's, with "-sig" after it for a byte order mark. Stored tabs hold these names.
"""

import codecs
import contextlib
import tokenize
from typing import NamedTuple

# UTF-32's mark starts like UTF-16's, so it comes first.
_MARKED = ("utf-32-le-sig", "utf-32-be-sig", "utf-16-le-sig", "utf-16-be-sig", "utf-8-sig")
# Source code has few letters to guess by, and among all code pages an obscure one often wins.
_COMMON_CODE_PAGES = ["cp1252", "gb18030", "cp932"]
_GUESS_BYTES = 200_000


class EncodingError(ValueError):
    """The message is a sentence for the user."""


class DecodedFile(NamedTuple):
    text: str
    encoding: str
    warning: str | None = None  # for the user, when the text may not be what its author wrote


def decode(name: str, data: bytes) -> DecodedFile:
    """Read a file in the encoding that it declares, or else as UTF-8. What is neither is guessed, with a warning."""
    declared = None
    try:
        declared = _mark(data) or _coding_line(data[:1000].decode("ascii", "replace"))
        encoding = declared or "utf-8"
        text = data.decode(encoding.removesuffix("-sig")).lstrip("\ufeff")
    except (SyntaxError, LookupError) as error:
        raise EncodingError(f"The coding line of {name} is wrong ({error}). Mend it, or remove it.") from error
    except UnicodeError as error:
        if declared:
            raise EncodingError(
                f"{name} is marked as {title(declared)}, but cannot be read as that. Save it again as UTF-8."
            ) from error
        return _guess(name, data)
    # UTF-16 without a mark passes for UTF-8 that is full of zeros.
    return _guess(name, data) if "\0" in text and not declared else DecodedFile(text, encoding)


def encode(name: str, text: str, encoding: str, newline: str) -> bytes:
    """The bytes to save. A character that the encoding lacks is an error, and is never replaced."""
    codec = encoding.removesuffix("-sig")
    mark = "\ufeff" if encoding in _MARKED else ""
    # The next read obeys a coding line, so one that was typed or pasted since the last read decides.
    if not mark and not codec.startswith("utf-16"):
        with contextlib.suppress(SyntaxError, LookupError):
            declared = _coding_line(text[:1000])
            if declared and "#".encode(declared) == b"#":
                codec = declared
    try:
        return (mark + text.replace("\n", newline)).encode(codec)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        line = text.count("\n", 0, text.find(character)) + 1
        raise EncodingError(
            f"Cannot save {name}: its encoding, {codec}, has no {character!r} (line {line}). "
            "Remove the character, or start the file with the line # coding: utf-8."
        ) from error


def title(encoding: str) -> str:
    return encoding.upper().replace("-SIG", " with BOM")


def _mark(data: bytes) -> str | None:
    return next((each for each in _MARKED if data.startswith("\ufeff".encode(each.removesuffix("-sig")))), None)


def _coding_line(head: str) -> str | None:
    """The encoding that one of the first two lines names, by Python's own rule."""
    lines = iter(head.encode("ascii", "replace").splitlines(keepends=True))
    encoding, lines_read = tokenize.detect_encoding(lines.__next__)
    if not any(tokenize.cookie_re.match(line.decode()) for line in lines_read):
        return None
    return codecs.lookup(encoding).name.removesuffix("-sig")


def _guess(name: str, data: bytes) -> DecodedFile:
    import charset_normalizer  # here, since few files need it and the window's launch would wait for it

    # The library rules UTF-8 out at the first bad byte, and would then garble all the good characters.
    text = data.decode("utf-8", "replace")
    bad = text.count("\ufffd")
    good = len(text) - len(text.encode("ascii", "ignore")) - bad
    if good >= bad > 0 and "\0" not in text:
        line = text.count("\n", 0, text.index("\ufffd")) + 1
        warning = f"{name} has bytes that are not UTF-8, first on line {line}. They are read, and saved, as \ufffd."
        return DecodedFile(text, "utf-8", warning)

    choices = ["utf_16_le", "utf_16_be"] if "\0" in text else _COMMON_CODE_PAGES
    # In one piece, since samples miss the one comment that is not ASCII.
    best = charset_normalizer.from_bytes(
        data, steps=1, chunk_size=_GUESS_BYTES, cp_isolation=choices, preemptive_behaviour=False
    ).best()
    encoding = codecs.lookup(best.encoding).name if best else "latin-1"  # in which every byte survives a save
    warning = (
        f"{name} is not UTF-8, and was read as {title(encoding)}, which is a guess. "
        "If its text looks wrong, convert the file to UTF-8."
    )
    return DecodedFile(data.decode(encoding), encoding, warning)
