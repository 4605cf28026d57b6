"""Commands on the lines that the selections touch."""

from workbench.ui.editor.code_editor import CodeEditor, leading_space


def select_lines(editor: CodeEditor) -> None:
    """Grow each selection to whole lines, and by one more line each time."""
    lines = [(editor.line_at(start), editor.line_at(end) + 1) for start, end in editor.selections()]
    ends = [editor.line_span(last)[0] if last < editor.line_count() else editor.length() for _, last in lines]
    editor.select([(editor.line_span(first)[0], end) for (first, _), end in zip(lines, ends, strict=True)])


def shift_lines(editor: CodeEditor, direction: int) -> None:
    """Indent or outdent every line that a selection touches."""
    blocks = (
        range(editor.line_at(start), editor.line_at(max(start, end - 1)) + 1) for start, end in editor.selections()
    )
    with editor.one_undo_step():
        for line in sorted(set().union(*blocks)):
            start, space = editor.line_span(line)[0], leading_space(editor.line_text(line))
            if direction > 0:
                editor.replace(start, start, editor.unit)
            else:
                editor.replace(start, start + (1 if space.startswith("\t") else len(space[: len(editor.unit)])), "")


def copy_lines(editor: CodeEditor, direction: int) -> None:
    """Repeat the selected lines, and leave the selection in the lower or the upper copy."""
    start, end = editor.selections()[0]
    first, last = editor.line_span(editor.line_at(start))[0], editor.line_span(editor.line_at(max(start, end - 1)))[1]
    editor.replace(last, last, "\n" + editor.text_between(first, last))
    shift = last - first + 1 if direction > 0 else 0
    editor.select([(start + shift, min(end + shift, editor.length()))])


def move_lines(editor: CodeEditor, direction: int) -> None:
    """Swap the selected lines with the line above or below. Each caret and selection stays on its own text."""
    spans = editor.selections()
    first, last = editor.line_at(spans[0][0]), editor.line_at(max(spans[-1][0], spans[-1][1] - 1))
    other = last + 1 if direction > 0 else first - 1
    if editor.is_read_only() or not 0 <= other < editor.line_count():
        return
    start, end = editor.line_span(first)[0], editor.line_span(last)[1]
    other_start, other_end = editor.line_span(other)
    text = editor.line_text(other)
    with editor.one_undo_step():
        if direction > 0:
            editor.replace(end, other_end, "")
            editor.replace(start, start, text + "\n")
        else:
            editor.replace(end, end, "\n" + text)
            editor.replace(other_start, start, "")
    shift = (other_end - other_start + 1) * direction
    editor.select([(a + shift, min(b + shift, editor.length())) for a, b in spans])
