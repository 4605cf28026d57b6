"""A Triton whose compiler the workbench cannot watch. Its kernels run on a GPU, and are never said to be compiled."""

from contextlib import AbstractContextManager, nullcontext

from msgspec.structs import replace

from workbench.core.result import Finding, KernelResources, Result
from workbench.worker.languages.base import Compiled, Disassembly, Language, Rehearsal, Setting
from workbench.worker.runtime.faults import Fault


class OldTriton(Language):
    def __init__(self, setting: Setting, reason: str) -> None:
        self._setting = setting
        self._reason = reason

    def installed(self) -> AbstractContextManager[None]:
        return nullcontext()

    def running(self) -> AbstractContextManager[None]:
        if self._setting.device.type == "cpu":
            raise Fault("not_checked", self._reason)
        return nullcontext()

    def blame(self, error: BaseException) -> Exception | None:
        return None

    def compile(self, rehearsal: Rehearsal | None) -> Compiled:
        return Compiled(missed=f"No Triton kernel was compiled. {self._reason}")

    def disassemble(self) -> Disassembly:
        return Disassembly()

    def kernels(self) -> tuple[KernelResources, ...]:
        return ()

    def place(self, file: str, line: int) -> tuple[str, int, int] | None:
        return None

    def report(self, result: Result) -> Result:
        if self._reason in result.summary:
            return result
        return replace(result, findings=(*result.findings, Finding("old_triton", self._reason, "note")))
