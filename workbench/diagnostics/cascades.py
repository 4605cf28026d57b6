"""Keeps a mistake's first error from being buried under those that follow from it. The log still has them all."""

import re

from msgspec.structs import replace

from workbench.core.result import Diagnostic
from workbench.diagnostics import hints
from workbench.diagnostics.placement import PlacedDiagnostic

MAX_ERRORS = 20
MAX_WARNINGS = 30

_SYNTAX = re.compile(r"^expected |^extra text|^unrecognized token")
_UNUSED = re.compile(r"never (?:referenced|used)|unused|parsing restarts here|missing return statement")


def without_cascades(placed: list[PlacedDiagnostic]) -> list[Diagnostic]:
    """Errors first, in the order of the log."""
    errors = [item for item in placed if item.diagnostic.severity == "error"]
    roots = [item for item in errors if hints.OLD_STANDARD.search(item.diagnostic.message)][:1]
    kept: list[PlacedDiagnostic] = []
    for item in roots or errors:
        if not any(_is_garbled_by(item, other) for other in errors) and not any(
            _follows_from(item, other) for other in kept
        ):
            kept.append(item)
    shown = [item.diagnostic for item in kept[:MAX_ERRORS]]
    if len(kept) > MAX_ERRORS:
        more = f"{len(kept) - MAX_ERRORS} more errors, from here on, are only in the log"
        shown.append(replace(kept[MAX_ERRORS].diagnostic, severity="note", message=more, hint=None, mistake=None))
    # A use inside code that failed to compile is not counted, so "unused" warnings mislead after an error.
    lines_with_errors = {(item.diagnostic.file, item.diagnostic.line) for item in errors}
    warnings = [
        diagnostic
        for diagnostic in (item.diagnostic for item in placed)
        if diagnostic.severity != "error"
        and (diagnostic.file, diagnostic.line) not in lines_with_errors
        and not (errors and _UNUSED.search(diagnostic.message))
    ]
    return [*shown, *list(dict.fromkeys(warnings))[:MAX_WARNINGS]]


def _is_garbled_by(item: PlacedDiagnostic, cause: PlacedDiagnostic) -> bool:
    """After an open quote or a stray #, the compiler no longer reads the text as it was meant."""
    text = cause.diagnostic.message
    if not (cause.spot and (hints.OPEN_QUOTE.search(text) or hints.MID_LINE_DIRECTIVE.search(text))):
        return False
    if item.spot is None:
        return item.diagnostic.tool == cause.diagnostic.tool
    if hints.MID_LINE_DIRECTIVE.search(item.diagnostic.message) and not hints.OPEN_QUOTE.search(text):
        return False
    return item.spot.file is cause.spot.file and item.spot.offset > cause.spot.offset


def _follows_from(item: PlacedDiagnostic, earlier: PlacedDiagnostic) -> bool:
    """Whether an error is only a consequence of an earlier one."""
    ours, theirs = item.diagnostic, earlier.diagnostic
    if (ours.file, ours.line, ours.column) == (theirs.file, theirs.line, theirs.column):
        # Several functions that the binding lacks all point at the call.
        names = hints.unknown_name(ours.message), hints.unknown_name(theirs.message)
        return item.direct or None in names or names[0] == names[1]
    same_file = item.spot is not None and earlier.spot is not None and item.spot.file is earlier.spot.file
    if same_file and earlier.direct and not item.direct:
        return True  # a broken declaration breaks its binding, and every template that it is passed to
    if (ours.file, ours.line) == (theirs.file, theirs.line):
        return bool(_SYNTAX.search(ours.message) or _SYNTAX.search(theirs.message)) and not ours.hint
    return ours.message == theirs.message and bool(ours.mistake and ours.mistake.code == "missing_include")
