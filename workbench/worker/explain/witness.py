"""Keeps the evidence while a job runs, and explains a launch that CUDA refuses."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch

from workbench.compiler.builder import LoadedLibrary
from workbench.core.protocol import PostMortem
from workbench.core.request import Request
from workbench.worker.explain import hooks
from workbench.worker.explain.evidence import Evidence
from workbench.worker.explain.job_notes import JobNotes, Library
from workbench.worker.explain.refused_launch import explain_refusal
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault


class Witness:
    """For one job. A job that passes pays for one small file, and for each extension another write of it and a copy."""

    def __init__(self, request: Request, scratch: Path) -> None:
        self.evidence = Evidence(scratch)
        self.notes = JobNotes(request.candidate, request.local_files)
        self.refused_launch: PostMortem | None = None
        self._hooks: hooks.Hooks | None = None
        self._stack_file: int | None = None

    def __enter__(self) -> Self:
        self.evidence.write_notes(self.notes)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._hooks and self._stack_file is not None:
            self._hooks.record_crashes_in(-1)
            self._hooks.take_refusal()
            os.close(self._stack_file)
        self.evidence.clear()

    def see(self, loaded: LoadedLibrary) -> None:
        """An extension has been loaded, and none of its functions has run yet."""
        self._hooks = hooks.loaded()
        address = self._hooks.hook(loaded.path) if self._hooks else 0
        recipe = replace(loaded.recipe, arguments={})  # they may be any objects, and only a stock build reads them
        copy = self.evidence.keep_library(loaded.path)
        library = Library(loaded.path, copy, address, recipe, loaded.architectures, loaded.transcript)
        self.notes = JobNotes(self.notes.candidate, self.notes.local_files, (*self.notes.libraries, library))
        self.evidence.write_notes(self.notes)
        if self._hooks and self._stack_file is None:
            self._stack_file = os.open(self.evidence.host_stack, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            self._hooks.record_crashes_in(self._stack_file)

    @contextmanager
    def explaining_refusals(self, device: torch.device) -> Iterator[None]:
        """If the block fails, fill in `refused_launch`. That reads the extension's file, which the builder removes."""
        try:
            yield
        except Fault:
            if self._hooks and (refusal := self._hooks.take_refusal()) and not devices.lasting_error():
                limits: Any = torch.cuda.get_device_properties(device)
                shared_bytes = limits.shared_memory_per_block_optin
                self.refused_launch = explain_refusal(self._hooks, *refusal, self.notes, shared_bytes)
            raise
