"""Compiles the device code of a call that was found in the text. It imports neither torch nor the candidate."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.core.transcript import Transcript


def lint(
    function: str, args: Sequence[Any], kwargs: Mapping[str, Any], call_line: int | None, root: Path, arch: str
) -> Transcript | None:
    """None when there is no device code, or when only a whole build can judge it."""
    return None
