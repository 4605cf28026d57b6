"""What a worker leaves in its scratch folder, so that a hang or a crash can be explained without it."""

import os
import pickle
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # every worker imports this module as it starts
    from workbench.worker.explain.job_notes import JobNotes

# Threads and code are all that is read. The process is left to print its Python stack.
_DUMP_FLAGS = (
    "skip_nonrelocated_elf_images",
    "skip_global_memory",
    "skip_shared_memory",
    "skip_local_memory",
    "skip_constbank_memory",
    "skip_abort",
)


class Evidence:
    """The files, for the worker that writes them and for the supervisor that reads them."""

    def __init__(self, scratch: Path) -> None:
        self.gpu_dump = scratch / "gpu.core"
        self.host_stack = scratch / "host.stack"
        # The driver fills in the process's id, so a child that inherits the setting gets a pipe of its own.
        self._dump_trigger = scratch / "gpu.%p.pipe"
        self._notes = scratch / "job.notes"
        self._libraries = scratch / "job.libraries"

    def enable_gpu_dumps(self) -> None:
        """Let a dump be asked for. Call it before CUDA starts."""
        trigger = {"CUDA_ENABLE_USER_TRIGGERED_COREDUMP": "1", "CUDA_COREDUMP_PIPE": str(self._dump_trigger)}
        os.environ.update(dump_variables(self.gpu_dump) | trigger)

    def request_gpu_dump(self, process_id: int) -> bool:
        """False if no driver is listening."""
        try:
            pipe = os.open(str(self._dump_trigger).replace("%p", str(process_id)), os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return False
        with suppress(OSError):
            os.write(pipe, bytes(1 << 16))
        os.close(pipe)
        return True

    @property
    def is_in_job(self) -> bool:
        return self._notes.exists()

    def write_notes(self, notes: "JobNotes") -> None:
        self._notes.write_bytes(pickle.dumps(notes))

    def keep_library(self, loaded: Path) -> Path:
        """A copy. The loaded file is in the build cache, from where any process removes it once the worker has died."""
        copy = self._libraries / loaded.name
        with suppress(OSError):  # a full disk costs only a crash's line
            self._libraries.mkdir(exist_ok=True)
            shutil.copyfile(loaded, copy)
        return copy

    def read_notes(self) -> "JobNotes":
        notes: JobNotes = pickle.loads(self._notes.read_bytes())
        return notes

    def clear(self) -> None:
        """At a job's end. A dump ends the kernel and so perhaps the job, but its notes are still needed."""
        if not self.gpu_dump.exists():
            self._notes.unlink(missing_ok=True)
            self.host_stack.unlink(missing_ok=True)
            shutil.rmtree(self._libraries, ignore_errors=True)


def dump_variables(dump: Path) -> dict[str, str]:
    return {"CUDA_COREDUMP_FILE": str(dump), "CUDA_COREDUMP_GENERATION_FLAGS": ",".join(_DUMP_FLAGS)}
