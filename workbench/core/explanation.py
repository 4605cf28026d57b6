"""Where one element of an output came from."""

from typing import Literal

from workbench.core.record import Record
from workbench.core.report import OutputReport

Coordinates = tuple[int, int, int]  # x, y, z
STEP_TOOL = "explain step"  # the `Diagnostic.tool` of the marks in the reference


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


class Step(Record):
    """A call that a line of the problem makes."""

    line: int
    name: str  # of torch's function, with a number if the line calls it several times: "linear #2"
    # The candidate's value for it, against the truth. None for the step that is the output itself.
    report: OutputReport | None = None
    kernel: str | None = None  # the one that left that value


class Mistake(Record):
    """A simple change to the reference after which it gives the candidate's output."""

    line: int
    words: str  # they follow "the reference", as in "without line 14"


class Steps(Record):
    """Where in the reference the candidate parts from it."""

    agrees: Step | None  # the last that one of the candidate's own values equals
    differs: Step  # the first for which the candidate has a value, and that value is wrong
    suspect_lines: tuple[int, ...]  # those that lead to `differs` and are not shown to be right
    mistakes: tuple[Mistake, ...] = ()

    @property
    def line(self) -> int | None:
        """The line that is wrong, if the numbers single one out."""
        lines = {mistake.line for mistake in self.mistakes} or set(self.suspect_lines)
        return min(lines) if len(lines) == 1 else None

    @property
    def reports(self) -> tuple[OutputReport, ...]:
        """In a `TileQuery` they are numbered on from the check's outputs."""
        return tuple(step.report for step in (self.agrees, self.differs) if step and step.report)

    @property
    def summary(self) -> str:
        sentences = []
        if self.mistakes:
            ways = ", or ".join(mistake.words for mistake in self.mistakes[:3])
            sentences.append(f"Your output equals the reference {ways}.")
        # Of the other suspects the candidate has no value, so they may differ too.
        seen = "is seen to differ" if len(self.suspect_lines) > 1 else "differs"
        differs = f"that {seen} is `{self.differs.name}` on line {self.differs.line}"
        if self.agrees:
            agrees = f"that agrees is `{self.agrees.name}` on line {self.agrees.line}"
            sentences.append(f"In the reference, the last step {agrees}, and the first {differs}.")
        elif self.differs.report:
            sentences.append(f"In the reference, the first step {differs}.")
        if self.differs.report:
            value = f"what {self.differs.kernel} leaves for it" if self.differs.kernel else "your value for it"
            sentences.append(f"The rest of the reference turns {value} into your output.")
        if not self.mistakes and len(lines := self.suspect_lines) > 1:
            sentences.append(f"The numbers do not tell lines {lines[0]} to {lines[-1]} of the reference apart.")
        return " ".join(sentences)


class Explanation(Record):
    """What Explain found out about one element of the trial that the check shows."""

    output: str  # `OutputReport.name`
    index: tuple[int, ...]
    reference: float
    candidate: float
    origin: Origin | None = None
    reference_line: int | None = None  # the first step of the problem that the candidate gets wrong
    steps: Steps | None = None

    @property
    def element(self) -> str:
        """Such as "output[3, 5]"."""
        return f"{self.output}{list(self.index) if self.index else ''}"

    @property
    def sentences(self) -> tuple[str, ...]:
        """All of it in words, for every front end."""
        values = f"{self.element} is {self.candidate:.7g}, and the reference gives {self.reference:.7g}."
        return (values, *(part.summary for part in (self.origin, self.steps) if part and part.summary))
