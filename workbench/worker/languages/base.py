"""What a job asks of a kernel language. Jobs and checks use this interface, and name no language."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

import torch

from workbench.core.events import OnEvent
from workbench.core.performance import Listing
from workbench.core.request import Request
from workbench.core.result import Diagnostic, Finding, KernelResources, Result
from workbench.worker.runtime.workspace import Workspace


@dataclass(frozen=True)
class Setting:
    """The job that a language works for."""

    request: Request
    space: Workspace
    device: torch.device
    arch: str  # to compile for, such as "sm_90"
    on_event: OnEvent


class Rehearsal(Protocol):
    """Runs the candidate's model for Compile, since some kernels are built only when they are first used.

    Each method returns None, or else a sentence that says why the model stopped early.
    """

    def construct(self) -> str | None: ...

    def call(self) -> str | None:
        """Construct the model and call it once, on small inputs."""

    def trace(self) -> str | None:
        """The same at the job's size, for a language that skips its launches. Large tensors may have no values."""


@dataclass(frozen=True)
class Compiled:
    """What Compile got from one language. A build that failed is left to `Language.report`."""

    built: str = ""  # as in "2 extensions"; empty if there was nothing to build
    missed: str = ""  # a sentence, if something that the candidate may run was not built
    marks: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class Disassembly:
    listings: tuple[Listing, ...] = ()
    findings: tuple[Finding, ...] = ()


class Language(ABC):
    """One language's part in one job. It is made for every candidate, and does nothing for one that does not use it."""

    @abstractmethod
    def installed(self) -> AbstractContextManager[None]:
        """Watch the language's compiler, for the whole of the job."""

    @abstractmethod
    def running(self) -> AbstractContextManager[None]:
        """Entered around each piece of the candidate's own code."""

    @abstractmethod
    def blame(self, error: BaseException) -> Exception | None:
        """How the job should end, if the candidate raised this because of one of the language's builds or kernels."""

    @abstractmethod
    def compile(self, rehearsal: Rehearsal | None) -> Compiled:
        """Build what loading the file did not. Without a problem there is no model to rehearse."""

    @abstractmethod
    def disassemble(self) -> Disassembly:
        """The code of what has been built, linked to the user's lines."""

    @abstractmethod
    def kernels(self) -> tuple[KernelResources, ...]:
        """The user's kernels that have been built."""

    @abstractmethod
    def place(self, file: str, line: int) -> tuple[str, int, int] | None:
        """The user's file, line and column for a line that a tool found in the compiled code, if it is the user's."""

    @abstractmethod
    def report(self, result: Result) -> Result:
        """Add the builds, their messages and their kernels. A build that failed decides the status."""
