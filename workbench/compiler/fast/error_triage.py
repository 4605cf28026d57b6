"""Decides whether a compiler's complaint is about the user's code, or may come from what the fast build left out.

Only the first error counts, since the others may follow from it. In doubt the stock build runs, which is only slow.
"""

import re
from collections.abc import Callable, Collection, Sequence

_GCC_ERROR = re.compile(
    r"^(?P<file>\S.*?):\d+(?::\d+)?: (?:fatal )?error: (?P<message>.*)(?P<rest>(?:\n .*)*)", re.MULTILINE
)
_NVCC_ERROR = re.compile(
    r"^(?P<file>\S.*?)\(\d+\): (?:catastrophic )?error(?: #[\w-]+)?: (?P<message>.*)(?P<rest>(?:\n .*)*)", re.MULTILINE
)
_GCC_UNKNOWN_NAME = re.compile(
    r"'(?P<name>[\w:]+)' (?:was not declared in this scope|has not been declared|does not name a type"
    r"|(?:is not a member of|in namespace) '(?P<scope>[\w:]+)')"
)
_NVCC_UNKNOWN_NAME = re.compile(
    r'(?:identifier|namespace "(?P<scope>[\w:]+)" has no member|the global scope has no) "(?P<name>\w+)"'
)
# What nvcc's front end refuses just as g++ does.
_GCC_PLAIN = re.compile(
    r"expected (?:'[;,)}\]]'|initializer|declaration)|no matching function|no match for|cannot convert"
    r"|could not convert|call of overloaded"
    r"|invalid (?:conversion|initialization|operands|types)|too (?:few|many) arguments|.* has no member named"
    r"|redeclaration|redefinition|conflicting declaration|stray|missing terminating|assignment of read-only"
    r"|request for member|conversion from .* requested|.*: No such file or directory|#error|unterminated|#\w+ without"
)
_DIFFERS_UNDER_NVCC = re.compile(r"half|bfloat|thrust|complex|Float8|__CUDA", re.IGNORECASE)
_NEEDS_TORCH = re.compile(
    r"\b(?:torch|at|c10|thrust|cuda::std)::|incomplete type|class or namespace name|namespace name"
    r"|deduce the return type|deduced return type"  # of a host function, whose body is left out
)
_WARNING = re.compile(r"^\S.*: warning\b.*\n(?: .*\n)*\n?", re.MULTILINE)
_UNUSED = re.compile(r'^\S.*: warning #(?:177|550)-D: \w+ "(?:[^"]*::)?(\w+)[^"]*" was .*\n(?: .*\n)*\n?', re.MULTILINE)
_REMARK = re.compile(r"^Remark: The warnings can be .*\n\n?", re.MULTILINE)

IsMissing = Callable[[str], bool]  # for "name" or "scope::name": might the stock build have it, where ours does not?


def _unknown_name(found: re.Match[str]) -> str:
    parts = f"{found['scope'] or ''}::{found['name']}".strip(":").split("::")
    return "::".join(parts[-2:])


def first_error(log: str) -> str:
    found = re.search(r"\b(?:error|fatal)\b[^:\n]*: *(.*)", log)
    return found[1][:160] if found else "no message"


def is_in(log: str, files: Collection[str]) -> bool:
    """Whether g++'s first error lies in one of these files."""
    error = _GCC_ERROR.search(log)
    return error is not None and error["file"] in files


def host_error_is_genuine(log: str, files: Collection[str], is_missing: IsMissing, cuda_source: bool) -> bool:
    error = _GCC_ERROR.search(log)
    if error is None or error["file"] not in files:
        return False
    if unknown := _GCC_UNKNOWN_NAME.match(error["message"]):
        return not is_missing(_unknown_name(unknown))
    if "workbench" in error["message"].lower() or (cuda_source and _DIFFERS_UNDER_NVCC.search(error["message"])):
        return False
    return bool(_GCC_PLAIN.match(error["message"]))


def device_error_is_genuine(log: str, files: Collection[str], is_missing: IsMissing) -> bool:
    errors = [found for pattern in (_NVCC_ERROR, _GCC_ERROR) if (found := pattern.search(log))]
    if not errors:
        return bool(re.search(r"^(ptxas .*(error|fatal)|nvcc fatal)", log, re.MULTILINE))
    error = min(errors, key=re.Match.start)
    if error["file"] not in files or re.search(r"workbench_(instance|lacks)", error[0]):
        return False
    if unknown := _NVCC_UNKNOWN_NAME.match(error["message"]):
        return not is_missing(_unknown_name(unknown))
    quoted = re.findall(r"\w+", " ".join(re.findall(r'"([^"]*)"', error["message"])))
    is_syntax = error["message"].startswith(('expected a "', '"#" not', "unrecognized token", "missing closing"))
    doubts = _NEEDS_TORCH.search(error["message"]) or (not is_syntax and _NEEDS_TORCH.search(error[0]))
    used = re.findall(r"std::\w+", error["rest"])
    return not doubts and not any(map(is_missing, used + quoted[:1] if "is not a" in error["message"] else used))


def joined_logs(logs: Sequence[str], declared: Collection[str]) -> str:
    """One log for the parts of a unit, with each warning once. What is `declared` in all is unused if none uses it."""
    unused = [{found[1] for found in _UNUSED.finditer(log)} for log in logs]
    used = set().union(*unused).intersection(declared) - unused[0].intersection(*unused)
    warnings: dict[str, str] = {}
    for log in logs:
        for warning in _WARNING.findall(without_false_warnings(log, used)):
            warnings.setdefault(warning.partition("\n")[0], warning)
    return "".join([*warnings.values(), *(_REMARK.sub("", _WARNING.sub("", log)) for log in logs)])


def without_false_warnings(log: str, used_elsewhere: Collection[str]) -> str:
    """Drop nvcc's "never referenced" for what the host half, or another part, does use."""
    log = _UNUSED.sub(lambda found: "" if found[1] in used_elsewhere else found[0], log)
    return log if ": warning" in log else _REMARK.sub("", log)
