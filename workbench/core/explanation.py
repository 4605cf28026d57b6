"""Where one element of an output came from."""

from typing import Literal

from workbench.core.record import Record

Coordinates = tuple[int, int, int]  # x, y, z


class ElementChoice(Record):
    """The element to explain. What is left out is chosen by the worst error."""

    output: int | None = None  # index in `CheckReport.outputs`
    index: tuple[int, ...] | None = None


class Writer(Record):
    """One write to the element.

    A "store" or an "atomic" was seen as a thread made it. An "operator" is one of torch's. For a "call", the element
    changed while a function or a kernel ran whose instructions could not be watched.
    """

    kind: Literal["store", "atomic", "operator", "call"]
    kernel: str  # or the name of the operator or the function
    file: str | None = None
    line: int | None = None
    block: Coordinates | None = None
    thread: Coordinates | None = None
    launch: int | None = None  # which of this kernel's launches in the forward pass, from 1


class Origin(Record):
    """Who wrote the element. The single fields are those of the last write, and are None if there was none."""

    summary: str
    kernel: str | None = None
    file: str | None = None
    line: int | None = None
    block: Coordinates | None = None
    thread: Coordinates | None = None
    writes: int = 0
    writers: tuple[Writer, ...] = ()  # in the order of their writes; of many, the first few and the last


class Explanation(Record):
    """What Explain found out about one element of the trial that the check shows."""

    output: str  # `OutputReport.name`
    index: tuple[int, ...]
    reference: float
    candidate: float
    origin: Origin | None = None
    reference_line: int | None = None  # the first step of the problem that the candidate gets wrong

    @property
    def element(self) -> str:
        """Such as "output[3, 5]"."""
        return f"{self.output}{list(self.index) if self.index else ''}"

    @property
    def sentences(self) -> tuple[str, ...]:
        """All of it in words, for every front end."""
        values = f"{self.element} is {self.candidate:.7g}, and the reference gives {self.reference:.7g}."
        return (values, *([self.origin.summary] if self.origin else []))
