"""The adapter for Scintilla. Positions are UTF-8 byte offsets, and lines count from 0."""

import contextlib
import ctypes
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

from PySide6.QtCore import QByteArray, QEvent, QObject, QPoint, Qt, QUrl, Signal
from PySide6.QtGui import QContextMenuEvent, QKeyEvent, QWheelEvent
from PySide6.QtWidgets import QFrame, QVBoxLayout, QWidget
from pyside6_scintilla import Scintilla as Sci
from pyside6_scintilla import ScintillaEdit

from workbench.ui.editor import colouring
from workbench.ui.editor import scintilla_look as look
from workbench.ui.editor.cost_margin import CostMargin
from workbench.ui.model.theme import Theme

Command = Literal[
    "Undo",
    "Redo",
    "CutAllowLine",
    "CopyAllowLine",
    "Paste",
    "SelectAll",
    "LineDelete",
    "SelectionDuplicate",
]
_TEXT_CHANGES = Sci.ModificationFlags.InsertText | Sci.ModificationFlags.DeleteText
_BRACES = frozenset(b"()[]{}")


def _decode(data: QByteArray) -> str:
    return bytes(data.data()).decode("utf-8", "replace")


def byte_length(text: str) -> int:
    return len(text.encode("utf-8", "replace"))


class TextView(QWidget):
    """A highlighted text widget. It wraps Scintilla, so that the rest of the window needs none of its API."""

    edited = Signal()
    typed = Signal(str)
    caret_moved = Signal()
    modified_changed = Signal()
    resized = Signal()
    hovered = Signal(int, QPoint)  # the position, or -1 when the pointer moves on; the point on the screen
    mark_clicked = Signal(int)  # the line
    chosen = Signal(str)  # from the list of suggestions
    file_dropped = Signal(str)
    menu_requested = Signal(QPoint)
    scrolled = Signal()
    edit_refused = Signal()  # because the text is read-only
    scrolled_sideways = Signal()
    zoomed = Signal(int)  # steps, from the wheel

    # These two belong to the class, because Scintilla tells every view of a text what one of them does.
    _own_edit = False
    _folding = False  # a new fold makes Scintilla ask for the styles of the lines below it

    def __init__(self, cuda_file: bool = False) -> None:
        super().__init__()
        self.cuda_file = cuda_file
        self.key_filter: Callable[[QKeyEvent], bool] = lambda _: False
        self.paste_filter: Callable[[str], str] = lambda text: text
        self._typing_at_several_carets = False  # an undo step is open
        self._painted = False  # until then the view has no size to scroll by
        self._suggested: Sequence[str] = ()
        self._sci = sci = ScintillaEdit(self)
        self.setFocusProxy(sci)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(sci)
        sci.setFrameShape(QFrame.Shape.NoFrame)
        look.configure(sci)
        self.cost_margin = CostMargin(sci)
        sci.setModEventMask(_TEXT_CHANGES | Sci.ModificationFlags.InsertCheck)
        sci.installEventFilter(self)
        sci.viewport().installEventFilter(self)
        sci.styleNeeded.connect(self._style)
        sci.modified.connect(self._modified)
        sci.updateUi.connect(self._updated)
        sci.charAdded.connect(self._char_added)
        sci.savePointChanged.connect(self.modified_changed)
        sci.modifyAttemptReadOnly.connect(self.edit_refused)
        sci.resized.connect(self.resized)
        sci.dwellStart.connect(self._dwell_started)
        sci.dwellEnd.connect(self._dwell_ended)
        sci.marginClicked.connect(self._margin_clicked)
        sci.autoCompleteSelection.connect(self._suggestion_taken)
        sci.uriDropped.connect(self._uri_dropped)

    @property
    def input_widget(self) -> QWidget:
        """The widget that takes the keys."""
        return self._sci

    def set_look(self, theme: Theme, font_size: int, wrap: bool, margins: bool = True) -> None:
        look.apply(self._sci, theme, font_size, wrap)
        if not margins:
            self._sci.setMargins(0)

    # Text

    def text(self) -> str:
        return self.text_between(0, self.length())

    def text_between(self, start: int, end: int) -> str:
        return self._bytes(start, end).decode("utf-8", "replace")

    def length(self) -> int:
        return self._sci.length()

    def load(self, text: str, read_only: bool = False) -> None:
        """Start afresh: no undo history, and nothing to save."""
        self._end_typing_step()
        self._sci.setReadOnly(False)
        self.replace(0, self.length(), text)
        self._sci.emptyUndoBuffer()
        self._sci.setSavePoint()
        self._sci.setReadOnly(read_only)
        self._sci.setEndAtLastLine(read_only)  # a message under the last line needs room
        self._sci.gotoPos(0)
        self.forget_width()

    def share_text_of(self, other: "TextView") -> None:
        """Become another view of the same text and undo history."""
        self._sci.setDocPointer(other._sci.docPointer())
        self._sci.setEndAtLastLine(other.is_read_only())

    def forget_width(self) -> None:
        """Scintilla scrolls as far as the longest line that it has ever drawn, unless it is told to start over."""
        self._sci.setScrollWidth(1)

    def replace(self, start: int, end: int, text: str) -> None:
        data = text.encode("utf-8", "replace")
        self._sci.setTargetRange(start, end)
        TextView._own_edit = True
        try:
            self._send_bytes(Sci.Message.ReplaceTargetMinimal, len(data), data)
        finally:
            TextView._own_edit = False

    @contextlib.contextmanager
    def one_undo_step(self) -> Iterator[None]:
        self._end_typing_step()
        self._sci.beginUndoAction()
        try:
            yield
        finally:
            self._sci.endUndoAction()

    def command(self, name: Command) -> None:
        self._end_typing_step()
        self._sci.send(Sci.Message[name])

    def _group_typing(self, event: QKeyEvent) -> None:
        """Scintilla joins typed letters into one undo step only at a single caret. This does so at several."""
        is_typing = event.text().isprintable() or event.key() == Qt.Key.Key_Backspace
        if not event.text() and event.key() == Qt.Key.Key_Shift:
            return
        if not (event.text() and is_typing and self._sci.selections() > 1):
            self._end_typing_step()
        elif not self._typing_at_several_carets:
            self._typing_at_several_carets = True
            self._sci.beginUndoAction()

    def _end_typing_step(self) -> None:
        if self._typing_at_several_carets:
            self._typing_at_several_carets = False
            self._sci.endUndoAction()

    def is_read_only(self) -> bool:
        return self._sci.readOnly()

    def is_modified(self) -> bool:
        return self._sci.modify()

    def mark_saved(self) -> None:
        self._end_typing_step()
        self._sci.setSavePoint()

    def set_indentation(self, tabs: bool, width: int) -> None:
        self._sci.setUseTabs(tabs)
        self._sci.setIndent(width)

    # Places

    def line_count(self) -> int:
        return self._sci.lineCount()

    def line_at(self, position: int) -> int:
        return self._sci.lineFromPosition(position)

    def line_span(self, line: int) -> tuple[int, int]:
        return self._sci.positionFromLine(line), self._sci.lineEndPosition(line)

    def line_text(self, line: int) -> str:
        return self.text_between(*self.line_span(line))

    def position_of(self, line: int, character: int) -> int:
        """The position of a character of a line. A line or character out of range is clamped."""
        line = max(0, min(line, self.line_count() - 1))
        return self.line_span(line)[0] + byte_length(self.line_text(line)[: max(character, 0)])

    def context_at(self, position: int) -> colouring.Context:
        line = self.line_at(position)
        start = self.line_span(line)[0]
        self._style(start)
        return colouring.context_after(self._bytes(start, position), self._context_before(line))

    def style_at(self, position: int) -> colouring.Style:
        self._style(position + 1)
        return colouring.Style(self._sci.styleAt(position))

    def point_of(self, position: int) -> QPoint:
        """The point on the screen just under a position."""
        sci = self._sci
        point = QPoint(sci.pointXFromPosition(position), sci.pointYFromPosition(position) + sci.textHeight(0))
        return sci.viewport().mapToGlobal(point)

    def columns_on_screen(self) -> int:
        margins = sum(self._sci.marginWidthN(margin) for margin in range(self._sci.margins()))
        return (self._sci.viewport().width() - margins) * 10 // max(self._sci.textWidth(0, "n" * 10), 1)

    def first_column_on_screen(self) -> int:
        return self._sci.xOffset() * 10 // max(self._sci.textWidth(0, "n" * 10), 1)

    # Selections

    def caret(self) -> int:
        return self._sci.currentPos()

    def selections(self) -> list[tuple[int, int]]:
        sci = self._sci
        return sorted((sci.selectionNStart(i), sci.selectionNEnd(i)) for i in range(sci.selections()))

    def select(self, spans: Sequence[tuple[int, int]]) -> None:
        for number, (anchor, caret) in enumerate(spans):
            (self._sci.addSelection if number else self._sci.setSelection)(caret, anchor)
        self._sci.chooseCaretX()
        self._sci.scrollCaret()
        self._updated(Sci.Update.Selection)  # Scintilla reports only the user's own moves

    def reveal(self, start: int, end: int) -> None:
        """Select a span, unfold it, and bring it to the middle if it is near an edge or beyond."""
        sci, line = self._sci, self.line_at(start)
        sci.ensureVisible(line)
        in_view = 0 <= sci.visibleFromDocLine(line) - sci.firstVisibleLine() < sci.linesOnScreen() - 3
        self.select([(start, end)])
        if not in_view:
            sci.verticalCentreCaret()
        x, width = sci.pointXFromPosition(end), sci.viewport().width()
        if sci.xOffset() and not width // 4 < x < width * 3 // 4:
            middle = sci.xOffset() + x - width // 2
            sci.setXOffset(middle if middle > width // 3 else 0)

    def _scroll_for_first_paint(self) -> None:
        """Start from the top, and scroll only as far as it takes to show the caret with some lines below it."""
        if self.caret():
            row, rows = self._sci.visibleFromDocLine(self.line_at(self.caret())), self._sci.linesOnScreen()
            last_page = self._sci.visibleFromDocLine(self.line_count()) - rows
            self._sci.setFirstVisibleLine(0 if row < rows - 3 else max(min(row - rows // 2, last_page + 3), 0))
            self._sci.setXOffset(0)
            self._sci.scrollCaret()

    def lines_in_view(self) -> range:
        top = self._sci.firstVisibleLine()
        first, last = (self._sci.docLineFromVisible(row) for row in (top, top + self._sci.linesOnScreen()))
        return range(first, min(last + 1, self.line_count()))

    def scroll_to(self, line: int) -> None:
        self._painted = True  # so that the first paint does not choose another line
        self._sci.setFirstVisibleLine(self._sci.visibleFromDocLine(line))

    def select_occurrences(self, every: bool) -> None:
        """A whole word, or a bare caret in one, matches only whole words."""
        sci = self._sci
        if sci.selectionEmpty():
            sci.multipleSelectAddNext()  # which selects the word
            if not every:
                return
        whole_word = sci.isRangeWord(sci.selectionStart(), sci.selectionEnd())
        sci.targetWholeDocument()
        sci.setSearchFlags(Sci.FindOption.MatchCase | (Sci.FindOption.WholeWord if whole_word else 0))
        (sci.multipleSelectAddEach if every else sci.multipleSelectAddNext)()

    # Folds

    def fold_all(self, folded: bool) -> None:
        self._style(self.length())
        self._sci.foldAll(Sci.FoldAction.Contract if folded else Sci.FoldAction.Expand)

    def toggle_fold(self, line: int) -> None:
        self._style(self.length())
        self._sci.toggleFold(line)

    def is_line_shown(self, line: int) -> bool:
        return self._sci.lineVisible(line)

    # Decorations

    def set_spans(self, kind: str, spans: Iterable[tuple[int, int]]) -> None:
        """Underline or highlight spans. `kind` is a severity, "match" or "occurrence"."""
        self._sci.setIndicatorCurrent(look.INDICATORS[kind])
        self._sci.indicatorClearRange(0, self.length())
        for start, end in spans:
            self._sci.indicatorFillRange(start, end - start)

    def has_span(self, kind: str, position: int) -> bool:
        return bool(self._sci.indicatorValueAt(look.INDICATORS[kind], position))

    def set_messages(self, messages: dict[int, tuple[str, str]]) -> None:
        """Put a margin mark on each line and a message under it. The values are (severity, message)."""
        sci = self._sci
        caret_line = self.line_at(self.caret())
        row = sci.visibleFromDocLine(caret_line) - sci.firstVisibleLine()
        sci.annotationClearAll()
        for marker in look.MARKERS.values():
            sci.markerDeleteAll(marker)
        for line, (severity, message) in messages.items():
            if severity in look.MARKERS:
                sci.markerAdd(line, look.MARKERS[severity])
            sci.annotationSetText(line, message)
            sci.annotationSetStyle(line, look.MESSAGE_STYLES[severity])
        if 0 <= row < sci.linesOnScreen():  # the line that is being typed stays where it is
            sci.setFirstVisibleLine(max(sci.visibleFromDocLine(caret_line) - row, 0))

    def message_under(self, line: int) -> str:
        return _decode(self._sci.annotationText(line))

    def has_margin_mark(self, severity: str, line: int) -> bool:
        return bool(self._sci.markerGet(line) >> look.MARKERS[severity] & 1)

    def highlight_lines(self, lines: Iterable[int]) -> None:
        self._sci.markerDeleteAll(look.LINE_MARKER)
        for line in lines:
            self._sci.markerAdd(line, look.LINE_MARKER)

    def set_breakpoints(self, lines: Iterable[int]) -> None:
        self._sci.markerDeleteAll(look.BREAKPOINT_MARKER)
        for line in lines:
            self._sci.markerAdd(line, look.BREAKPOINT_MARKER)

    def has_breakpoint(self, line: int) -> bool:
        return bool(self._sci.markerGet(line) >> look.BREAKPOINT_MARKER & 1)

    def is_highlighted(self, line: int) -> bool:
        return bool(self._sci.markerGet(line) >> look.LINE_MARKER & 1)

    def set_notes(self, notes: dict[int, tuple[str, str]]) -> None:
        """Put a note at the end of each line. The values are (text, tone): "warning", "quiet" or "plain"."""
        self._sci.eOLAnnotationClearAll()
        for line, (text, tone) in notes.items():
            self._sci.eOLAnnotationSetText(line, text)
            self._sci.eOLAnnotationSetStyle(line, look.MESSAGE_STYLES.get(tone, look.NOTE_STYLE))

    def note_after(self, line: int) -> str:
        return _decode(self._sci.eOLAnnotationText(line))

    def suggest(self, typed: str, words: Sequence[str]) -> None:
        if not words:
            self._sci.autoCCancel()
        elif not (self._sci.autoCActive() and words == self._suggested):  # a new list is a new window
            self._suggested = words
            self._sci.autoCShow(byte_length(typed), "\n".join(words))

    def suggestion(self) -> str | None:
        """The selected suggestion, while the list shows."""
        return _decode(self._sci.autoCCurrentText()) if self._sci.autoCActive() else None

    def suggestions(self) -> Sequence[str]:
        """The whole list, while it shows."""
        return self._suggested if self._sci.autoCActive() else ()

    def close_suggestions(self) -> None:
        self._sci.autoCCancel()

    def show_signature(self, position: int, text: str, highlight: tuple[int, int]) -> None:
        self._sci.callTipShow(position, text)
        self._sci.callTipSetHlt(byte_length(text[: highlight[0]]), byte_length(text[: highlight[1]]))

    def hide_signature(self) -> None:
        self._sci.callTipCancel()

    def is_signature_shown(self) -> bool:
        return self._sci.callTipActive()

    # What Scintilla tells us

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress:
            self._group_typing(event)
            return self.key_filter(event)
        if event.type() in (QEvent.Type.MouseButtonPress, QEvent.Type.FocusOut):
            self._end_typing_step()
        if event.type() == QEvent.Type.Paint and not self._painted:
            self._painted = True
            self._scroll_for_first_paint()
        if isinstance(event, QContextMenuEvent):
            self.menu_requested.emit(event.globalPos())
            return True
        if isinstance(event, QWheelEvent) and event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            if turned := event.angleDelta().y():
                self.zoomed.emit(1 if turned > 0 else -1)
            return True
        return False

    def _bytes(self, start: int, end: int) -> bytes:
        if end <= start:
            return b""
        return ctypes.string_at(self._sci.send(Sci.Message.GetRangePointer, start, end - start), end - start)

    def _send_bytes(self, message: int, argument: int, data: bytes) -> None:
        look.send_bytes(self._sci, message, argument, data)

    def _context_before(self, line: int) -> colouring.Context:
        return colouring.Context.unpack(self._sci.lineState(line - 1)) if line else colouring.start(self.cuda_file)

    def _style(self, until: int) -> None:
        sci = self._sci
        if until <= sci.endStyled() or TextView._folding:
            return
        first = self.line_at(sci.endStyled())
        start, last = sci.positionFromLine(first), self.line_at(until - 1)
        text = self._bytes(start, sci.positionFromLine(last) + sci.lineLength(last))
        lines = list(colouring.colour_lines(text, self._context_before(first)))
        styles = b"".join(coloured.styles for _, _, coloured in lines)
        sci.startStyling(start, 0)
        self._send_bytes(Sci.Message.SetStylingEx, len(styles), styles)
        TextView._folding = True
        for number, (line, _, coloured) in enumerate(lines, first):
            sci.setLineState(number, coloured.after.pack())
            sci.setFoldLevel(number, look.fold_level(coloured.fold_level, coloured.opens_fold, blank=not line.strip()))
        TextView._folding = False

    def _modified(self, kind: int, _position: int, _length: int, lines_added: int, text: QByteArray, *_: int) -> None:
        if kind & Sci.ModificationFlags.InsertCheck:
            if not TextView._own_edit and text.size() > 4:
                arriving = _decode(text)
                if (wanted := self.paste_filter(arriving)) != arriving:
                    data = wanted.encode("utf-8", "replace")
                    self._send_bytes(Sci.Message.ChangeInsertion, len(data), data)
        elif kind & _TEXT_CHANGES:
            if lines_added:
                look.fit_line_numbers(self._sci)
            self.edited.emit()

    def _updated(self, what: int) -> None:
        if what & (Sci.Update.Content | Sci.Update.Selection):
            sci, caret = self._sci, self.caret()
            brace = next((p for p in (caret - 1, caret) if sci.charAt(p) in _BRACES), -1)
            partner = sci.braceMatch(brace, 0) if brace >= 0 else -1
            sci.braceHighlight(brace if partner >= 0 else -1, partner)
            self.caret_moved.emit()
        elif what & Sci.Update.VScroll:
            self.scrolled.emit()
        if what & Sci.Update.HScroll:
            self.scrolled_sideways.emit()

    def matching_brace(self, position: int) -> int | None:
        self._style(self.length())
        partner = self._sci.braceMatch(position, 0)
        return partner if partner >= 0 else None

    def _char_added(self, code: int) -> None:
        if code > 0:
            self.typed.emit(chr(code))

    def _dwell_started(self, x: int, y: int) -> None:
        self.hovered.emit(self._sci.charPositionFromPointClose(x, y), self._sci.viewport().mapToGlobal(QPoint(x, y)))

    def _dwell_ended(self, _x: int, _y: int) -> None:
        self.hovered.emit(-1, QPoint())

    def _margin_clicked(self, position: int, _modifiers: int, margin: int) -> None:
        if margin == look.MARK_MARGIN:
            self.mark_clicked.emit(self.line_at(position))

    def _suggestion_taken(self, _position: int, text: str) -> None:
        self._sci.autoCCancel()  # which leaves the inserting to us
        self.chosen.emit(text)

    def _uri_dropped(self, uri: str) -> None:
        if path := QUrl(uri).toLocalFile():
            self.file_dropped.emit(path)
