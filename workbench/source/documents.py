"""Reads files as people bring them, and writes them back in the form that they had."""

import base64
import contextlib
import os
import re
import stat
from collections.abc import Callable
from pathlib import Path

from workbench.core.record import Record
from workbench.core.request import BINARY_SUFFIXES, Source
from workbench.source import notebooks, sol_solution
from workbench.source.encoding import MIXED, DecodedFile, EncodingError, decode, encode
from workbench.source.functions import split_entry
from workbench.source.local_files import DATA_SUFFIXES, SUFFIXES, TooLarge, used_by
from workbench.source.replacing import replace_file
from workbench.source.wrappers import CODE_KEY, NOTEBOOK, broken_tool_call, unwrap

_NEAREST_MODULES = 12
MAX_BYTES = 5_000_000

_CONTROL = re.compile(r"[\x01-\x08\x0e-\x19\x1c-\x1f]")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class DocumentError(Exception):
    """A file cannot be read or saved. The message is for the user."""


class Document(Record, frozen=True):
    """A file's code, and what saving needs to give the file the same form again."""

    source: Source
    encoding: str = "utf-8"  # pass it back to `write`
    newline: str = "\n"
    wrapper: str | None = None  # such as "chat reply": the file holds more than the code, so do not save over it
    encoding_warning: str | None = None  # for the user: the file has bytes that are not UTF-8
    files: tuple[Source, ...] = ()  # what a format adds to the files that its code names, or puts in their place


def read(path: Path) -> Document:
    """Return a file's code with "\\n" line ends. The file is never executed."""
    path = Path(path)
    decoded = _read_text(path)
    text = _with_plain_line_ends(decoded.text)
    if sol_solution.is_solution(text):
        code, is_whole = _solution_code(path.name, text, lambda name: local_text(path.parent / name))
        wrapper = None if is_whole and path.suffix == ".json" else "SOL-ExecBench solution"
        return Document(Source(path.name, code), wrapper=wrapper)
    text, wrapper = (text, None) if path.suffix.lower() in SUFFIXES else _unwrapped(path.name, text)
    if not text.strip():
        what = f"The {wrapper} in {path.name}" if wrapper else path.name
        raise DocumentError(f"{what} is empty. Choose a file that has code in it.")
    return Document(Source(path.name, text), decoded.encoding, _usual_line_end(decoded.text), wrapper, decoded.warning)


def file_and_entry(argument: str, base: Path = Path()) -> tuple[str, str | None]:
    """The two parts of FILE.py:NAME. A file whose own name has a colon is taken whole."""
    return (argument, None) if os.path.exists(base / argument) else split_entry(argument)


def read_for_editing(path: Path) -> Document:
    """As `read`, but a data file with no code in it, such as settings in JSON, opens as it is."""
    if path.name.endswith(DATA_SUFFIXES):
        decoded = _read_text(path)
        text, newline = _with_plain_line_ends(decoded.text), _usual_line_end(decoded.text)
        has_code = CODE_KEY in text or sol_solution.is_solution(text) or unwrap(text)[1]
        if text.strip() and not has_code:
            return Document(Source(path.name, text), decoded.encoding, newline, None, decoded.warning)
    return read(path)


def from_text(name: str, text: str) -> Document:
    """Return the code in a text that came from no file, as `read` would. `name` is what messages call it."""
    if len(text.encode("utf-8", "surrogatepass")) > MAX_BYTES:
        raise DocumentError(f"{name} is over the limit of {MAX_BYTES // 10**6} MB. Give one Python file's text.")
    if _is_binary(text):
        raise DocumentError(f"{name} has control characters, so it is not text. Give one Python file's text.")
    if sol_solution.is_solution(text):
        return Document(Source(name, _solution_code(name, text, lambda name: None)[0]))
    text, wrapper = _unwrapped(name, _with_plain_line_ends(text.lstrip("\ufeff")))
    if not text.strip():
        what = f"The {wrapper} in {name}" if wrapper else name
        raise DocumentError(f"{what} is empty. Give one Python file's text.")
    return Document(Source(name, text), wrapper=wrapper)


def text_of_bytes(name: str, data: bytes) -> str:
    """Return a file's bytes as text with "\\n" line ends, whatever its size. `name` is what messages call it."""
    return _with_plain_line_ends(_decode(name, data).text)


def write(path: Path, text: str, encoding: str = "utf-8", newline: str = "\n", read_from: Path | None = None) -> None:
    """Replace the file in one step, through a symbolic link and with its mode. A failure leaves it as it was.

    Bytes that are not UTF-8 are copied from `read_from`, or else from the file that is replaced.
    """
    path = Path(path)
    if path.suffix == ".json" and (sol_solution.is_code_of_solution(text) or path.name.startswith("solution")):
        try:
            text = sol_solution.to_json(text)
        except sol_solution.SolutionError as error:
            raise DocumentError(f"Cannot save {path.name} as a solution: {error}. Mend that, or save as .py.") from None
    if _is_notebook(path.name):
        raise DocumentError(f"{path.name} is a notebook's name, and this is only code. Save it as a .py file.")
    original = b""
    if encoding == MIXED and os.path.isfile(read_from or path):
        with contextlib.suppress(OSError):  # without the original, the text is saved as plain UTF-8
            original = (read_from or path).read_bytes()
    try:
        data = encode(path.name, text.replace("\r\n", "\n"), encoding, newline, original)
    except EncodingError as error:
        raise DocumentError(str(error)) from error
    target = Path(os.path.realpath(path))
    try:
        before = target.stat() if target.exists() else None
        if before and not stat.S_ISREG(before.st_mode):
            raise DocumentError(f"Cannot save {path}: it is not a regular file. Save under another name.")
        # Renaming needs no right to the file itself, so it would get past a read-only mode.
        if before and not (before.st_mode & 0o222 and os.access(target, os.W_OK)):
            raise DocumentError(f"Cannot save {path}: it is read-only. Save under another name.")
        replace_file(target, data, before).close()
    except OSError as error:
        raise DocumentError(f"Cannot save {path}: {error.strerror}. Try again, or save somewhere else.") from error


def local_files(path: Path, text: str, text_of: Callable[[Path], str | None] | None = None) -> tuple[Source, ...]:
    """The files that a candidate uses, or none if they are too large. A run takes them from `projects.read`."""
    if sol_solution.is_code_of_solution(text):
        return ()
    try:
        return used_by(Path(path), text, text_of or local_text).files
    except TooLarge:
        return ()


def nearest_local_files(path: Path, text: str) -> tuple[Source, ...]:
    """Those that the candidate and its first few modules name. Reading a whole package takes too long to wait for."""
    modules_left = _NEAREST_MODULES

    def text_of(file: Path) -> str | None:
        nonlocal modules_left
        modules_left -= file.suffix == ".py"
        is_wanted = modules_left >= 0 if file.suffix == ".py" else file.name.endswith(SUFFIXES)
        return local_text(file) if is_wanted else None

    return local_files(path, text, text_of)


def plain_text(path: Path) -> str:
    """A file's text as it is, with "\\n" line ends."""
    return _with_plain_line_ends(_read_text(path).text)


def local_text(path: Path) -> str | None:
    """A local file's text, or None if it cannot be read. The compiler then reports it, on the line that wants it."""
    try:
        if path.name.endswith(BINARY_SUFFIXES):
            return base64.b64encode(_read_bytes(path)).decode()
        return plain_text(path)
    except DocumentError:
        return None


def _is_notebook(name: str) -> bool:
    return name.lower().endswith(notebooks.SUFFIX)


def _read_bytes(path: Path) -> bytes:
    limit = notebooks.MAX_BYTES if _is_notebook(path.name) else MAX_BYTES
    try:
        mode = path.stat().st_mode
        if not stat.S_ISREG(mode):
            kind = "a folder" if stat.S_ISDIR(mode) else "a pipe or a device"
            raise DocumentError(f"{path} is {kind}. Choose a file.")
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except FileNotFoundError as error:
        raise DocumentError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        raise DocumentError(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > limit:
        advice = "Clear its outputs." if _is_notebook(path.name) else "Choose a source file."
        raise DocumentError(f"{path.name} is over the limit of {limit // 10**6} MB. {advice}")
    return data


def _read_text(path: Path) -> DecodedFile:
    decoded = _decode(path.name, _read_bytes(path))
    if _is_binary(decoded.text):
        raise DocumentError(f"{path.name} is a binary file, not text. Choose a source file.")
    return decoded


def _usual_line_end(text: str) -> str:
    crlf = text.count("\r\n")
    counts = {"\n": text.count("\n") - crlf, "\r\n": crlf, "\r": text.count("\r") - crlf}
    return max(counts, key=counts.__getitem__)


def _is_binary(text: str) -> bool:
    return "\0" in text or len(_CONTROL.findall(text)) > len(text) // 20


def _with_plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _solution_code(name: str, text: str, beside: Callable[[str], str | None]) -> tuple[str, bool]:
    try:
        return sol_solution.to_code(text, beside)
    except sol_solution.SolutionError as error:
        raise DocumentError(f"{name} looks like a SOL-ExecBench solution, but {error}.") from None


def _unwrapped(name: str, text: str) -> tuple[str, str | None]:
    is_notebook = _is_notebook(name) or notebooks.looks_like_notebook(text)
    code, wrapper = (_notebook_code(name, text), NOTEBOOK) if is_notebook else unwrap(text)
    if wrapper is None and (fault := broken_tool_call(code)):
        raise DocumentError(f"{name} looks like a tool call, but {fault}. Copy the whole call again.")
    # JSON can spell half of a character, which neither Python nor the history can take.
    if half := _SURROGATE.search(code):
        line = code.count("\n", 0, half.start()) + 1
        raise DocumentError(f"Line {line} of the code in {name} has half a character, {half[0]!a}. Remove it.")
    return code, wrapper


def _notebook_code(name: str, text: str) -> str:
    try:
        code = notebooks.code_of(text)
    except notebooks.NotebookError as error:
        raise DocumentError(f"{name} cannot be read as a notebook: {error}.") from None
    if len(code) > MAX_BYTES:
        raise DocumentError(f"The code in {name} is over the limit of {MAX_BYTES // 10**6} MB.")
    return code


def _decode(name: str, data: bytes) -> DecodedFile:
    try:
        return decode(name, data)
    except EncodingError as error:
        raise DocumentError(str(error)) from error
