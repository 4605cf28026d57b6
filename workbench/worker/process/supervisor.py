"""The worker's parent: it outlives any fault, and leaves no process and no scratch file behind.

The worker cannot watch the pipe itself, because a C++ loop holds the interpreter's lock. So this small process
waits for the runner to hang up or the worker to end, whichever is first, and then ends the whole tree.
"""

import ctypes
import os
import resource
import select
import shutil
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import psutil

from workbench.worker.process import post_mortem

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
TERM_GRACE_S = 1.0


def main() -> NoReturn:
    supervise(preload="--preload" in sys.argv)


def supervise(preload: bool) -> NoReturn:
    libc = ctypes.CDLL(None)
    # Orphans become our children, so a compiler in a process group of its own is still found.
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    scratch = Path(tempfile.mkdtemp(prefix="kernel-workbench-"))
    worker = os.fork()
    if worker == 0:
        libc.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        from workbench.worker.process.server import serve

        serve(scratch, preload)

    statuses: dict[int, int] = {}
    _wait_for_an_end(worker, statuses)
    hung_up = worker not in statuses
    if hung_up:
        post_mortem.dump_gpu(scratch, worker)
    _end_descendants(statuses)
    if post_mortem.has_evidence(scratch):
        if (examiner := os.fork()) == 0:
            post_mortem.report(scratch, hung_up)
        if hung_up:
            os.waitpid(examiner, 0)
        else:
            _wait_for_an_end(examiner, statuses)
        _end_descendants(statuses)
    shutil.rmtree(scratch, ignore_errors=True)
    _exit_like(os.waitstatus_to_exitcode(statuses[worker]))


def _reap(statuses: dict[int, int]) -> bool:
    """Collect the children that have ended. False when none is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = ended[1]
    except ChildProcessError:
        return False
    return True


def _wait_for_an_end(worker: int, statuses: dict[int, int]) -> None:
    signals, wakeup = os.pipe2(os.O_NONBLOCK)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda number, frame: None)
    poller = select.poll()
    poller.register(0, select.POLLHUP | select.POLLRDHUP)
    poller.register(signals, select.POLLIN)
    while _reap(statuses) and worker not in statuses:
        if 0 in dict(poller.poll()) or set(os.read(signals, 1024)) != {signal.SIGCHLD}:
            return


def _end_descendants(statuses: dict[int, int]) -> None:
    """SIGTERM first, on which compilers remove their files and the worker prints its stack; then SIGKILL."""
    deadline = time.monotonic() + TERM_GRACE_S
    told: set[int] = set()
    while _reap(statuses):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if time.monotonic() > deadline:
                    process.kill()
                elif process.pid not in told:
                    told.add(process.pid)
                    process.terminate()
        time.sleep(0.005)


def _exit_like(code: int) -> NoReturn:
    if code < 0:
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code & 0xFF)
