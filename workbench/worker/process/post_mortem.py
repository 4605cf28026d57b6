"""The supervisor's look at a worker that has hung or crashed. What it finds is the last line of the worker's output."""

import array
import os
import signal
import time
import traceback
from pathlib import Path
from typing import NoReturn

from workbench.core.protocol import PostMortem, post_mortem_line
from workbench.parsers.elf import Elf, NotElf
from workbench.worker.explain.evidence import Evidence

DUMP_LIMIT_S = 15.0  # a dump lists every resident thread, which takes seconds on a full GPU
# After Cancel or a time limit, somebody is waiting for the worker to go. After a crash, they wait for its line.
LIMIT_AFTER_HANG_UP_S = 15
LIMIT_AFTER_CRASH_S = 30


def dump_gpu(scratch: Path, worker: int) -> None:
    """While the worker still lives, have the driver write down where the GPU's threads are, if it is able to."""
    evidence = Evidence(scratch)
    if not evidence.is_in_job or not evidence.request_gpu_dump(worker):
        return
    deadline = time.monotonic() + DUMP_LIMIT_S
    while time.monotonic() < deadline:
        time.sleep(0.02)
        try:
            Elf(evidence.gpu_dump.read_bytes())
        except (OSError, NotElf):
            continue
        return


def has_evidence(scratch: Path) -> bool:
    evidence = Evidence(scratch)
    return _has_content(evidence.gpu_dump) or _has_content(evidence.host_stack)


def report(scratch: Path, hung_up: bool) -> NoReturn:
    """Call it in a process of its own, which it ends."""
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.alarm(LIMIT_AFTER_HANG_UP_S if hung_up else LIMIT_AFTER_CRASH_S)
        os.dup2(2, 1)  # descriptor 1 carries the replies
        if found := _examine(Evidence(scratch)):
            os.write(2, post_mortem_line(found))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _examine(evidence: Evidence) -> PostMortem | None:
    """A fault on the GPU comes first, since host code often aborts because of one."""
    # Here, because every worker would otherwise wait for the compiler's modules as it starts.
    from workbench.worker.explain.gpu_stop import explain_dump
    from workbench.worker.explain.host_stack import explain_crash

    notes = evidence.read_notes()
    if _has_content(evidence.gpu_dump) and (found := explain_dump(evidence.gpu_dump.read_bytes(), notes)):
        return found
    if _has_content(evidence.host_stack):
        return explain_crash(array.array("Q", evidence.host_stack.read_bytes()), notes)
    return None


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0
