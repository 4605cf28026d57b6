"""Go to Definition, Find References and Rename, across the tabs: with clangd in C++, and with jedi in Python."""

import itertools
import keyword
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QTimer
from PySide6.QtWidgets import QToolTip

from workbench.source.cxx import lexer, lookup
from workbench.source.python_text import Lines
from workbench.ui.dialogs.picker import Item, Picker
from workbench.ui.documents.buffer import Buffer
from workbench.ui.documents.files import Files
from workbench.ui.documents.tabs import Tabs
from workbench.ui.editor import bound_names, languages
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.definitions import definition
from workbench.ui.editor.scintilla import byte_length
from workbench.ui.editor.servers import clangd_answers
from workbench.ui.editor.servers.clangd_client import Answer, ClangdClient
from workbench.ui.editor.servers.cxx_unit import FileId, OpenFile, Part, Place, Project
from workbench.ui.editor.servers.python_client import PythonClient
from workbench.ui.shell.navigator import Navigator
from workbench.ui.tasks import Tasks

_WAITING = "Waiting for clangd. It reads the headers first, which takes a few seconds."
_PATIENCE_MS = 700  # after which the wait is announced
_LISTED_LINES = 8


class _Caret:
    """The name under the caret when a command was given. An answer is used only while the caret is still there.

    The answer to a rename needs only the same tab and the same text.
    """

    def __init__(self, buffer: Buffer) -> None:
        editor = buffer.editor
        self.renaming = False
        self.buffer, self.text, self.name = buffer, editor.text(), editor.word_at_caret()
        self.position, self.line_and_column = editor.caret(), editor.caret_place()
        self.offset = len(editor.text_between(0, self.position)) - len(editor.word_before_caret())
        self.cxx = languages.separate(self.text, editor.cuda_file).cuda
        self.in_cxx = self.cxx.startswith(self.name, self.offset)


class Symbols(QObject):
    """Carries out the commands on the name under the caret, and owns the window's clangd."""

    def __init__(
        self, tabs: Tabs, files: Files, navigator: Navigator, picker: Picker, python: PythonClient, tasks: Tasks
    ) -> None:
        super().__init__(tabs)
        self._tabs, self._files, self._navigator, self._picker, self._python = tabs, files, navigator, picker, python
        self.clangd = ClangdClient(self, tasks, self._project_of)
        self._patience = QTimer(self, singleShot=True, interval=_PATIENCE_MS)
        self._patience.timeout.connect(lambda: tabs.notices.post("clangd", _WAITING, tone="accent"))

    # Definitions

    def go_to_definition(self) -> None:
        """Until clangd has read the headers, a plain name is looked up in the text, which needs no wait."""
        if (caret := self._caret()) is None:
            return
        is_qualified = caret.text.endswith((".", "->", "::"), 0, caret.offset)
        in_text = not is_qualified and definition(caret.text, caret.name, caret.buffer.editor.cuda_file)

        def answered(answer: Answer | None) -> None:
            if places := _locations(answer):
                self._jump(places[0])
            else:
                self._navigator.go_to_definition()

        if caret.in_cxx:
            self._ask_clangd("definition", caret, answered, wait=not in_text)
        else:
            answered(None)

    # References

    def find_references(self) -> None:
        if (caret := self._caret()) is None:
            return

        def from_clangd(answer: Answer | None) -> None:
            if answer and (places := _locations(answer)):
                parts = list(answer.unit.parts.values())
                self._list(f"Uses of {caret.name}", [*places, *_python_mentions(parts, places, caret.name)], parts)
            else:
                self._list(f"Everywhere that {caret.name} is written", _written(caret), [_part_of(caret)])

        def from_jedi(places: list[Place], _: bool) -> None:
            self._list(f"Uses of {caret.name}", places or _written(caret), [_part_of(caret)])

        if (position := _cxx_position(caret)) is not None:
            self._ask_clangd("references", caret, from_clangd, position, context={"includeDeclaration": True})
        else:
            self._ask_jedi(caret, from_jedi)

    def _list(self, prompt: str, places: Sequence[Place], parts: Sequence[Part]) -> None:
        items = []
        for part in parts:
            lines = Lines(part.text)
            for place in sorted({place for place in places if place.file == part.file}):
                start = max(place.column - 50, 0)
                code = ("…" if start else "") + lines.line(place.line + 1)[start : start + 160].strip()
                where = f"{part.name}:{place.line + 1}" if len(parts) > 1 else f"line {place.line + 1}"
                items.append(Item(code, where, partial(self._jump, place)))
        self._picker.offer(f"{prompt}: {len(items)}", items)

    # Renaming

    def rename(self) -> None:
        if (caret := self._caret()) is None or caret.buffer.editor.is_read_only():
            return

        def offer(new: str) -> list[Item]:
            if not new.isidentifier() or new == caret.name:
                return []
            return [Item(f"Rename {caret.name} to {new}", "Enter", partial(self._rename, caret, new))]

        self._picker.present(f"A new name for {caret.name}", offer)
        self._picker.field.setText(caret.name)
        self._picker.field.selectAll()

    def _rename(self, caret: _Caret, new: str) -> None:
        caret.renaming = True
        caret.buffer.notices.dismiss("rename")

        def from_clangd(answer: Answer | None) -> None:
            if answer is None:
                self._refuse(caret, "That needs clangd, which is not running. Ctrl+Shift+L selects every occurrence.")
            elif answer.error:
                self._refuse(caret, _reason(answer))
            else:
                self._rename_in_cxx(caret, new, answer)

        def from_jedi(places: list[Place], is_own: bool) -> None:
            python = languages.separate(caret.text, False).python
            if not is_own:
                self._refuse(caret, "This file does not define it.")
            elif re.search(rf"(?<![\w.]){new}\b(?!=[^=])", re.sub(r"#.*", "", python)):
                self._refuse(caret, f"The file already uses the name {new}.")
            else:
                self._replace(caret, new, places, [_part_of(caret)])

        if (position := _cxx_position(caret)) is not None:
            self._ask_clangd("rename", caret, from_clangd, position, newName=new)
        elif keyword.iskeyword(new):
            self._refuse(caret, f"{new} is a keyword.")
        else:
            self._ask_jedi(caret, from_jedi)

    def _rename_in_cxx(self, caret: _Caret, new: str, renamed: Answer) -> None:
        """Uses that clangd cannot make sense of stay as they are, and the user is told of them."""
        changes = (renamed.result or {}).get("changes", {})
        found = (renamed.place(uri, edit["range"]["start"]) for uri, edits in changes.items() for edit in edits)
        places, parts = [place for place in found if place], list(renamed.unit.parts.values())

        def apply(tokens: Answer | None) -> None:
            unresolved = clangd_answers.unresolved(tokens and tokens.result, renamed.unit, caret.name)
            left = [place for place in unresolved if place not in places]
            if self._replace(caret, new, [*places, *_python_mentions(parts, places, caret.name)], parts) and left:
                names = {part.file: f" of {part.name}" if len(parts) > 1 else "" for part in parts}
                lines = list(dict.fromkeys(f"line {place.line + 1}{names[place.file]}" for place in left))
                listed = ", ".join(lines[:_LISTED_LINES]) + (", …" if lines[_LISTED_LINES:] else "")
                note = f"Renamed, but clangd cannot tell what {caret.name} means at {listed}. Those are unchanged."
                caret.buffer.notices.post("rename", note, ("Show", partial(self._jump, left[0])))

        self._ask_clangd("semanticTokens/full", caret, apply)

    def _replace(self, caret: _Caret, new: str, places: Sequence[Place], parts: Sequence[Part]) -> bool:
        """Change every place or none. A file that is not open gets a tab, and nothing is saved."""
        texts = {part.file: part.text for part in parts}
        edits: list[tuple[Buffer, list[tuple[int, int, str]]]] = []
        for file in dict.fromkeys(place.file for place in places):
            buffer = self._buffer(file) if file in texts else None
            if buffer is None or buffer.editor.is_read_only():
                return self._refuse(caret, "It is also used in a file that cannot be edited here.")
            lines = Lines(buffer.editor.text())
            starts = {lines.offset(place.line + 1, place.column + 1) for place in places if place.file == file}
            if lines.text != texts[file] or not all(lines.text.startswith(caret.name, start) for start in starts):
                return self._refuse(caret, "The text has changed meanwhile, or Python puts this name together.")
            edits.append((buffer, [(start, start + len(caret.name), new) for start in starts]))
        if not edits:
            return self._refuse(caret, "No use of it was found.")
        for buffer, changes in edits:
            buffer.editor.apply_edits(changes)
        self._tabs.activate(caret.buffer)
        count = sum(len(changes) for _, changes in edits)
        files = f", in {len(edits)} files" if edits[1:] else ""
        self._tell(caret, f"Renamed in {count} place{'s' if count > 1 else ''}{files}.")
        return True

    def _refuse(self, caret: _Caret, reason: str) -> bool:
        self._tabs.activate(caret.buffer)
        caret.buffer.notices.post("rename", f"{caret.name} was not renamed. {reason}")
        return False

    # Asking

    def _caret(self) -> _Caret | None:
        buffer = self._tabs.current
        return _Caret(buffer) if buffer and buffer.editor.word_at_caret().isidentifier() else None

    def _still_applies(self, caret: _Caret) -> bool:
        """Whether an answer that has just come can be used. The user is told of a rename that cannot."""
        buffer = caret.buffer
        if buffer is self._tabs.current and buffer.editor.text() == caret.text:
            return caret.renaming or buffer.editor.caret() == caret.position
        if caret.renaming and buffer in self._tabs.buffers:
            buffer.notices.post("rename", f"{caret.name} was not renamed. The text or the tab has changed meanwhile.")
        return False

    def _ask_clangd(
        self,
        method: str,
        caret: _Caret,
        then: Callable[[Answer | None], None],
        position: int | None = None,
        wait: bool = True,
        **parameters: object,
    ) -> None:
        def answered(answer: Answer | None) -> None:
            self._patience.stop()
            self._tabs.notices.dismiss("clangd")
            if self._still_applies(caret):
                then(answer)

        if wait:
            self._patience.start()
        at = caret.position if position is None else position
        self.clangd.ask(method, caret.buffer.editor, at, answered, wait, **parameters)

    def _ask_jedi(self, caret: _Caret, then: Callable[[list[Place], bool], None]) -> None:
        def answered(answer: tuple[list[tuple[int, int]], bool] | None) -> None:
            uses, is_own = answer or ([], False)
            if self._still_applies(caret):
                then([Place(caret.buffer.key, line - 1, column) for line, column in uses], is_own)

        line, column = caret.line_and_column
        self._python.ask("references", caret.text, line, column - 1, answered)

    def _tell(self, caret: _Caret, text: str) -> None:
        editor = caret.buffer.editor
        QToolTip.showText(editor.point_of(editor.caret()), text, editor)

    # Files

    def _project_of(self, editor: CodeEditor) -> Project:
        buffers, candidate = self._tabs.buffers, self._tabs.candidate
        asked = next(buffer for buffer in buffers if editor in buffer.editors)
        neighbours = tuple(_open_file(buffer) for buffer in buffers if buffer.editor.cuda_file)
        return Project(_open_file(asked), _open_file(candidate) if candidate and editor.cuda_file else None, neighbours)

    def _buffer(self, file: FileId) -> Buffer | None:
        if isinstance(file, Path):
            return self._files.open(file) if file.is_absolute() else None
        return next((buffer for buffer in self._tabs.buffers if buffer.key == file), None)

    def _jump(self, place: Place) -> None:
        self._navigator.remember_place()
        if buffer := self._buffer(place.file):
            self._tabs.activate(buffer)
            buffer.editor.go_to(place.line + 1, place.column + 1)


def _open_file(buffer: Buffer) -> OpenFile:
    return OpenFile(buffer.key, buffer.home, buffer.editor.text(), buffer.editor.cuda_file, buffer.stored_files)


def _part_of(caret: _Caret) -> Part:
    return Part(caret.buffer.key, caret.buffer.name, caret.text, caret.buffer.editor.cuda_file)


def _places(part: Part, offsets: Iterable[int]) -> list[Place]:
    positions = map(Lines(part.text).position, offsets)
    return [Place(part.file, line - 1, column - 1) for line, column in positions]


def _locations(answer: Answer | None) -> list[Place]:
    if answer is None or not answer.result:
        return []
    return [place for one in answer.result if (place := answer.place(one["uri"], one["range"]["start"]))]


def _written(caret: _Caret) -> list[Place]:
    """Each place where the name stands as a word in the caret's language, whatever it means there."""
    text = lexer.code_only(caret.cxx) if caret.in_cxx else caret.text
    return _places(_part_of(caret), (found.start() for found in re.finditer(rf"\b{caret.name}\b", text)))


def _cxx_position(caret: _Caret) -> int | None:
    """Where to ask clangd: at the caret, or at the C++ function that Python calls there. None for a Python name."""
    if caret.in_cxx:
        return caret.position
    functions = lookup.functions(caret.cxx, caret.name)
    if functions and caret.offset in bound_names.mentions(caret.text, caret.name):
        return byte_length(caret.text[: functions[0].name_start])
    return None


def _python_mentions(parts: Sequence[Part], uses: Sequence[Place], name: str) -> list[Place]:
    """Where Python names the symbol that has these uses in C++, if that is a bound function."""
    declarations = itertools.chain.from_iterable(
        _places(part, (one.name_start for one in lookup.functions(part.cxx, name) if not one.nested)) for part in parts
    )
    if not set(declarations) & set(uses):
        return []
    python_parts = (part for part in parts if not part.cuda_file)
    return [place for part in python_parts for place in _places(part, bound_names.mentions(part.text, name))]


def _reason(refusal: Answer) -> str:
    """clangd's reason, with the user's line in place of the line of clangd's document."""

    def own_line(found: re.Match[str]) -> str:
        place = refusal.unit.place(int(found[1]) - 1, 0)
        return f"at line {place.line + 1}" if place else "in a header"

    reason = refusal.error.removeprefix("Cannot rename symbol: ")
    return "clangd says: " + re.sub(r"in \S+\.cu:(\d+):\d+", own_line, reason) + "."
