"""Completion, signature help and hover, for whichever language is under the caret."""

import html
import re
import textwrap
from collections.abc import Callable
from typing import Any

from PySide6.QtCore import QObject, QPoint, Qt, QTimer
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QToolTip

from workbench.ui.editor import cuda_api
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.colouring import Style
from workbench.ui.editor.cuda_api import SNIPPET_MARK, Signature
from workbench.ui.editor.python_client import Kind, PythonClient
from workbench.ui.editor.snippet import SnippetWalk

_PAUSE_MS = 20  # after the key's paint, and well before the next key
_CALL_BYTES = 2000  # how far back an open call is looked for
_TIP_COLUMNS = 88
_SHOWN = 100


class Assist(QObject):
    """Gives one editor its suggestions and tips: from jedi in Python, and from `cuda_api` in CUDA."""

    def __init__(self, editor: CodeEditor, python: PythonClient, automatic: Callable[[], bool]) -> None:
        super().__init__(editor)
        self._editor, self._python, self._automatic = editor, python, automatic
        self._walk: SnippetWalk | None = None
        self._revision = 0  # an answer from an earlier revision is about text or a caret that has changed
        self._hovering = -1
        self._around: tuple[str, str] | None = None  # the text on each side of the word that `_names` are for
        self._names: list[str] | None = None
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

        def show(words: list[str] | None) -> None:
            editor.suggest(prefix, [] if words == [prefix] else words or [])

        if context.cuda:
            show(cuda_api.completions(editor.text(), before, prefix))
        elif not context.quote:
            names = self._python_names(caret - len(prefix.encode()), caret)
            if names is not None:
                fitting = [name for name in names if name.lower().startswith(prefix.lower())]
                fitting.sort(key=lambda name: (name != prefix, not name.startswith(prefix)))
                show(fitting[:_SHOWN] + ([] if before.strip() else cuda_api.snippet_items(False, prefix)))

    def _python_names(self, start: int, end: int) -> list[str] | None:
        """Every completion for the word being typed, or None until jedi has answered. jedi is asked once per word."""
        editor = self._editor
        around = editor.text_between(0, start), editor.text_between(end, editor.length())
        if around == self._around and (self._names is not None or self._python.busy):
            return self._names
        self._around, self._names = around, None

        def answered(names: list[str] | None) -> None:
            if self._around is around:
                self._names = names or []
                if editor.isVisible() and editor.caret() - len(editor.word_before_caret().encode()) == start:
                    self.complete()

        column = len(around[0].rpartition("\n")[2])
        self._python.ask("complete", "".join(around), editor.line_at(start) + 1, column, answered)
        return None

    def show_signature(self) -> None:
        editor, caret = self._editor, self._editor.caret()
        if editor.context_at(caret).cuda:
            before = editor.text_between(max(caret - _CALL_BYTES, 0), caret)
            self._show_tip(cuda_api.signature(editor.text(), before, editor.cuda_file))
        else:
            self._ask("signature", caret, lambda answer: self._show_tip(answer and Signature(*answer)))

    def insert_snippet(self, body: str, typed: str = "") -> None:
        start, end = self._editor.selections()[0]
        self._walk = SnippetWalk(self._editor, body, start - len(typed.encode()), end)

    def _ask(self, kind: Kind, position: int, show: Callable[[Any], None]) -> None:
        editor, revision, caret = self._editor, self._revision, self._editor.caret()
        line = editor.line_at(position)
        column = len(editor.text_between(editor.line_span(line)[0], position))

        def answered(answer: Any) -> None:
            if revision == self._revision and editor.isVisible() and editor.caret() == caret:
                show(answer)

        self._python.ask(kind, editor.text(), line + 1, column, answered)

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
        elif before.endswith((".", "::")) or len(editor.word_before_caret()) >= 2 or editor.suggestion() is not None:
            self.complete()

    def _insert_suggestion(self, item: str) -> None:
        editor, typed = self._editor, self._editor.word_before_caret()
        self._around = None
        if item.endswith(SNIPPET_MARK):
            bodies = cuda_api.snippets(editor.context_at(editor.caret()).cuda)
            self.insert_snippet(bodies[item.removesuffix(SNIPPET_MARK)], typed)
        else:
            start = editor.caret() - len(typed.encode())
            editor.replace(start, editor.caret(), item)
            end = start + len(item.encode())
            editor.select([(end, end)])

    def _key(self, event: QKeyEvent) -> bool:
        if event.key() == Qt.Key.Key_Escape:
            self.forget()
            self._around = None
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

        def show(code: str, prose: str) -> None:
            if self._hovering == position:
                parts = [f"<code>{html.escape(code)}</code>" if code else "", html.escape(prose)]
                markup = "".join(f"<p style='white-space:pre-wrap; margin:2px'>{part}</p>" for part in parts if part)
                QToolTip.showText(point, markup, editor)

        if here := [d for d in editor.diagnostics if position in range(*editor.span_of(d))]:
            show("", "\n".join(f"{d.tool}: {d.message}" + (f"\nHint: {d.hint}" if d.hint else "") for d in here))
            return
        start, end = editor.line_span(editor.line_at(position))
        before, after = editor.text_between(start, position), editor.text_between(position, end)
        head, tail = re.split(r"\W", before)[-1], re.split(r"\W", after)[0]
        if not tail or editor.style_at(position) in (Style.COMMENT, Style.STRING, Style.KEYWORD, Style.NUMBER):
            return
        if not editor.context_at(position).cuda:
            self._ask("hover", position, lambda answer: show(answer[0], answer[2]) if answer else None)
        elif found := cuda_api.describe(editor.text(), before.removesuffix(head), head + tail, editor.cuda_file):
            show(found.text, f"{found.about}\n{editor.resources_at(editor.line_at(position))}".strip())
