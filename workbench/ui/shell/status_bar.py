"""The bottom line: background work on the left, the caret and the file's form on the right."""

from PySide6.QtWidgets import QStatusBar

from workbench.source import encoding
from workbench.source.local_files import DATA_SUFFIXES
from workbench.ui import widgets
from workbench.ui.documents.tabs import Tabs
from workbench.ui.model.state import State, Store

_LINE_ENDS = {"\n": "LF", "\r\n": "CRLF", "\r": "CR"}


class StatusBar(QStatusBar):
    """Shows header precompilation, unusual run modes, the caret's place, and the file's language and encoding."""

    def __init__(self, store: Store, tabs: Tabs) -> None:
        super().__init__(sizeGripEnabled=False)
        self._tabs = tabs
        self.background, self.modes, self.place, self.form = (widgets.label() for _ in range(4))
        self.addWidget(self.background, 1)
        for widget in (self.modes, self.place, self.form):
            self.addPermanentWidget(widget)
        # A width that changes with the column would lay the window out again on every key.
        self.place.setFixedWidth(self.fontMetrics().horizontalAdvance("Line 00000, column 0000"))
        self.place.setFixedHeight(self.fontMetrics().height() + 2)  # or each key lays the window out again
        tabs.caret_moved.connect(self._render_caret)
        tabs.changed.connect(self._render_caret)
        store.watch(lambda state: (state.preparing, state.options, state.host, state.connection), self._render)

    def _render(self, state: State) -> None:
        stage = state.preparing
        share = f" ({stage.fraction:.0%})" if stage and stage.fraction is not None else ""
        self.background.setText(f"{stage.text}{share}. This is done once; you can work meanwhile." if stage else "")
        options = state.options
        modes = (
            f"{state.host.login}: {state.connection or 'connected'}" if state.host else None,
            "Standard build" if options.stock_build else None,
            "Statistical check" if options.check.random != "same" else None,
            options.arch,
        )
        self.modes.setText("  ·  ".join(filter(None, modes)))

    def _render_caret(self) -> None:
        buffer = self._tabs.current
        if buffer is None:
            self.place.clear()
            self.form.clear()
            return
        editor = buffer.editor
        line, column = editor.caret_place()
        self.place.setText(f"Line {line}, column {column}")
        language = "CUDA C++" if editor.context_at(editor.caret()).cuda else "Python"
        if buffer.name.endswith(DATA_SUFFIXES) and buffer is not self._tabs.candidate:
            language = "Text"
        self.form.setText(f"{language}     {encoding.title(buffer.encoding)}     {_LINE_ENDS[buffer.newline]}")
