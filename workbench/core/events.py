"""What a front end hears while a job runs."""

from collections.abc import Callable

from workbench.core.record import Record
from workbench.core.result import Result


class Stage(Record, tag=True):
    """The step that a job has reached. Its text is for people; programs read the other fields."""

    text: str  # "Compiling device code"
    fraction: float | None = None  # 0 to 1, where it is known
    waiting: bool = False  # for a device that another job holds, which a job with stages of its own still reports
    after_first_result: bool = False  # the last `Interim` already holds the answer, and this slow step only adds to it
    trials_passed: bool = False  # but that is no verdict yet: the rest of the build may still fail


class Log(Record, tag=True):
    """Output of the compilers and the candidate, in chunks that need not end a line."""

    text: str


class Interim(Record, tag=True):
    """The result so far: a benchmark's samples as they come in, or the points and variants that are done."""

    result: Result


Event = Stage | Log | Interim
OnEvent = Callable[[Event], None]
