"""Finds where a kernel hangs, by running it once more in a worker whose GPU can be dumped.

Ordinary workers cannot be dumped. With dumps enabled, the synchronisation after a faulty kernel may return success.
"""

import threading

from msgspec.structs import replace

from workbench.client.runner import Interrupted, Runner
from workbench.core.events import Interim, OnEvent, Stage
from workbench.core.protocol import GPU_DUMPS_VARIABLE, PostMortem, Reply, Run
from workbench.core.request import Request

# A job that was silent for less than this was only interrupted. The replay gives the candidate as long.
STUCK_S = 3.0
LIMIT_S = 40.0  # for the worker to start and the candidate to load, from the cache


def find_hang(runner: Runner, request: Request, on_event: OnEvent) -> PostMortem | None:
    """None if the candidate does not hang on the problem's own inputs."""
    on_event(Stage("Finding where the kernel hangs"))
    stop = threading.Event()
    timer = threading.Timer(STUCK_S, stop.set)

    def hear(reply: Reply) -> None:
        if isinstance(reply, Interim):  # the forward pass starts
            timer.start()

    dumpable = runner.helper({GPU_DUMPS_VARIABLE: "1"})
    try:
        dumpable.ask(Run(replace(request, action="replay")), hear, stop, LIMIT_S)
    except Interrupted as end:
        return end.post_mortem if stop.is_set() else None
    finally:
        timer.cancel()
        dumpable.close()
    return None
