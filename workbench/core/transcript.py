"""What a build said, and where the compiled text came from: all that diagnostics are made of."""

from workbench.core.record import Record


class Segment(Record):
    """One of the user's source strings inside a generated file. It starts at column 1."""

    first_line: int
    text: str  # exactly the string that was passed
    argument: str  # "cpp_sources" or "cuda_sources"
    position: int = 0  # its place in the list, when a list was passed


class Unit(Record):
    """A generated file, laid out as stock load_inline writes it. Lines outside the segments are generated code."""

    name: str  # "main.cpp" or "cuda.cu": the last part of the path that the compilers print
    text: str
    segments: tuple[Segment, ...]


class Transcript(Record):
    """One call of load_inline or load."""

    name: str
    # The line of the call in the candidate (the innermost frame there), or None if no frame was.
    call_line: int | None
    units: tuple[Unit, ...]  # none for load()
    functions: tuple[str, ...]
    log: str  # the tools' output, `ptxas -v` included; local files appear by a path that ends in their name
    failed: bool
    # The local file and the line of the call, if a helper module made it.
    helper_call: tuple[str, int] | None = None
    folder: str = "."  # the candidate's, from where the paths in `log` start
