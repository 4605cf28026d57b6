"""Shades the name under the caret wherever else it is in view."""

import re

from PySide6.QtCore import QObject, QTimer

from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.colouring import Style

_PAUSE_MS = 250


class Occurrences(QObject):
    """Shades the other uses of a name in one editor, shortly after its caret or its view has moved."""

    def __init__(self, editor: CodeEditor) -> None:
        super().__init__(editor)
        self._editor, self._shaded = editor, False
        self._timer = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        self._timer.timeout.connect(self._shade)
        editor.caret_moved.connect(self._timer.start)
        editor.scrolled.connect(self._timer.start)

    def _shade(self) -> None:
        editor = self._editor
        word, lines, spans = editor.word_at_caret(), editor.lines_in_view(), []
        if word.isidentifier() and lines:
            start = editor.line_span(lines[0])[0]
            text = editor.text_between(start, min(editor.line_span(lines[-1])[1], start + 20_000)).encode()
            found = re.finditer(rb"(?<![\w\x80-\xff])%s(?![\w\x80-\xff])" % re.escape(word.encode()), text)
            spans = [(start + one.start(), start + one.end()) for one in found]
        shaded = len(spans) > 1 and editor.style_at(spans[0][0]) not in (Style.KEYWORD, Style.TYPE)
        if shaded or self._shaded:
            self._shaded = shaded
            editor.set_spans("occurrence", spans if shaded else ())
