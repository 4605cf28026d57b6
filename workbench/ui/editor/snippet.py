"""Inserts a snippet, and lets Tab walk through its placeholders."""

import re

from workbench.ui.editor.code_editor import CodeEditor, leading_space

_PLACEHOLDER = re.compile(r"\$(\w+)")


class SnippetWalk:
    """`$name` in a snippet is a placeholder. All uses of one name are selected together, and so are typed together."""

    def __init__(self, editor: CodeEditor, body: str, start: int, end: int) -> None:
        self._editor, self._start = editor, start
        self._tail = editor.length() - end  # the bytes after the snippet, which typing in it does not change
        self._names = list(dict.fromkeys(_PLACEHOLDER.findall(body)))
        indent = leading_space(editor.line_text(editor.line_at(start)))
        text = _PLACEHOLDER.sub(r"\1", body).replace("    ", editor.unit)
        text = re.sub(r"\n(?=.)", "\n" + indent, text)
        if editor.context_at(start).formatted:
            text = text.replace("{", "{{").replace("}", "}}")
        with editor.one_undo_step():
            editor.replace(start, end, text)
        self.ended = False
        self._select_next()

    def step(self) -> bool:
        """Go to the next placeholder. False if there is none, or if the caret has left the snippet."""
        if self.ended or not self._start <= self._editor.caret() <= self._editor.length() - self._tail:
            self.ended = True
            return False
        self._select_next()
        return True

    def _select_next(self) -> None:
        end = self._editor.length() - self._tail
        inserted = self._editor.text_between(self._start, end).encode()
        while self._names:
            uses = re.finditer(rb"\b%s\b" % self._names.pop(0).encode(), inserted)
            if spans := [(self._start + use.start(), self._start + use.end()) for use in uses]:
                self._editor.select(spans)
                return
        self._editor.select([(end, end)])
        self.ended = True
