"""The ways a build ends without a library."""

from workbench.source.cxx.lexer import Token


class BuildFailed(RuntimeError):
    """The user's sources do not build. A RuntimeError, as from stock load_inline, so the same handlers catch it."""


class ToolMissing(RuntimeError):
    """This machine cannot build: a tool is absent, or the disk is full. The sources were not judged."""


class DiskFull(ToolMissing):
    def __init__(self) -> None:
        super().__init__("The disk is full, so the build could not finish. Free some space, or clear the build cache.")


class Rejected(Exception):
    """A tool found a fault that is surely in the user's sources."""

    def __init__(self, log: str) -> None:
        super().__init__(log)
        self.log = log


class Unsplittable(Exception):
    """The fast build cannot be trusted with these sources, so the stock build runs. The message says why."""


class UnpairedBracket(Unsplittable):
    """A bracket has no partner. That may be a mistake, or the preprocessor may supply one."""

    def __init__(self, bracket: Token) -> None:
        super().__init__("its braces do not pair up before preprocessing")
        self.bracket = bracket


# What the splitter raises on text that it does not foresee. Such a file may be valid, so the stock build decides.
SPLITTER_FAULTS = (LookupError, StopIteration, RecursionError)
