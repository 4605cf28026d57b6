"""Completion, signature help and hover, for whichever language is under the caret."""

import html
import re
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, QPoint, Qt, QTimer
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QToolTip
from shiboken6 import isValid

from workbench.ui.editor import cuda_api, languages
from workbench.ui.editor.code_editor import TYPE_MARK, CodeEditor, suggested_name
from workbench.ui.editor.colouring import Style
from workbench.ui.editor.cuda_api import SNIPPET_MARK, Signature
from workbench.ui.editor.definitions import declaration
from workbench.ui.editor.servers import clangd_answers
from workbench.ui.editor.servers.clangd_answers import Completions
from workbench.ui.editor.servers.clangd_client import Answer, ClangdClient
from workbench.ui.editor.servers.python_client import Kind, PythonClient
from workbench.ui.editor.snippet import SnippetWalk
from workbench.ui.tasks import Tasks

_PAUSE_MS = 20  # after the key's paint, and well before the next key
_PATIENCE_MS = 400  # for clangd, which is slow while a build has the processor
_CALL_BYTES = 2000  # how far back an open call is looked for
_TIP_COLUMNS = 88
_HOVER_ROWS = 14
_SHOWN = 100
_NAME_COLUMNS = 20  # the types line up after names of up to this length


@dataclass
class _Word:
    """The word that a server was asked to complete."""

    around: tuple[str, str]  # the text on each side of it
    prefix: str  # how much of it the server saw
    found: Completions | None = None
    overdue: bool = False  # so the file's own names are shown meanwhile


class Assist(QObject):
    """Gives one editor its suggestions and tips: from jedi in Python, and in CUDA from clangd or else `cuda_api`."""

    def __init__(
        self,
        editor: CodeEditor,
        python: PythonClient,
        clangd: ClangdClient,
        tasks: Tasks,
        automatic: Callable[[], bool],
    ) -> None:
        super().__init__(editor)
        self._editor, self._python, self._clangd, self._automatic = editor, python, clangd, automatic
        self._tasks = tasks
        self._walk: SnippetWalk | None = None
        self._revision = 0  # an answer from an earlier revision is about text or a caret that has changed
        self._hovering = -1
        self._word: _Word | None = None
        self._timer = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        self._timer.timeout.connect(self._after_pause)
        self._editor_keys, editor.key_filter = editor.key_filter, self._key
        editor.typed.connect(self._typed)
        editor.edited.connect(self.forget)
        editor.chosen.connect(self._insert_suggestion)
        editor.hovered.connect(self._hover)

    def forget(self) -> None:
        """Drop the answers that are still to come."""
        self._revision += 1
        self._timer.stop()

    def complete(self) -> None:
        editor = self._editor
        caret, prefix = editor.caret(), editor.word_before_caret()
        before = editor.text_between(editor.line_span(editor.line_at(caret))[0], caret).removesuffix(prefix)
        context = editor.context_at(caret)
        if (context.quote and not context.cuda) or re.match(r"\s*#\s*include", before):
            return
        found = self._completions(caret - len(prefix.encode()), prefix, before, context.cuda)
        if found is None:
            return
        types = self._with_known_names(found, before, prefix) if context.cuda else found.types
        names = [name for name in types if name.lower().startswith(prefix.lower())]
        names.sort(key=lambda name: (name != prefix, not name.startswith(prefix)))
        takes_snippets = not cuda_api.scope_before(before) if context.cuda else not before.strip()
        snippets = cuda_api.snippet_items(context.cuda, prefix) if takes_snippets else []
        width = min(max(map(len, names[:_SHOWN]), default=0), _NAME_COLUMNS)
        items = [name.ljust(width) + TYPE_MARK + types[name] if types[name] else name for name in names[:_SHOWN]]
        items += snippets
        editor.suggest(prefix, [] if names == [prefix] and not snippets else items)

    def _with_known_names(self, found: Completions, before: str, prefix: str) -> dict[str, str]:
        """clangd's names, with the usual ones first. It leaves out CUDA's intrinsics, whose names are reserved."""
        if not found.types or cuda_api.follows_built_in_vector(before):
            cxx = languages.separate(self._editor.text(), self._editor.cuda_file).cuda
            return dict.fromkeys(cuda_api.completions(cxx, before, prefix), "")
        scope = cuda_api.scope_before(before)
        known = dict.fromkeys(cuda_api.known_names(scope), "")
        if scope == ".":
            return {**{name: "" for name in known if name in found.types}, **found.types}
        if scope:
            return {**known, **found.types}
        return {**found.types, **{name: "" for name in known if name not in found.types}}

    def _completions(self, start: int, prefix: str, before: str, cuda: bool) -> Completions | None:
        """What the language's server has for the word being typed, or None until it has answered.

        It is asked once for a word, unless it had too many names to give them all.
        """
        editor, word = self._editor, self._word
        around = editor.text_between(0, start), editor.text_between(editor.caret(), editor.length())
        if word and word.around == around and prefix.startswith(word.prefix):
            if word.found is None and (cuda or self._python.busy):
                return Completions({}) if word.overdue else None
            if word.found and (word.found.complete or prefix == word.prefix):
                return word.found
        if cuda and not self._clangd.available:
            return Completions({})
        self._word = word = _Word(around, prefix if cuda else "")

        def show_if_still_typed() -> None:
            is_current = isValid(editor) and self._word is word and editor.isVisible()
            if is_current and editor.caret() - len(editor.word_before_caret().encode()) == start:
                self.complete()

        def answered(found: Completions) -> None:
            word.found = found
            show_if_still_typed()

        def stop_waiting() -> None:
            if word.found is None:
                word.overdue = True
                show_if_still_typed()

        def from_clangd(answer: Answer | None) -> None:
            if answer and answer.result:
                answered(clangd_answers.completions(answer.result, cuda_api.scope_before(before) == "."))
            else:
                answered(Completions({}, complete=False))

        def from_jedi(names: list[str] | None) -> None:
            answered(Completions(dict.fromkeys(names or (), "")))

        if cuda:
            self._clangd.ask("completion", editor, editor.caret(), from_clangd)
            QTimer.singleShot(_PATIENCE_MS, self, stop_waiting)
        else:
            column = len(around[0].rpartition("\n")[2])
            self._python.ask("complete", "".join(around), editor.line_at(start) + 1, column, from_jedi)
        return None

    def show_signature(self) -> None:
        editor, caret = self._editor, self._editor.caret()

        def from_clangd(answer: Answer | None) -> None:
            before = editor.text_between(max(caret - _CALL_BYTES, 0), caret)
            known = cuda_api.signature(editor.text(), before, editor.cuda_file)
            self._show_tip(_with_notes(clangd_answers.signature(answer and answer.result), known))

        if editor.context_at(caret).cuda:
            self._clangd.ask("signatureHelp", editor, caret, self._unless_stale(from_clangd))
        else:
            self._ask("signature", caret, lambda answer: self._show_tip(answer and Signature(*answer)))

    def insert_snippet(self, body: str, typed: str = "") -> None:
        start, end = self._editor.selections()[0]
        self._walk = SnippetWalk(self._editor, body, start - len(typed.encode()), end)

    def _ask(self, kind: Kind, position: int, show: Callable[[Any], None]) -> None:
        editor, line = self._editor, self._editor.line_at(position)
        column = len(editor.text_between(editor.line_span(line)[0], position))
        self._python.ask(kind, editor.text(), line + 1, column, self._unless_stale(show))

    def _unless_stale(self, show: Callable[[Any], None]) -> Callable[[Any], None]:
        """Wrap a callback so that it does nothing once the text or the caret has changed, or the tab has gone."""
        editor, revision, caret = self._editor, self._revision, self._editor.caret()

        def answered(answer: Any) -> None:
            if isValid(editor) and revision == self._revision and editor.isVisible() and editor.caret() == caret:
                show(answer)

        return answered

    def _typed(self, character: str) -> None:
        if character in ");\n":
            self._editor.hide_signature()
        if not (character.isalnum() or character == "_"):
            self._editor.close_suggestions()
        if self._automatic() or self._editor.suggestion() is not None:
            self._timer.start()

    def _after_pause(self) -> None:
        editor, caret = self._editor, self._editor.caret()
        if (
            not caret
            or len(editor.selections()) > 1
            or editor.style_at(caret - 1) in (Style.COMMENT, Style.STRING, Style.NUMBER)
        ):
            return
        before = editor.text_between(max(caret - 3, 0), caret)
        if before.rstrip(" ").endswith(("(", ",")):
            self.show_signature()
        elif (
            before.endswith((".", "::", "->"))
            or len(editor.word_before_caret()) >= 2
            or editor.suggestion() is not None
        ):
            self.complete()

    def _insert_suggestion(self, item: str) -> None:
        editor, typed = self._editor, self._editor.word_before_caret()
        self._word = None
        if item.endswith(SNIPPET_MARK):
            bodies = cuda_api.snippets(editor.context_at(editor.caret()).cuda)
            self.insert_snippet(bodies[item.removesuffix(SNIPPET_MARK)], typed)
        else:
            start, name = editor.caret() - len(typed.encode()), suggested_name(item)
            editor.replace(start, editor.caret(), name)
            end = start + len(name.encode())
            editor.select([(end, end)])

    def _key(self, event: QKeyEvent) -> bool:
        if event.key() == Qt.Key.Key_Escape:
            self.forget()
            self._word = None
            if self._editor.suggestion() is None:
                self._walk = None
        tab_pressed = event.key() == Qt.Key.Key_Tab
        if self._walk and tab_pressed and self._editor.suggestion() is None and self._walk.step():
            return True
        return self._editor_keys(event)

    def _show_tip(self, signature: Signature | None) -> None:
        if signature is None:
            self._editor.hide_signature()
            return
        # A space becomes a line break, so that the offsets of the active parameter still hold.
        rows = textwrap.wrap(signature.text, _TIP_COLUMNS, break_long_words=False, break_on_hyphens=False)[:6]
        text = "\n".join(rows + textwrap.wrap(signature.about, _TIP_COLUMNS))
        self._editor.show_signature(self._editor.caret(), text, signature.active)

    def _hover(self, position: int, point: QPoint) -> None:
        editor = self._editor
        self._hovering = position
        if position < 0:
            QToolTip.hideText()
            return

        def show(found: Signature | None) -> None:
            if found and self._hovering == position:
                QToolTip.showText(point, _hover_markup(found), editor)

        if here := [d for d in editor.diagnostics if position in range(*editor.span_of(d))]:
            messages = (f"{d.tool}: {d.message}" + (f"\nHint: {d.hint}" if d.hint else "") for d in here)
            show(Signature("", about="\n".join(messages)))
            return
        line = editor.line_at(position)
        start, end = editor.line_span(line)
        before, after = editor.text_between(start, position), editor.text_between(position, end)
        head, tail = re.split(r"\W", before)[-1], re.split(r"\W", after)[0]
        if not tail or editor.style_at(position) in (Style.COMMENT, Style.STRING, Style.KEYWORD, Style.NUMBER):
            return
        before, name = before.removesuffix(head), head + tail

        def show_or_look_up(found: Signature | None) -> None:
            if found:
                show(found._replace(about=f"{found.about}\n{editor.resources_at(line)}".strip()))
            elif not cuda_api.scope_before(before) or before.endswith("self."):
                look_up = partial(declaration, editor.text(), name, editor.cuda_file, line + 1)
                self._tasks.call(look_up, self._unless_stale(show))

        def from_clangd(answer: Answer | None) -> None:
            known = cuda_api.describe(editor.text(), before, name, editor.cuda_file)
            # clang declares the built-in variables with types of its own, which nvcc does not have.
            told = clangd_answers.hover(answer.result, answer.unit) if answer else None
            show_or_look_up(_with_notes(None if told and "__cuda_builtin" in told.text else told, known))

        if not editor.context_at(position).cuda:
            self._ask("hover", position, lambda answer: show_or_look_up(answer and Signature(*answer)))
        elif editor.is_read_only():  # a library's header, for which clangd would parse other includes
            from_clangd(None)
        else:
            self._clangd.ask("hover", editor, position, self._unless_stale(from_clangd))


def _with_notes(from_clangd: Signature | None, known: Signature | None) -> Signature | None:
    """clangd's declaration, with what the file or the shipped table says of it. Either may be missing."""
    if from_clangd and known:
        return from_clangd._replace(about=f"{known.about}\n{from_clangd.about}".strip())
    return from_clangd or known


def _hover_markup(found: Signature) -> str:
    """The lines are broken here, since Qt would wrap a tooltip to a narrow column."""

    def wrapped(text: str, indent: str) -> str:
        lines = [
            row
            for line in text.split("\n")
            for row in textwrap.wrap(line, _TIP_COLUMNS, subsequent_indent=indent, break_on_hyphens=False)
        ]
        return html.escape("\n".join(lines[:_HOVER_ROWS] + (["…"] if lines[_HOVER_ROWS:] else [])))

    parts = [f"<code>{wrapped(found.text, '    ')}</code>" if found.text else "", wrapped(found.about, "")]
    return "".join(f"<p style='white-space:pre; margin:2px'>{part}</p>" for part in parts if part)
