"""Turns a file's bytes into text, and back.

A file is read by one call of `bytes.decode`, in the encoding that it declares or else as UTF-8. Nothing is guessed from
its letters: source code has too few, and libraries that guess misread a short comment such as "Größe".

An encoding's name is Python's, with "-sig" after it for a byte order mark, or `MIXED`. Stored tabs hold these names.
"""

import codecs
import contextlib
import json
import re
import tokenize
from typing import NamedTuple

MIXED = "utf-8-mixed"  # UTF-8 with stray bytes in it, which saving keeps

# UTF-32's mark starts like UTF-16's, so it comes first.
_MARKED = ("utf-32-le-sig", "utf-32-be-sig", "utf-16-le-sig", "utf-16-be-sig", "utf-8-sig")
# "surrogateescape" reads a byte that is not UTF-8 as U+DC00 plus the byte, and the table gives its letter in
# Windows-1252. The five bytes that have none become control characters, as in a browser.
_STRAY_BYTE = re.compile(r"[\udc80-\udcff]")
_STRAY_AS_CP1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}


class EncodingError(ValueError):
    """The message is a sentence for the user."""


class DecodedFile(NamedTuple):
    text: str
    encoding: str
    warning: str | None = None  # for the user, when the text may not be what its author wrote


def decode(name: str, data: bytes) -> DecodedFile:
    """A file that declares no encoding always opens, with a warning if it has bytes that are not UTF-8."""
    try:
        declared = _declared(data)
        codec = (declared or "utf-8").removesuffix("-sig")
        text = data.decode(codec, "strict" if declared else "surrogateescape").lstrip("\ufeff")
    except (SyntaxError, LookupError) as error:
        raise EncodingError(f"The coding line of {name} is wrong ({error}). Mend it, or remove it.") from error
    except UnicodeError as error:
        raise EncodingError(
            f"{name} starts as {title(codec)}, but is damaged or binary. If it is text, save it again as UTF-8."
        ) from error
    if stray := _STRAY_BYTE.search(text):
        return _with_stray_bytes(name, text, data, line=text.count("\n", 0, stray.start()) + 1)
    return DecodedFile(text, declared or "utf-8")


def encode(name: str, text: str, encoding: str, newline: str, original: bytes = b"") -> bytes:
    """The bytes to save, for a text read from `original`. A character that the encoding lacks is an error."""
    codec = encoding.removesuffix("-sig")
    mark = "\ufeff" if encoding in _MARKED else ""
    # The next read obeys a coding line, so one that was typed or pasted since the last read decides.
    if not mark and not codec.startswith(("utf-16", "utf-32")):
        with contextlib.suppress(SyntaxError, LookupError):
            declared = _coding_line(text[:1000])
            if declared and "#".encode(declared) == b"#":
                codec = declared
    try:
        data = (mark + text.replace("\n", newline)).encode("utf-8" if codec == MIXED else codec)
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        line = text.count("\n", 0, text.find(character)) + 1
        raise EncodingError(
            f"Cannot save {name}: its encoding, {codec}, has no {character!r} (line {line}). "
            "Remove the character, or start the file with the line # coding: utf-8."
        ) from error
    return _with_bytes_restored(data, original) if codec == MIXED else data


def title(encoding: str) -> str:
    return "UTF-8 with stray bytes" if encoding == MIXED else encoding.upper().replace("-SIG", " with BOM")


def _with_stray_bytes(name: str, escaped: str, data: bytes, line: int) -> DecodedFile:
    """Make the stray bytes readable, name the encoding that saves them unchanged, and tell the user."""
    text = escaped.translate(_STRAY_AS_CP1252)
    warning = (
        f"{name} has bytes that are not UTF-8, first on line {line}. They are read as Windows-1252, and saving keeps "
        "them. If its text looks wrong, convert the file to UTF-8."
    )
    return DecodedFile(text, "cp1252" if text.encode("cp1252", "replace") == data else MIXED, warning)


def _with_bytes_restored(utf8: bytes, original: bytes) -> bytes:
    """Give each run of characters outside ASCII the bytes that it was read from, unless it has been edited."""
    runs = re.compile(rb"[\x80-\xff]+")
    originals = {
        run.decode("utf-8", "surrogateescape").translate(_STRAY_AS_CP1252).encode(): run
        for run in runs.findall(original)
    }
    return runs.sub(lambda run: originals.get(run[0], run[0]), utf8)


def _declared(data: bytes) -> str | None:
    """What the file's start shows: a byte order mark, the zeros of UTF-16 or UTF-32, or a coding line."""
    by_zeros = json.detect_encoding(data)
    return _mark(data) or (by_zeros if by_zeros != "utf-8" else _coding_line(data[:1000].decode("ascii", "replace")))


def _mark(data: bytes) -> str | None:
    return next((each for each in _MARKED if data.startswith("\ufeff".encode(each.removesuffix("-sig")))), None)


def _coding_line(head: str) -> str | None:
    """The encoding that one of the first two lines names, by Python's own rule."""
    lines = iter(head.encode("ascii", "replace").splitlines(keepends=True))
    encoding, lines_read = tokenize.detect_encoding(lines.__next__)
    if not any(tokenize.cookie_re.match(line.decode()) for line in lines_read):
        return None
    return codecs.lookup(encoding).name.removesuffix("-sig")
