"""What a worker leaves in its scratch folder, so that a hang or a crash can be explained without it."""

import pickle
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # every worker imports this module as it starts
    from workbench.worker.explain.job_notes import JobNotes


class Evidence:
    """The files, for the worker that writes them and for the supervisor that reads them."""

    def __init__(self, scratch: Path) -> None:
        self.host_stack = scratch / "host.stack"
        self._notes = scratch / "job.notes"

    def write_notes(self, notes: "JobNotes") -> None:
        self._notes.write_bytes(pickle.dumps(notes))

    def read_notes(self) -> "JobNotes":
        notes: JobNotes = pickle.loads(self._notes.read_bytes())
        return notes

    def clear(self) -> None:
        self._notes.unlink(missing_ok=True)
        self.host_stack.unlink(missing_ok=True)
