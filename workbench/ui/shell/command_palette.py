"""What the picker offers: every command, the files at hand, symbols, a line, snippets."""

import itertools
import re
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu

from workbench.formats import problems
from workbench.source import documents
from workbench.ui import widgets
from workbench.ui.dialogs.picker import Item, Picker, matching
from workbench.ui.documents.buffer import is_cuda_name
from workbench.ui.documents.files import Files
from workbench.ui.documents.tabs import Tabs
from workbench.ui.editor import cuda_api, outline
from workbench.ui.editor.assist import Assist
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.model.state import Store

_SOURCES = ("*.py", "*.ipynb", "solution*.json")
_LISTED_FILES = 3000  # of the folder; looking through more would hold up the window


def _commands_in(menu: QMenu, path: str) -> Iterator[Item]:
    menu.aboutToShow.emit()
    submenus = {submenu.menuAction(): submenu for submenu in menu.findChildren(QMenu)}
    for action in menu.actions():
        if action in submenus:
            yield from _commands_in(submenus[action], widgets.plain_title(action.text()))
        elif action.isEnabled() and not action.isSeparator():
            yield Item(f"{path}: {widgets.plain_title(action.text())}", _note(action), action.trigger)


def _note(action: QAction) -> str:
    keys = action.shortcut().toString(QKeySequence.SequenceFormat.NativeText) or action.text().partition("\t")[2]
    return f"{'on' if action.isChecked() else 'off'}   {keys}".strip() if action.isCheckable() else keys


def _commands(menus: dict[str, QMenu]) -> list[Item]:
    order = sorted(menus, key=lambda title: title != "Run")
    return [item for title in order for item in _commands_in(menus[title], title)]


def _symbols(editor: CodeEditor) -> list[Item]:
    return [
        Item(symbol.name, f"{symbol.kind}, line {symbol.line}", partial(editor.go_to, symbol.line, symbol.column))
        for symbol in outline.symbols(editor.text(), editor.cuda_file)
    ]


def _matching_files(items: list[Item], query: str) -> list[Item]:
    """By name, and then by folder too, since every task of a checkout has a submission.py."""
    by_name, words = matching(items, query), query.lower().replace("/", " ").split()
    by_path = [item for item in items if all(word in f"{item.note}/{item.title}".lower() for word in words)]
    return list({id(item): item for item in (*by_name, *by_path)}.values())


def _line(editor: CodeEditor, query: str) -> list[Item]:
    if not (match := re.fullmatch(r"\s*(\d{1,9})(?:[:,]\s*(\d{0,9}))?\s*", query)):
        return []
    line, column = max(1, min(int(match[1]), editor.line_count())), int(match[2] or 1)
    return [Item(f"Line {line}", editor.line_text(line - 1).strip()[:80], partial(editor.go_to, line, column))]


class CommandPalette:
    """Opens the picker on one kind of item. Each method is one command, such as Go to File."""

    def __init__(self, picker: Picker, store: Store, tabs: Tabs, files: Files) -> None:
        self._picker, self._store, self._tabs, self._files = picker, store, tabs, files

    def commands(self, menus: dict[str, QMenu]) -> None:
        self._picker.offer("Type a command", _commands(menus))

    def files(self, menus: dict[str, QMenu]) -> None:
        tabs, candidate = self._tabs, self._tabs.candidate
        items = [Item(title, "open", partial(tabs.activate, buffer)) for buffer, title in tabs.titles().items()]
        paths = [Path(name) for name in self._store.state.settings.recent_files]
        if candidate and (home := candidate.home):
            paths[:0] = [home.parent / file.name for file in documents.local_files(home, candidate.editor.text())]
        if root := self._store.state.tree_root:
            nearby = itertools.islice(problems.walk(root), _LISTED_FILES)
            paths += [path for path in nearby if any(map(path.match, _SOURCES)) or is_cuda_name(path.name)]
        open_paths = {buffer.home for buffer in tabs.buffers}
        for path in dict.fromkeys(paths):
            if path not in open_paths:
                folder = path.parent.relative_to(root.parent) if root and path.is_relative_to(root) else path.parent
                items.append(Item(path.name, str(folder), partial(self._files.open, path)))
        editor = tabs.current.editor if tabs.current else None
        others = {">": cache(lambda: _commands(menus)), "@": cache(lambda: _symbols(editor) if editor else [])}

        def source(query: str) -> list[Item]:
            if query[:1] in others:
                return matching(others[query[0]](), query[1:])
            return _line(editor, query[1:]) if editor and query.startswith(":") else _matching_files(items, query)

        self._picker.present("Go to a file; or start with > for a command, @ for a function, : for a line", source)

    def symbols(self, editor: CodeEditor) -> None:
        self._picker.offer("Go to a kernel, function or class", _symbols(editor))

    def line(self, editor: CodeEditor) -> None:
        self._picker.present(f"Go to line, or line:column (1 to {editor.line_count()})", partial(_line, editor))

    def snippets(self, editor: CodeEditor, assist: Assist) -> None:
        bodies = cuda_api.snippets(editor.context_at(editor.caret()).cuda)
        items = [
            Item(name, body.partition("\n")[0].replace("$", ""), partial(assist.insert_snippet, body))
            for name, body in bodies.items()
        ]
        self._picker.offer("Insert a snippet; Tab then goes from name to name", items)
