"""Changes to the text that the workbench offers: fixes, restored indentation, formatting, unwrapped pastes."""

import dataclasses
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace
from PySide6.QtCore import QObject, QTimer

from workbench.core.result import Diagnostic
from workbench.source import tunables, wrappers
from workbench.source.indentation import repair
from workbench.ui.dialogs.picker import Item, Picker
from workbench.ui.dialogs.repair import RepairDialog
from workbench.ui.documents.buffer import Buffer
from workbench.ui.documents.tabs import Tabs
from workbench.ui.editor import formatting
from workbench.ui.model.state import Marks, State, Store
from workbench.ui.shell.navigator import Navigator
from workbench.ui.tasks import Tasks

if TYPE_CHECKING:
    from workbench.diagnostics.fixes import Fix

_PAUSE_MS = 250
_FIXED_DIAGNOSTICS = 20


def _texts(state: State) -> dict[str, str]:
    return {**state.results.marks.texts, **(state.candidate.texts if state.candidate else {})}


def _candidate_name(state: State) -> str:
    return state.candidate.source.name if state.candidate else ""


def _find_fixes(
    diagnostics: list[Diagnostic], texts: dict[str, str], candidate_name: str
) -> dict[Diagnostic, tuple["Fix", ...]]:
    """`candidate_name` tells whether the candidate is Python, or a source that is compiled on its own."""
    from workbench.diagnostics import fixes

    found = {
        one: tuple(fixes.fixes_for(texts[one.file], replace(one, file=one.file or candidate_name)))
        for one in diagnostics
        if one.file in texts
    }
    return {one: some for one, some in found.items() if some}


class Rewrites(QObject):
    """Finds the edits that the workbench can make for the user, offers them, and applies the chosen one."""

    def __init__(self, store: Store, tabs: Tabs, tasks: Tasks, navigator: Navigator, picker: Picker) -> None:
        super().__init__(tabs)
        self._store, self._tabs, self._tasks = store, tabs, tasks
        self._navigator, self._picker = navigator, picker
        self.dialog: RepairDialog | None = None
        self._timer = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        self._timer.timeout.connect(self._look_for_fixes)
        tabs.added.connect(self._watch_buffer)
        store.watch(lambda state: (state.results.marks.diagnostics, state.candidate), lambda _: self._timer.start())

    # Fixes

    def _look_for_fixes(self) -> None:
        state = self._store.state
        hinted = [one for one in state.results.marks.diagnostics if one.hint or one.mistake][:_FIXED_DIAGNOSTICS]
        if hinted:
            self._tasks.call(partial(_find_fixes, hinted, _texts(state), _candidate_name(state)), self._take_fixes)
        if (buffer := self._tabs.candidate) and any(one.tool == "python" for one in hinted):
            self._check_indentation(buffer)

    def _take_fixes(self, found: dict[Diagnostic, tuple["Fix", ...]]) -> None:
        self._store.update(fixes={one: tuple(fix.title for fix in some) for one, some in found.items()})

    def apply_fix(self, diagnostic: Diagnostic, title: str) -> None:
        """The edits are worked out again, for the text as it is now."""
        self._navigator.show(diagnostic)
        buffer = self._tabs.current
        if buffer is None or self._tabs.mark_name(buffer) != diagnostic.file:
            return
        offered = _find_fixes([diagnostic], {diagnostic.file: buffer.editor.text()}, buffer.name).get(diagnostic, ())
        if fix := next((fix for fix in offered if fix.title == title), None):
            state = self._store.state
            assert state.candidate
            marks = state.results.marks
            rest = Marks(marks.texts, tuple(one for one in marks.diagnostics if one != diagnostic), marks.kernels)
            self._store.update(
                results_by_candidate={
                    **state.results_by_candidate,
                    state.candidate.key: dataclasses.replace(state.results, marks=rest),
                }
            )
            buffer.editor.apply_edits((edit.start, edit.end, edit.text) for edit in fix.edits)
            self._tabs.publish()

    def offer_fixes(self, line: int | None = None) -> None:
        """List the fixes for a line, counted from 0, or by default the caret's. If it has none, list all."""
        self._tabs.publish()
        buffer, state = self._tabs.current, self._store.state
        if buffer is None:
            return
        place = self._tabs.mark_name(buffer), (buffer.editor.caret_place()[0] if line is None else line + 1)
        found = _find_fixes(
            list(state.results.marks.diagnostics[:_FIXED_DIAGNOSTICS]), _texts(state), _candidate_name(state)
        )
        here = [one for one in found if (one.file, one.line) == place] or list(found)
        items = [
            Item(fix.title, f"line {one.line}", partial(self.apply_fix, one, fix.title))
            for one in here
            for fix in found[one]
        ]
        if items or line is None:
            self._picker.offer("Choose a fix" if items else "No diagnostic has a sure fix", items)

    def _margin_clicked(self, line: int) -> None:
        """While a thread is being debugged, the click sets a breakpoint instead."""
        debugging = self._store.state.debugging
        if debugging is None or not debugging.thread.active:
            self.offer_fixes(line)

    def apply_variant(self, values: dict[str, str]) -> None:
        """Put tuned values into the text as it is now."""
        if buffer := self._tabs.candidate:
            text = buffer.editor.text()
            try:
                marked = {one.name: one for one in tunables.find(text)}
                if gone := [name for name in values if name not in marked]:
                    raise tunables.TuneError(f"{gone[0]} is no longer marked for tuning. Tune again.")
            except tunables.TuneError as error:
                buffer.notices.post("tune", str(error))
                return
            buffer.editor.apply_edits((marked[name].start, marked[name].end, value) for name, value in values.items())
            self._tabs.activate(buffer)
            buffer.editor.go_to(min(marked[name].line for name in values))

    # Pastes and indentation

    def _watch_buffer(self, buffer: Buffer) -> None:
        buffer.editor.mark_clicked.connect(self._margin_clicked)
        if not buffer.editor.cuda_file:
            buffer.editor.paste_filter = partial(self._unwrap, buffer)
            self._check_indentation(buffer)

    def _unwrap(self, buffer: Buffer, pasted: str) -> str:
        code, wrapper = wrappers.unwrap(pasted)
        if wrapper:
            buffer.notices.post("paste", f"That was a {wrapper}, so only the code inside it was pasted.", tone="accent")
        if "\n" in code:
            QTimer.singleShot(0, buffer, lambda: self._check_indentation(buffer))
        return code.removeprefix("\ufeff")

    def _check_indentation(self, buffer: Buffer) -> None:
        text = buffer.editor.text()

        def tell(flattened: bool) -> None:
            if buffer not in self._tabs.buffers or buffer.editor.text() != text:
                return
            if not flattened:
                buffer.notices.dismiss("flattened")
            elif "flattened" not in buffer.notices.bars:
                note = "The indentation of this code was flattened on its way here, so Python cannot read it."
                buffer.notices.post("flattened", note, ("Restore Indentation…", partial(self.offer_repair, buffer)))

        self._tasks.call(lambda: repair.looks_flattened(text), tell)

    def offer_repair(self, buffer: Buffer | None = None) -> None:
        if (buffer := buffer or self._tabs.candidate) is None:
            return
        text = buffer.editor.text()
        repaired = repair.repair(text)
        if repaired.text == text:
            buffer.notices.post("flattened", "The indentation of this file does not look flattened.", tone="accent")
            return

        def accept() -> None:
            if buffer.editor.text() != text:  # the file was reloaded while the dialog was open
                return
            buffer.editor.set_text(repaired.text)
            buffer.notices.dismiss("flattened")
            if repaired.guessed_lines:
                lines = ", ".join(map(str, repaired.guessed_lines))
                go = ("Show", lambda: buffer.editor.go_to(repaired.guessed_lines[0]))
                buffer.notices.post("guessed", f"Indentation restored. Look over the guessed lines: {lines}.", go)
            if formatting.has_flat_cuda(repaired.text):
                note = "The CUDA in the strings is still flat. It compiles as it is, and formatting makes it readable."
                buffer.notices.post("format", note, ("Format CUDA", partial(self.format_cuda, buffer)), tone="accent")

        self.dialog = RepairDialog(self._tabs, text, repaired, self._store.state.theme)
        self.dialog.accepted.connect(accept)
        self.dialog.open()

    # Formatting

    def format_cuda(self, buffer: Buffer | None = None) -> None:
        if (buffer := buffer or self._tabs.current) is None:
            return
        text, cuda_file = buffer.editor.text(), buffer.editor.cuda_file
        buffer.notices.dismiss("format")

        def tell(message: object) -> None:
            if buffer in self._tabs.buffers:
                buffer.notices.post("format", str(message))

        def done(formatted: formatting.Formatted) -> None:
            if buffer not in self._tabs.buffers or buffer.editor.text() != text:
                tell("The text changed while it was being formatted. Format it again.")
                return
            line, _ = buffer.editor.caret_place()
            buffer.editor.apply_edits(formatted.edits)
            buffer.editor.go_to(line)
            if formatted.skipped:
                tell("\n".join(formatted.skipped))

        self._tasks.call(lambda: formatting.format_cuda(text, cuda_file), done, tell)
