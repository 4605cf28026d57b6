"""Moves the thread that is being debugged, and shows in the editor where it stands."""

from dataclasses import replace
from functools import partial

from workbench.core.actions import JOB_KINDS
from workbench.core.debugging import DebugCommand, DebugState, Move
from workbench.ui.documents.buffer import Buffer
from workbench.ui.documents.tabs import Tabs
from workbench.ui.model import marks
from workbench.ui.model.debugging import Debugging, values_by_line
from workbench.ui.model.state import CANDIDATE, RunResult, State, Store
from workbench.ui.runs.machine import Machine
from workbench.ui.shell.navigator import Navigator
from workbench.ui.tasks import Tasks


class DebugSession:
    def __init__(self, store: Store, tasks: Tasks, machine: Machine, tabs: Tabs, navigator: Navigator) -> None:
        self._store, self._tasks, self._machine, self._tabs, self._navigator = store, tasks, machine, tabs, navigator
        tabs.added.connect(lambda buffer: buffer.editor.mark_clicked.connect(partial(self.toggle_breakpoint, buffer)))
        store.watch(lambda state: state.job and state.job.action, self._end_for_job)
        store.watch(lambda state: state.debugging and (state.debugging, state.candidate), self._show_in_editors)

    def run_finished(self, run: RunResult) -> None:
        """A session starts with a breakpoint on the line that wrote the element, so that Continue goes there."""
        if run.result.debug is None:
            return
        origin = run.result.explanation and run.result.explanation.origin
        writers = [each for each in origin.writers if each.thread] if origin else []
        lines = frozenset((each.file, each.line) for each in writers[-1:] if each.file and each.line)
        self._arrive(Debugging(run.request, run.result.debug, lines))

    def move(self, move: Move) -> None:
        debugging = self._store.state.debugging
        if debugging is None or not debugging.can_move:
            return
        command = DebugCommand(debugging.thread.token, move, tuple(sorted(debugging.breakpoints)))
        engine = self._machine.engine

        def arrived(thread: DebugState) -> None:
            if (now := self._store.state.debugging) and now.thread.token == command.token:
                self._arrive(replace(now, thread=thread, moving=False))

        self._store.update(debugging=replace(debugging, moving=True))
        self._tasks.call(
            lambda: engine.debug(command),
            arrived,
            lambda error: arrived(DebugState(command.token, f"Debugging has ended. {error}")),
        )

    def toggle_breakpoint(self, buffer: Buffer, row: int) -> None:
        """`row` counts from 0, in the text as it is now."""
        debugging, name = self._store.state.debugging, self._tabs.mark_name(buffer)
        if debugging is None or not debugging.thread.active or name not in (texts := marks.texts_of(debugging.request)):
            return
        if line := marks.line_map(buffer.editor.text(), texts[name])(row + 1):
            file = debugging.request.candidate.name if name == CANDIDATE else name
            self._store.update(debugging=replace(debugging, breakpoints=debugging.breakpoints ^ {(file, line)}))

    def toggle_breakpoint_at_caret(self) -> None:
        if buffer := self._tabs.current:
            self.toggle_breakpoint(buffer, buffer.editor.caret_place()[0] - 1)

    def _arrive(self, debugging: Debugging) -> None:
        self._store.update(debugging=debugging)
        if debugging.thread.file and debugging.thread.line:
            self._navigator.show_line_of_run(debugging.request, debugging.thread.file, debugging.thread.line)

    def _end_for_job(self, state: State) -> None:
        """The worker ends the debugger before it runs a model."""
        if state.job and state.debugging and JOB_KINDS[state.job.action].runs_candidate:
            self._store.update(debugging=None)

    def _show_in_editors(self, state: State) -> None:
        debugging, candidate = state.debugging, state.candidate
        texts = {}
        if (
            debugging
            and debugging.thread.active
            and candidate
            and candidate.source.name == debugging.request.candidate.name
        ):
            texts = marks.texts_of(debugging.request)
        for buffer in self._tabs.buffers:
            name = self._tabs.mark_name(buffer)
            if debugging and name in texts:
                file = debugging.request.candidate.name if name == CANDIDATE else name
                _show_thread(buffer, debugging, file, texts[name])
            else:
                buffer.editor.show_thread(None, {}, ())


def _show_thread(buffer: Buffer, debugging: Debugging, file: str, text: str) -> None:
    moved, thread = marks.line_map(text, buffer.editor.text()), debugging.thread
    line = thread.line if thread.file == file else None
    values = values_by_line(text, line, thread.variables) if line else {}
    buffer.editor.show_thread(
        now - 1 if line and (now := moved(line)) else None,
        {now - 1: note for number, note in values.items() if (now := moved(number))},
        [now - 1 for other, number in debugging.breakpoints if other == file and (now := moved(number))],
    )
