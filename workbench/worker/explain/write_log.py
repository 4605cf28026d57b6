"""The writes to one watched element during one forward pass."""

import ctypes
import sys
from collections.abc import Sequence
from types import FrameType

import torch

from workbench.core.explanation import Writer
from workbench.worker.explain import cuda_driver
from workbench.worker.models.candidate import Candidate


class WriteLog:
    """Collects the writes that are seen, and reads the element between them so that no change goes unnoticed."""

    def __init__(self, candidate: Candidate) -> None:
        self._candidate = candidate
        self._size = 0
        self._bytes = b""
        self.address: int | None = None  # None before the element's memory exists, and after the watch has ended
        self.writers: list[Writer] = []
        self.writes = 0
        self.function: str | None = None  # of an extension, while it runs
        self.remarks: list[str] = []  # whole sentences for the summary
        self.unwatched: list[str] = []  # a sentence for each kernel that ran without probes

    def start(self, address: int, size: int) -> None:
        self.address, self._size = address, size
        self.changed()

    def stop(self) -> None:
        self.address = None

    def changed(self) -> bool:
        """Whether the element has changed since this was last asked."""
        if self.address is None or (self._candidate.device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
            return False
        read = cuda_driver.read if self._candidate.device.type == "cuda" else ctypes.string_at
        before, self._bytes = self._bytes, read(self.address, self._size)
        return before != self._bytes

    def add(self, writers: Sequence[Writer], writes: int = 1) -> None:
        self.writers += writers
        self.writes += writes

    def catch_up(self) -> None:
        """Account for a change that no watched store or operator made, with the function that was running."""
        if self.changed():
            self.add([Writer("call", self.function, *self.python_line()) if self.function else Writer("call", "")])

    def python_line(self) -> tuple[str, int] | tuple[None, None]:
        """The innermost line of the candidate's files that is being executed."""
        frame: FrameType | None = sys._getframe()
        sources = self._candidate.space.sources_of(self._candidate.path)
        while frame and frame.f_code.co_filename not in sources:
            frame = frame.f_back
        return (sources[frame.f_code.co_filename].name, frame.f_lineno) if frame else (None, None)
