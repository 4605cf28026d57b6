"""One device's jobs: several workers build into the cache in parallel, and one runs the jobs on the device in turn."""

import queue
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from workbench.batch.jobs import BatchError, Judgement
from workbench.core.environment import Gpu
from workbench.core.events import Event, OnEvent, Stage
from workbench.core.protocol import BUILD_CORES_VARIABLE, KEEP_VARIABLE, LEAVE_OUT_VARIABLE
from workbench.core.request import Request, Source
from workbench.core.result import Result
from workbench.engine import Engine, EngineError

SHUTDOWN_GRACE_S = 1.0

_BUILD_CALL = re.compile(r"(?:\bload_inline|cpp_extension\.load|(?<![.\w])load)\s*\(")
_ASKS_ABOUT_THE_GPU = re.compile(r"is_available|get_device_|device_count|nvidia-smi")
# Runs before each job, so that the job's time limit is not spent on replacing a worker that the last job ended.
_WAKE_UP = Request("compile", Source("nothing.py", "class ModelNew: pass"))


def builders_for(cores: float) -> int:
    """A build runs two or three compilers at once."""
    return max(1, int(cores * 2 / 3))


def depth(builders: int) -> int:
    """How many jobs a device queue should be given at once, so that a slow build never idles its device."""
    return 2 * builders + 1


class DeviceQueue:
    """Builds and judges the candidates that are given to one device. Several threads call `judge` at once."""

    def __init__(self, machine: str, gpu: str | None, builders: int, on_event: OnEvent = lambda event: None) -> None:
        """`gpu` is an entry of CUDA_VISIBLE_DEVICES, or None for the CPU."""
        self.place = machine + ("" if gpu is None else f", GPU {gpu}")
        self._on_event = on_event
        self._on_gpu = gpu is not None
        self._gpu: Gpu | None = None
        # Whether a wrong answer counts as compiled must not depend on what was checked before it.
        on_its_own = {KEEP_VARIABLE: "0", LEAVE_OUT_VARIABLE: "0"}
        self._device_engine = Engine(variables={"CUDA_VISIBLE_DEVICES": gpu or "", **on_its_own})
        # Builders see no GPU, so that a file that uses it as it loads cannot disturb the judge.
        # Together they fill the cores already, so each compiles its device code whole.
        variables = {"CUDA_VISIBLE_DEVICES": "", BUILD_CORES_VARIABLE: "1"}
        self._builders = [Engine(variables=variables) for _ in range(builders)]
        self._idle: queue.SimpleQueue[Engine] = queue.SimpleQueue()
        for builder in self._builders:
            self._idle.put(builder)
        self._device_lock = threading.Lock()
        self._gpu_lock = threading.Lock()
        self._preparation_lock = threading.Lock()
        self._preparation: threading.Thread | None = None
        if self._on_gpu:
            self._device_engine.warm()  # wrong kernels often ruin the CUDA context, and a new one takes seconds

    def judge(self, request: Request, cancel: threading.Event) -> Judgement:
        """Raises `BatchError` if the device cannot be used."""
        calls = sum(len(_BUILD_CALL.findall(file.text)) for file in (request.candidate, *request.local_files))
        built = None
        if calls and self._builders:
            built = self._build(request, cancel)
            # Without a GPU in sight, a file may have taken another branch than it will on the device.
            # And once it has loaded, the build that failed may be one that a run never reaches.
            certain = calls == 1 and not built.loaded and not _ASKS_ABOUT_THE_GPU.search(request.candidate.text)
            if built.status in ("timeout", "cancelled") or (built.status == "compile_error" and certain):
                return Judgement(replace(built, device_name="", size=""), False, self.place)
        elif calls:
            self._start_headers(request, cancel).join()
        self._find_gpu()
        with self._device_lock:
            self._device_engine.run(_WAKE_UP, cancel=cancel)
            result = self._device_engine.run(request, cancel=cancel)
        # A scheduler or a shutdown signals every process, and a worker that goes first is not the candidate's fault.
        if result.status == "crashed" and cancel.wait(SHUTDOWN_GRACE_S):
            result = replace(result, status="cancelled", summary="Cancelled.")
        compiled = result.status != "compile_error" and (result.loaded or bool(built and built.status == "ok"))
        if built and len(built.builds) == len(result.builds):
            result = replace(result, builds=built.builds, elapsed_s=built.elapsed_s + result.elapsed_s)
        return Judgement(result, compiled, self.place)

    def close(self) -> None:
        closing = [threading.Thread(target=engine.close) for engine in (self._device_engine, *self._builders)]
        for thread in closing:
            thread.start()
        for thread in closing:
            thread.join()

    def _build(self, request: Request, cancel: threading.Event) -> Result:
        headers = self._start_headers(request, cancel)
        with self._builder() as builder:
            builder.run(_WAKE_UP, cancel=cancel)
            headers.join()
            gpu = self._find_gpu()
            size = "full" if gpu and request.size == "auto" else request.size
            return builder.run(
                replace(request, action="compile", size=size, gpu_arch=gpu.arch if gpu else None), cancel=cancel
            )

    @contextmanager
    def _builder(self) -> Iterator[Engine]:
        builder = self._idle.get()
        try:
            yield builder
        finally:
            self._idle.put(builder)

    def _start_headers(self, request: Request, cancel: threading.Event) -> threading.Thread:
        """Precompile the headers once, ahead of the builds, or the first build would spend its time limit on it."""

        def hear(event: Event) -> None:
            if isinstance(event, Stage):
                self._on_event(event)

        def prepare() -> None:
            if not request.stock_build:
                self._device_engine.prepare(hear, cancel)
                self._on_event(Stage(""))

        with self._preparation_lock:
            if self._preparation is None:
                self._preparation = threading.Thread(target=prepare)
                self._preparation.start()
            return self._preparation

    def _find_gpu(self) -> Gpu | None:
        with self._gpu_lock:
            if self._on_gpu and self._gpu is None:
                try:
                    gpus = self._device_engine.environment().gpus
                except EngineError as error:
                    raise BatchError(f"The worker for {self.place} did not start. {error}") from None
                if not gpus:
                    raise BatchError(f"torch cannot use {self.place}. `kernel-workbench doctor` shows why.")
                self._gpu = gpus[0]
            return self._gpu
