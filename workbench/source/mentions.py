"""What a file's text says about other files: its imports, includes and short strings. It need not be valid code."""

import functools
import re
from typing import NamedTuple

_SHORT_STRING = re.compile(r"""(["'])(?=([^"'\\\n]{1,250})\1)""")
_INCLUDE = re.compile(r"""#[ \t]*include[ \t]*\\?["<]([^">\\\n]+)""")
_COMMENT_LINE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_MAIN_BLOCK = re.compile(r"""^if __name__ *== *["']__main__["'] *:.*(?:\n(?:[ \t].*)?$)*""", re.MULTILINE)
_STATEMENT = r"(?:^|[;:])[ \t]*"
_NAMES = r"(?:[^\n;#\\]|\\\n){1,2000}"
_IMPORT = re.compile(rf"{_STATEMENT}import[ \t]+({_NAMES})", re.MULTILINE)
_FROM = re.compile(rf"{_STATEMENT}from\b ?([\w. ]{{1,250}}?) ?\bimport\b[ \t]*(\([^)]*|{_NAMES})", re.MULTILINE)
_DOTTED = re.compile(r"\.*[\w*]+(?:\.[\w*]+)*")
_RUNNERS = ("spec_from_file_location(", "SourceFileLoader(", "run_path(", "exec(")
_RUNS_FILES = re.compile(rf"\b(?:{'|'.join(map(re.escape, _RUNNERS))})")
_SEARCH_PATH = re.compile(r"sys\.path\b|addsitedir\(")
_PARENTS = re.compile(r"(?:\.parent\b){2,}|(?:(?:[\w.]{1,20}\.)?dirname\(\s*){2,}|\.parents\[(\d)\]")
_WRITTEN = re.compile(r"""^Path\(["']([^"'\n]+)["']\)\.write_text\(""", re.MULTILINE)


class Mentions(NamedTuple):
    """In a name or a string, "*" stands for a part that is known only when the code runs."""

    imports: tuple[str, ...]  # "a.b", or ".b" when relative. `from a import b` gives "a" and "a.b".
    strings: frozenset[str]
    absolute_paths: tuple[str, ...]
    levels_up: int  # how far above its folder the code goes with `.parent` or `dirname`
    changes_search_path: bool
    runs_files: bool  # it executes a Python file that it names by path
    lists_modules: bool  # it imports whatever its package holds
    written: frozenset[str]  # files that it writes as it loads, so that those on disk do not matter


def includes(text: str) -> list[str]:
    return _INCLUDE.findall(text)


@functools.lru_cache(maxsize=4096)
def in_python(text: str) -> Mentions:
    """Comment lines are left out, and so is the `__main__` block, which never runs.

    It runs after each edit and holds the interpreter's lock, so a pattern is tried only where its word occurs.
    """
    code = _COMMENT_LINE.sub("", text)
    if "__main__" in code:
        code = _MAIN_BLOCK.sub("", code)
    literals = [string for _, string in _SHORT_STRING.findall(code)]
    strings = frozenset(map(_as_pattern, literals))
    imports = [name for names in _IMPORT.findall(code) for name in _listed(names)]
    for module, names in _FROM.findall(code):
        base = module.replace(" ", "")
        imports += [base, *(base + ("" if base.endswith(".") else ".") + name for name in _listed(names))]
    if "import_module(" in code or "__import__(" in code:
        # f"{__package__}.x" and f"{__name__}.x" are relative; a name that is all field could be anything.
        named = sorted(re.sub(r"^\*\.", ".", string) for string in strings if _DOTTED.fullmatch(string))
        imports += [name for name in named if name != "*"]
    return Mentions(
        tuple(dict.fromkeys(filter(None, imports))),
        strings,
        tuple(string for string in literals if string.startswith("/") and string.strip("/")),
        max(map(_levels, _PARENTS.finditer(code)), default=0) if ".parent" in code or "dirname" in code else 0,
        bool(_SEARCH_PATH.search(code)),
        any(call in code for call in _RUNNERS) and bool(_RUNS_FILES.search(code)),
        "iter_modules(" in code or "walk_packages(" in code,
        frozenset(_WRITTEN.findall(code) if ".write_text(" in code else ()),
    )


def _as_pattern(string: str) -> str:
    """In f"{here}/k.cu" and "%s/k.cu" the field stands for a folder; in f"{name}.cu", for any name."""
    return re.sub(r"\{[^{}]*\}|%s", "*", re.sub(r"^(?:\{[^{}]*\}|%s|-I)?/?", "", string))


def _listed(names: str) -> list[str]:
    """The names in "a.b as c, d"."""
    parts = re.sub(r"#.*|[(\\]", "", names).split(",")
    return [found[1] for part in parts if (found := re.fullmatch(r"\s*([\w.]+)(?:\s+as\s+\w+)?\s*", part))]


def _levels(found: re.Match[str]) -> int:
    return int(found[1]) if found[1] else found[0].count(".parent") + found[0].count("dirname(") - 1
