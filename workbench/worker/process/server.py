"""The worker's loop: read a job, answer it."""

import ctypes
import faulthandler
import gc
import logging
import os
import select
import signal
import sys
import tempfile
import threading
import traceback
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from workbench.core import protocol
from workbench.core.protocol import Done, Job, Reply
from workbench.diagnostics.python_errors import unreadable
from workbench.paths import cache_dir
from workbench.worker.explain.evidence import Evidence

if TYPE_CHECKING:
    from workbench.worker.jobs.lifecycle import JobRunner

IDLE_POLL_S = 0.5


class Channel:
    """The pipes to the runner, moved off descriptors 0 and 1, where compilers and device printf write."""

    def __init__(self) -> None:
        self._jobs = os.dup(0)
        self._replies = os.fdopen(os.dup(1), "wb")
        self._sending = threading.Lock()
        self._received = bytearray()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def waiting(self, within_s: float = 0.0) -> bool:
        return bool(select.select([self._jobs], [], [], within_s)[0])

    def receive(self) -> Job | None:
        while (body := protocol.take_frame(self._received)) is None:
            if not (data := os.read(self._jobs, 1 << 20)):
                return None
            self._received += data
        job: Job = protocol.decode_job(body)
        return job

    def send(self, reply: Reply) -> None:
        with self._sending:
            self._replies.write(protocol.frame(reply))
            self._replies.flush()


class Server:
    """Answers the runner's messages. It imports torch only when one needs it, so linting starts at once."""

    def __init__(self, channel: Channel, scratch: Path) -> None:
        self._channel = channel
        self._scratch = scratch
        self._jobs: JobRunner | None = None

    def jobs(self) -> "JobRunner":
        if self._jobs is None:
            # On a machine without a GPU, torch's extension builder warns of that as it is imported.
            logging.getLogger("torch.utils.cpp_extension").addFilter(lambda record: "No CUDA runtime" not in record.msg)
            gc.disable()  # nearly all that torch's import makes is there to stay, and `JobRunner` collects once
            try:
                from workbench.worker.jobs.lifecycle import JobRunner

                self._jobs = JobRunner(self._scratch, self._channel.send)
            finally:
                gc.enable()
        return self._jobs

    def warm_up(self) -> Iterator[None]:
        self.jobs()
        yield
        from workbench.worker.runtime.device import warm_up

        yield from warm_up(os.environ.get(protocol.WARM_DEVICE_VARIABLE, "auto"))

    def idle(self) -> None:
        """Until the next message, gives the memory that is kept for later checks to whoever comes to need it."""
        while self._jobs and not self._channel.waiting(IDLE_POLL_S) and self._jobs.make_way():
            pass

    def answer(self, job: Job) -> Done:
        match job:
            case protocol.Run(request) if refusal := unreadable(request):
                return Done(result=refusal)
            case protocol.Run(request) if request.kind.takes_lone_source and request.candidate.is_cxx_source:
                from workbench.worker.jobs.lone_source import compile_alone

                return Done(result=compile_alone(request, self._scratch))
            case protocol.Run(request) if request.kind.text_only:
                from workbench.worker.jobs.lint import lint

                return Done(result=lint(request, self._scratch, self._channel.send))
            case protocol.Run(request, builds_all):
                return self.jobs().run(request, builds_all)
            case protocol.FetchTile(query):
                return Done(tile=self._jobs.tile(query) if self._jobs else None)
            case protocol.Debug(command):
                return Done(debug=self._jobs.debug(command) if self._jobs else None)
            case protocol.InspectEnvironment():
                from workbench.worker.jobs.environment import inspect_environment

                return Done(environment=inspect_environment())
            case protocol.Prepare():
                from workbench.compiler.fast import headers

                headers.prepare(self._channel.send)
                return Done()
            case protocol.InspectCache(clear):
                from workbench.compiler.base import cache
                from workbench.worker.languages.triton import store

                if clear:
                    cache.clear()
                    store.clear()
                return Done(cache=cache.usage())
            case protocol.CountCores():
                return Done(cores=len(os.sched_getaffinity(0)))


def serve(scratch: Path, preload: bool) -> NoReturn:
    channel = Channel()
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGTERM, all_threads=True, chain=True)
    os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(cache_dir() / "inductor"))
    # torch's idle threads otherwise spin for long enough to starve a compiler, or each other, on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    # A small tensor that is cut from a large unused block keeps all of it from being freed. This must hold from the
    # start: under this setting torch frees a large block without looking whether it was cut before.
    names = "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"  # torch 2.9 warns if only the older one is set
    if os.environ.keys().isdisjoint(names):
        os.environ.update(dict.fromkeys(names, "max_split_size_mb:512"))
    # NVIDIA's containers force TF32 with the first. The bounds and the baselines choose their own arithmetic.
    for name in ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE"):
        os.environ.pop(name, None)
    if os.environ.get(protocol.GPU_DUMPS_VARIABLE):
        Evidence(scratch).enable_gpu_dumps()
    sys.argv = sys.argv[:1]
    streams = sys.stdout, sys.stderr
    server = Server(channel, scratch)
    if preload:
        with suppress(Exception):  # the first job meets the same fault, and reports it
            for _ in server.warm_up():
                if channel.waiting():
                    break
    while job := channel.receive():
        try:
            done = server.answer(job)
        except Exception as error:
            traceback.print_exc()
            done = Done(failure=f"{type(error).__name__}: {error}", retire=not isinstance(job, protocol.FetchTile))
        sys.stdout, sys.stderr = streams
        ctypes.CDLL(None).fflush(None)  # C's printf buffers when it writes to a pipe
        channel.send(done)
        if not done.retire:
            server.idle()
    os._exit(0)
