"""A text view that knows its two languages: indentation, comments, brackets, and marks from the compilers."""

import itertools
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QKeyEvent

from workbench.core.result import Diagnostic, KernelResources
from workbench.source.cxx import lexer
from workbench.ui.editor.colouring import Style
from workbench.ui.editor.scintilla import TextView, byte_length
from workbench.ui.model import wording
from workbench.ui.model.theme import Theme

TYPE_MARK = "  : "  # between a suggested name and its type
_PAIRS = {"(": ")", "[": "]", "{": "}"}
_SURROUNDS = {**_PAIRS, '"': '"', "'": "'"}
_SEVERITIES = ("error", "warning", "note")
_MESSAGES_PER_LINE = 3
_MESSAGE_ROWS = 6
_NOTE_REACH = 3  # lines from a kernel's first
_UNFINISHED_LINE_MS = 2000  # after this long without a key, a line's errors show even though it is not finished
_LEADS_UP_TO_KERNEL = re.compile(r"""\s*(?://.*|template\s*<[^;{}]*|[^;{}]*(?:\"\"\"|''')\\?)?\s*""")
_CONTROL = re.compile(
    r"\s*(?:\}\s*)?(?:(?P<bare>else|do)|(?:else\s+)?(?:if(?:\s+constexpr)?|for|while)\s*\((?P<test>.*)\))\s*"
)
_ENDS_BLOCK = re.compile(r"\s*(return|pass|break|continue|raise)\b")
_SHORTCUT_KEYS = Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier


def suggested_name(suggestion: str) -> str:
    return suggestion.partition(TYPE_MARK)[0].rstrip()


def leading_space(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def indent_unit(text: str) -> str:
    """The step by which a text indents its Python blocks."""
    steps = Counter(
        inner[len(outer) :]
        for outer, inner in re.findall(r"^([ \t]*)(?:def|class) .*:\n(?=([ \t]+)\S)", text, re.MULTILINE)
    )
    return next((step for step, _ in steps.most_common() if step in ("\t", "  ", "    ")), "    ")


def awaits_statement(line: str) -> bool:
    """Whether a line of C++ is a `for`, `if` or the like whose statement is still to come, without braces."""
    found = _CONTROL.fullmatch(lexer.code_only(line))
    if found is None or found["bare"]:
        return found is not None
    depths = list(itertools.accumulate((mark == "(") - (mark == ")") for mark in f" {found['test']}"))
    return min(depths) == 0 == depths[-1]


def toggle_comments(lines: Sequence[str], token: str) -> list[str]:
    filled = [line for line in lines if line.strip()]
    if filled and all(line.lstrip().startswith(token) for line in filled):
        return [re.sub(rf"^(\s*){token} ?", r"\1", line) for line in lines]
    column = min((len(leading_space(line)) for line in filled), default=0)
    return [f"{line[:column]}{token} {line[column:]}" if line.strip() or not filled else line for line in lines]


class CodeEditor(TextView):
    """The editor of a tab and of the Reference panel: a `TextView` with editing rules and compiler messages."""

    def __init__(self, cuda_file: bool = False) -> None:
        super().__init__(cuda_file)
        self.unit = "    "
        self.diagnostics: tuple[Diagnostic, ...] = ()
        self._kernels: tuple[KernelResources, ...] = ()
        self._notes: dict[int, tuple[str, str]] = {}
        self._cost_notes: dict[int, tuple[str, str]] = {}
        self._marks_moved = False
        self._columns = range(0)  # those that were on screen when the messages were laid out
        self._shown: list[Diagnostic] = []
        self._thread_notes: dict[int, tuple[str, str]] = {}
        self._unfinished_line: int | None = None
        self._unfinished_timer = QTimer(self, singleShot=True, interval=_UNFINISHED_LINE_MS)
        self._unfinished_timer.timeout.connect(self._typing_paused)
        self.typed.connect(self._note_typing)
        self.caret_moved.connect(self._note_caret)
        self.scrolled_sideways.connect(self._rewrap)
        self.key_filter = self._key
        self.edited.connect(self._note_edit)
        self.resized.connect(self._rewrap)

    def load(self, text: str, read_only: bool = False) -> None:
        super().load(text, read_only)
        self.unit = indent_unit(text)
        self.set_indentation(self.unit == "\t", len(self.unit.expandtabs(4)))

    def share_text_of(self, other: TextView) -> None:
        super().share_text_of(other)
        self.unit = indent_unit(self.text())

    def set_text(self, text: str) -> None:
        """Replace everything, as one step that can be undone."""
        with self.one_undo_step():
            self.replace(0, self.length(), text)
        self.forget_width()

    def apply_edits(self, edits: Iterable[tuple[int, int, str]]) -> None:
        """Apply (start, end, text) edits, in character offsets, as one step that can be undone."""
        text, spans = self.text(), []
        position = offset = 0
        for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
            position += byte_length(text[offset:start])
            spans.append((position, position + byte_length(text[start:end]), new))
            offset = start
        with self.one_undo_step():
            for span in reversed(spans):
                self.replace(*span)
        self.forget_width()

    def caret_place(self) -> tuple[int, int]:
        """The caret's line and column, counted from 1 in characters as diagnostics are."""
        line = self.line_at(self.caret())
        return line + 1, len(self.text_between(self.line_span(line)[0], self.caret())) + 1

    def go_to(self, line: int, column: int = 1) -> None:
        position = self.position_of(line - 1, column - 1)
        self.reveal(position, position)

    def toggle_comment(self) -> None:
        blocks: list[range] = []
        for start, end in self.selections():
            first, last = self.line_at(start), self.line_at(max(start, end - 1))
            blocks.append(range(max(first, blocks[-1].stop if blocks else 0), last + 1))
        with self.one_undo_step():
            for block in filter(None, blocks):
                token = "//" if self.context_at(self.line_span(block[0])[0]).cuda else "#"
                for line, text in zip(block, toggle_comments([self.line_text(n) for n in block], token), strict=True):
                    self.replace(*self.line_span(line), text)

    def add_caret(self, direction: int) -> None:
        spans = self.selections()
        line = self.line_at(spans[-1 if direction > 0 else 0][1]) + direction
        if 0 <= line < self.line_count():
            position = self.position_of(line, self.caret_place()[1] - 1)
            self.select([*spans, (position, position)])

    def word_at_caret(self) -> str:
        caret = self.caret()
        after = self.text_between(caret, min(self.line_span(self.line_at(caret))[1], caret + 200))
        return self.word_before_caret() + re.split(r"\W", after, maxsplit=1)[0]

    def go_to_bracket(self) -> None:
        for position in (self.caret(), self.caret() - 1):
            if (partner := self.matching_brace(position)) is not None:
                self.reveal(partner, partner)
                return

    def show_marks(self, diagnostics: Sequence[Diagnostic], kernels: Sequence[KernelResources]) -> None:
        if (tuple(diagnostics), tuple(kernels)) == (self.diagnostics, self._kernels) and not self._marks_moved:
            return
        self.diagnostics, self._kernels = tuple(diagnostics), tuple(kernels)
        self._marks_moved = False
        self._columns = self._columns_in_view()
        self._show_diagnostics()
        self._show_notes()

    def show_cost_notes(self, notes: dict[int, tuple[str, str]]) -> None:
        """A profile's notes, by line, each with its tone. One that does not fit goes under its line."""
        if notes != self._cost_notes:
            self._cost_notes, self._columns = notes, self._columns_in_view()
            self._show_messages()
            self._show_notes()

    def _fits_after(self, line: int, note: str) -> bool:
        return len(self.line_text(line).expandtabs(4)) + len(note) + 3 <= len(self._columns)

    def resources_at(self, line: int) -> str:
        """The registers and memory of the kernel that starts on a line, or an empty string."""
        some = [kernel for kernel in self._kernels if kernel.line - 1 == line]
        return wording.resources(some) if some else ""

    def show_thread(self, line: int | None, values: dict[int, str], breakpoints: Iterable[int]) -> None:
        """Where a debugged thread stands. Its values take the place of other notes on their lines."""
        self.highlight_lines([] if line is None else [line])
        self.set_breakpoints(breakpoints)
        self._thread_notes = {number: (f" {text} ", "plain") for number, text in values.items()}
        self._show_notes()

    def set_look(self, theme: Theme, font_size: int, wrap: bool, margins: bool = True) -> None:
        super().set_look(theme, font_size, wrap, margins)
        self._rewrap()

    def span_of(self, diagnostic: Diagnostic) -> tuple[int, int]:
        line = max(0, min(diagnostic.line, self.line_count()) - 1)
        text = self.line_text(line)
        first = max(0, min(diagnostic.column, len(text)) - 1)
        token = re.match(r"\s*(\w+|.)", text[first:])
        last = (diagnostic.end_column or 0) - 1
        if last <= first:
            last = first + (token.end() if token else 0)
        return self.position_of(line, first), self.position_of(line, last)

    def _surround(self, opener: str) -> None:
        spans = self.selections()
        with self.one_undo_step():
            for start, end in reversed(spans):
                self.replace(end, end, _SURROUNDS[opener])
                self.replace(start, start, opener)
        self.select([(start + 2 * n + 1, end + 2 * n + 1) for n, (start, end) in enumerate(spans)])

    def _note_edit(self) -> None:
        self._marks_moved = bool(self.diagnostics or self._kernels or self._cost_notes)

    def _note_typing(self, character: str) -> None:
        if character in ";\n":
            self._finish_line()
        else:
            self._unfinished_line = self.line_at(self.caret())
            self._unfinished_timer.start()

    def _note_caret(self) -> None:
        if self._unfinished_line not in (None, self.line_at(self.caret())):
            self._finish_line()

    def _typing_paused(self) -> None:
        if self.suggestion() is None:
            self._finish_line()
        else:
            self._unfinished_timer.start()

    def _finish_line(self) -> None:
        self._unfinished_line = None
        self._unfinished_timer.stop()
        if not self._marks_moved and len(self._shown) != len(self.diagnostics):
            self._show_diagnostics()

    def _show_diagnostics(self) -> None:
        """New ones wait while their line is being typed, as do those on the next, where compilers often notice."""
        had_any, seen = bool(self._shown), {one.message for one in self._shown}
        waiting = () if self._unfinished_line is None else (self._unfinished_line + 1, self._unfinished_line + 2)
        self._shown = [one for one in self.diagnostics if one.line not in waiting or one.message in seen]
        if had_any or self._shown:
            for severity in _SEVERITIES:
                self.set_spans(severity, [self.span_of(d) for d in self._shown if d.severity == severity])
            self._show_messages()

    def _columns_in_view(self) -> range:
        first = self.first_column_on_screen()
        return range(first, first + self.columns_on_screen())

    def _rewrap(self) -> None:
        marked = self.diagnostics or self._kernels or self._cost_notes
        if marked and not self._marks_moved and self._columns_in_view() != self._columns:
            self._columns = self._columns_in_view()
            self._show_messages()
            self._show_notes()

    def _lines_for_note(self, first: int) -> list[int]:
        """A kernel's first line, and the lines around it that are no other code's, nearest first."""
        above = range(first - 1, max(first - _NOTE_REACH, 0) - 1, -1)
        lines = [first, *itertools.takewhile(lambda n: _LEADS_UP_TO_KERNEL.fullmatch(self.line_text(n)), above)]
        code = ""
        for line in range(first, min(first + _NOTE_REACH, self.line_count())):
            code += lexer.code_only(self.line_text(line))
            if 0 < code.count("}") >= code.count("{"):
                break
            lines.append(line)
        return sorted(dict.fromkeys(lines), key=lambda line: abs(line - first))

    def _show_notes(self) -> None:
        """Put each kernel's resources after its first line, or after a shorter one of its own if they would not fit."""
        notes = {n: (f" {note} ", tone) for n, (note, tone) in self._cost_notes.items() if self._fits_after(n, note)}
        for line in sorted({kernel.line - 1 for kernel in self._kernels if 0 < kernel.line <= self.line_count()}):
            text = f" {self.resources_at(line)} "
            near = [n for n in self._lines_for_note(line) if n not in notes]
            widths = {n: len(self.line_text(n).expandtabs(4)) + len(text) + 1 for n in near}
            if widths:
                place = min(near, key=lambda n: max(widths[n], len(self._columns)))
                spills = any(k.spill_bytes for k in self._kernels if k.line - 1 == line)
                notes[place] = text, "warning" if spills else "plain"
        notes |= self._thread_notes
        if notes != self._notes or any(self.note_after(line) != text for line, (text, _) in notes.items()):
            self._notes = notes
            self.set_notes(notes)  # which paints the whole view again

    def _show_messages(self) -> None:
        by_line = defaultdict(list)
        for diagnostic in sorted(self._shown, key=lambda d: _SEVERITIES.index(d.severity)):
            by_line[max(0, min(diagnostic.line, self.line_count()) - 1)].append(diagnostic)
        messages = {
            line: (tone, f" {note} ")
            for line, (note, tone) in self._cost_notes.items()
            if not self._fits_after(line, note)
        }
        for line, some in by_line.items():
            # A message starts under its line's indentation, and follows the view when that is scrolled further.
            indent = len(leading_space(self.line_text(line)).expandtabs(4))
            padding = " " * max(self._columns.start - indent, 0)
            width = max(self._columns.stop - indent - len(padding) - 3, 30)
            paragraphs = []
            for one in some[:_MESSAGES_PER_LINE]:
                where = "" if one.column - 1 in self._columns else f" at column {one.column}"
                paragraphs += [f"{one.severity}{where}: {one.message}", *([f"hint: {one.hint}"] if one.hint else [])]
            if len(some) > _MESSAGES_PER_LINE:
                paragraphs.append(f"and {len(some) - _MESSAGES_PER_LINE} more in Diagnostics")
            rows = [
                f"{padding} {row} "
                for paragraph in paragraphs
                for row in textwrap.wrap(
                    wording.prose(paragraph), width, subsequent_indent="  ", max_lines=_MESSAGE_ROWS
                )
            ]
            messages[line] = (some[0].severity, "\n".join(rows))
        self.set_messages(messages)

    def _key(self, event: QKeyEvent) -> bool:
        if self.is_read_only() or event.modifiers() & _SHORTCUT_KEYS:
            return False
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            if suggested_name(self.suggestion() or "") not in ("", self.word_before_caret()):
                return False
            self.close_suggestions()
            self._break_lines()
            return True
        spans = self.selections()
        if event.text() in _SURROUNDS and all(start < end for start, end in spans):
            self._surround(event.text())
            return True
        if len(spans) > 1 or spans[0][0] != spans[0][1]:
            return False
        caret, character = spans[0][0], event.text()
        start, end = self.line_span(self.line_at(caret))
        before, after = self.text_between(start, caret), self.text_between(caret, end)
        if event.key() == Qt.Key.Key_Backspace and after and _PAIRS.get(before[-1:]) == after[0]:
            self.replace(caret - 1, caret + 1, "")
            return True
        if character == "{" and before.isspace() and not after and self._outdent_brace(start, caret):
            return True
        if character in _PAIRS and after[:1] in ("", " ", ";", ",", *_PAIRS.values()):
            if before and self.style_at(caret - 1) in (Style.COMMENT, Style.STRING):
                return False
            self.replace(caret, caret, character + _PAIRS[character])
        elif character in _PAIRS.values() and after.startswith(character) and self.matching_brace(caret) is not None:
            pass
        elif character == "}" and before.isspace() and self.context_at(caret).cuda:
            return self._close_block(start, caret)
        else:
            return False
        self.close_suggestions()
        self.select([(caret + 1, caret + 1)])
        self.typed.emit(character)
        return True

    def word_before_caret(self) -> str:
        before = self.text_between(max(self.line_span(self.line_at(self.caret()))[0], self.caret() - 200), self.caret())
        return before[len(before) - len(re.split(r"\W", before[::-1], maxsplit=1)[0]) :]

    def _close_block(self, line_start: int, caret: int) -> bool:
        with self.one_undo_step():
            self.replace(caret, caret, "}")
            if (opener := self.matching_brace(caret)) is not None:
                indent = leading_space(self.line_text(self.line_at(opener)))
                self.replace(line_start, caret, indent)
                caret = line_start + len(indent)
        self.select([(caret + 1, caret + 1)])
        return True

    def _outdent_brace(self, line_start: int, caret: int) -> bool:
        """A brace on the line after a `for` lines up with it, and not where a single statement would have gone."""
        line = self.line_at(caret)
        if not (line and self.context_at(caret).cuda and awaits_statement(self.line_text(line - 1))):
            return False
        indent = leading_space(self.line_text(line - 1))
        self.replace(line_start, caret, indent + "{}")
        inside = line_start + len(indent) + 1
        self.select([(inside, inside)])
        return True

    def _indent_after_statement(self, line: int) -> str:
        """That of the outermost `for` or `if` which the statement on this line completes, or else its own."""
        while line and awaits_statement(self.line_text(line - 1)):
            line -= 1
        return leading_space(self.line_text(line))

    def _break_lines(self) -> None:
        carets, shift = [], 0
        with self.one_undo_step():
            for start, end in self.selections():
                start, end = start + shift, end + shift
                line_start = self.line_span(self.line_at(start))[0]
                before = self.text_between(line_start, start)
                after = self.text_between(end, self.line_span(self.line_at(end))[1])
                code_end = start
                while code_end > line_start and self.style_at(code_end - 1) is Style.COMMENT:
                    code_end -= 1
                code, indent = self.text_between(line_start, code_end).rstrip(), leading_space(before)
                context = self.context_at(start)
                python = not (context.cuda or context.quote)
                head, tail = "\n" + indent, ""
                if code[-1:] in _PAIRS or (python and code.endswith(":")):
                    head += self.unit
                    tail = "\n" + indent if after and after[0] == _PAIRS.get(code[-1]) else ""
                elif context.cuda and awaits_statement(code) and not after.lstrip().startswith("{"):
                    head += self.unit
                elif context.cuda and code.endswith(";"):
                    head = "\n" + self._indent_after_statement(self.line_at(start))
                elif python and _ENDS_BLOCK.match(code) and not after.strip():
                    head = head.removesuffix(self.unit)
                if before.isspace() and not after:
                    start = line_start  # an empty line keeps no spaces
                self.replace(start, end, head + tail)
                carets.append(start + len(head))
                shift += len(head + tail) - (end - start)
        self.select([(caret, caret) for caret in carets])
