"""Finds where a kernel hangs, by running it once more in a worker whose GPU can be dumped.

Ordinary workers cannot be dumped. With dumps enabled, the synchronisation after a faulty kernel may return success.
"""

import math
import threading
import time

from msgspec.structs import replace

from workbench.client.runner import Interrupted, Runner
from workbench.core.events import Interim, OnEvent, Stage
from workbench.core.protocol import GPU_DUMPS_VARIABLE, PostMortem, Reply, Run
from workbench.core.request import Request

# A job that is cancelled after a shorter silence was only interrupted. The replay gives the candidate as long.
STUCK_S = 3.0
LIMIT_S = 40.0  # for the worker to start and the candidate to load, from the cache


class _Stop(threading.Event):
    """Counts as set once the forward pass has had its time, or the user cancels."""

    def __init__(self, cancel: threading.Event | None) -> None:
        super().__init__()
        self._cancel = cancel
        self._stuck_at = math.inf

    def hear(self, reply: Reply) -> None:
        if isinstance(reply, Interim):  # a forward pass starts
            self._stuck_at = time.monotonic() + STUCK_S

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() > self._stuck_at

    def is_set(self) -> bool:
        return self.is_stuck or (self._cancel is not None and self._cancel.is_set())


def find_hang(runner: Runner, request: Request, on_event: OnEvent, cancel: threading.Event | None) -> PostMortem | None:
    """None if the candidate does not hang on the problem's own inputs, or `cancel` ends the search."""
    on_event(Stage("Finding where the kernel hangs"))
    stop = _Stop(cancel)
    dumpable = runner.helper({GPU_DUMPS_VARIABLE: "1"})
    try:
        dumpable.ask(Run(replace(request, action="replay")), stop.hear, stop, LIMIT_S)
    except Interrupted as end:
        return end.post_mortem if stop.is_stuck else None
    finally:
        dumpable.close()
    return None
