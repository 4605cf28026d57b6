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
