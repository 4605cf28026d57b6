"""Every command, with its place in the menus and its keys. The command palette lists the same actions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QAbstractItemView, QApplication, QDialog, QLineEdit, QMenu, QPlainTextEdit, QTextEdit

from workbench.ui import widgets
from workbench.ui.documents.tab_group import Page
from workbench.ui.documents.tab_menu import close_pages
from workbench.ui.editor.assist import Assist
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.find_bar import FindBar
from workbench.ui.editor.line_commands import copy_lines, move_lines, select_lines, shift_lines
from workbench.ui.editor.scintilla import Command, TextView
from workbench.ui.model.state import State
from workbench.ui.panels.correctness.thread import MOVES
from workbench.ui.shell import desktop
from workbench.ui.shell.export import export_figure
from workbench.ui.shell.panel_table import Panels
from workbench.ui.shell.problem_menu import ProblemMenu

if TYPE_CHECKING:
    from workbench.ui.shell.window import Window

_RUNS = (
    ("compile", "&Compile", "F7", "Build the candidate and show what the compilers say"),
    ("check", "&Run Correctness", "F5;Ctrl+Return", "Check the candidate against the reference"),
    ("explain", "&Explain", "Ctrl+F5", "Check, then follow the worst element to the line that made it"),
    ("bench", "&Benchmark", "F6", "Check the candidate, then time it against the reference"),
    ("shapes", "Check S&hapes", "F9", "Check odd and tiny sizes, and strided and misaligned inputs"),
    ("sanitize", "&Sanitize", "F10", "Look for bad accesses and races with compute-sanitizer"),
    ("profile", "&Profile", "Shift+F6", "Show where the time goes, down to the line, and what to try"),
    ("tune", "&Tune", "Ctrl+F6", "Build, check and time the values that “// tune:” comments list"),
    ("sweep", "S&weep a Size", "Shift+F9", "Time the candidate and the reference at several sizes"),
    ("assembly", "Show &Assembly", "Shift+F7", "Show the PTX and SASS beside the source"),
)


def _present(dialog: QDialog) -> None:
    dialog.show()
    dialog.raise_()
    dialog.activateWindow()


class Commands:
    """Builds the menu bar. `actions` holds each command by name, for the toolbar and the editor's menu to share."""

    def __init__(self, window: "Window") -> None:
        self._window, self._store = window, window.store
        self.actions: dict[str, QAction] = {}
        self.titles: dict[str, str] = {}  # by name, each with its menu's title
        self.menus = {
            title.replace("&", ""): window.menuBar().addMenu(title)
            for title in ("&File", "&Edit", "&Go", "&View", "&Problem", "&Run", "&Help")
        }
        self._file(self.menus["File"])
        self._edit(self.menus["Edit"])
        self._go(self.menus["Go"])
        self._view(self.menus["View"])
        self._problem(self.menus["Problem"])
        self._run(self.menus["Run"])
        self._help(self.menus["Help"])
        self._store.watch(lambda state: (state.job, state.candidate is None), self._enable)

    def _add(self, menu: QMenu, name: str, title: str, keys: str, act: Callable[[], object]) -> QAction:
        action = self.actions[name] = QAction(title, self._window)
        self.titles[name] = f"{widgets.plain_title(menu.title())}: {widgets.plain_title(title)}"
        action.setShortcuts([QKeySequence(key) for key in keys.split(";") if key])
        action.triggered.connect(lambda: act())
        menu.addAction(action)
        return action

    def _switch(
        self, menu: QMenu, name: str, title: str, keys: str, get: Callable[[State], bool], put: Callable[[bool], None]
    ) -> None:
        action = self._add(menu, name, title, keys, lambda: put(not get(self._store.state)))
        action.setCheckable(True)
        self._store.watch(get, lambda state: action.setChecked(get(state)))

    def _on_text(self, menu: QMenu, name: str, title: str, keys: str, act: Callable[[CodeEditor], object]) -> None:
        self._add(menu, name, title, keys, lambda: (editor := self._window.focused_editor()) and act(editor))

    def _assisted(
        self, menu: QMenu, name: str, title: str, keys: str, act: Callable[[CodeEditor, Assist], object]
    ) -> None:
        self._on_text(
            menu, name, title, keys, lambda editor: (assist := editor.findChild(Assist)) and act(editor, assist)
        )

    def _on_front_tab(self, act: Callable[[Page], object]) -> Callable[[], object]:
        return lambda: (page := self._window.tabs.groups.active.front) and act(page)

    def _file(self, menu: QMenu) -> None:
        window, files, tabs = self._window, self._window.files, self._window.tabs
        self._add(menu, "new", "&New Candidate", "Ctrl+N", files.new_candidate)
        languages = menu.addMenu("New Candidate &In")
        self._add(languages, "new_cuda", "New &CUDA Candidate", "", partial(files.new_candidate, None, "cuda"))
        self._add(languages, "new_triton", "New &Triton Candidate", "", partial(files.new_candidate, None, "triton"))
        self._add(languages, "new_cpp", "New C++ Candidate for the C&PU", "", partial(files.new_candidate, None, "cpp"))
        self._add(menu, "new_problem", "New &Problem…", "Ctrl+Alt+N", window.new_problem.start)
        self._add(
            menu,
            "paste_as_new",
            "New from Clip&board",
            "Ctrl+Shift+V",
            lambda: files.paste_as_new(QApplication.clipboard().text()),
        )
        self._add(menu, "open", "&Open…", "Ctrl+O", files.ask_open)
        self._add(menu, "open_folder", "Open &Folder…", "Ctrl+K, Ctrl+O", files.ask_folder)
        self.recent = menu.addMenu("Open &Recent")
        self.recent.aboutToShow.connect(self._fill_recent)
        menu.addSeparator()
        self._add(menu, "save", "&Save", "Ctrl+S", lambda: files.save_asked_for(window.focused_buffer()))
        self._add(
            menu, "save_as", "Save &As…", "Ctrl+Shift+S", lambda: files.save_asked_for(window.focused_buffer(), True)
        )
        self._add(menu, "save_all", "Save A&ll", "Ctrl+Alt+S", files.save_all)
        menu.addSeparator()
        self.export_menu = menu.addMenu("&Export Figure")
        for spec in Panels.figure_specs():
            export = partial(export_figure, window, spec)
            self._add(self.export_menu, f"export_{spec.key}", f"{spec.figure_title} as PNG…", "", export)
        self.export_menu.aboutToShow.connect(self._enable_exports)
        self._add(menu, "settings", "Se&ttings…", "Ctrl+,", lambda: _present(window.preferences))
        menu.addSeparator()
        self._add(menu, "close", "&Close Tab", "Ctrl+W", self._on_front_tab(tabs.close_page))
        self._add(menu, "close_all", "Close All Tabs", "Ctrl+K, Ctrl+W", lambda: close_pages(tabs, tabs.groups.pages))
        self._add(menu, "reopen", "Reopen Closed Tab", "Ctrl+Shift+T", files.reopen_closed)
        self._add(menu, "quit", "&Quit", "Ctrl+Q", window.close)

    def _enable_exports(self) -> None:
        for spec in Panels.figure_specs():
            self.actions[f"export_{spec.key}"].setEnabled(self._window.panels.get(spec).has_figure)

    def _fill_recent(self) -> None:
        self.recent.clear()
        for name in self._store.state.settings.recent_files:
            action = self.recent.addAction(widgets.menu_text(name))
            action.triggered.connect(lambda _=False, name=name: self._window.files.open(Path(name)))
        if self.recent.isEmpty():
            self.recent.addAction("Nothing yet").setEnabled(False)

    def _edit(self, menu: QMenu) -> None:
        find_bar, text = self._focused_find_bar, partial(self._on_text, menu)
        text("undo", "&Undo", "Ctrl+Z", lambda editor: editor.command("Undo"))
        text("redo", "&Redo", "Ctrl+Shift+Z;Ctrl+Y", lambda editor: editor.command("Redo"))
        menu.addSeparator()
        self._add(menu, "cut", "Cu&t", "Ctrl+X", partial(self._clipboard, "CutAllowLine"))
        self._add(menu, "copy", "&Copy", "Ctrl+C", partial(self._clipboard, "CopyAllowLine"))
        self._add(menu, "paste", "&Paste", "Ctrl+V", partial(self._clipboard, "Paste"))
        self._add(menu, "select_all", "Select &All", "Ctrl+A", partial(self._clipboard, "SelectAll"))
        menu.addSeparator()
        self._add(menu, "find", "&Find", "Ctrl+F", lambda: find_bar().present(False))
        self._add(menu, "replace", "R&eplace", "Ctrl+H", lambda: find_bar().present(True))
        self._add(menu, "find_next", "Find Next", "F3", lambda: find_bar().step(1))
        self._add(menu, "find_previous", "Find Previous", "Shift+F3", lambda: find_bar().step(-1))
        self._add(menu, "find_in_files", "Find in Fi&les", "Ctrl+Shift+F", self._window.find_in_files)
        menu.addSeparator()
        rewrites, command_palette = self._window.rewrites, self._window.command_palette
        self._assisted(menu, "complete", "Su&ggest", "Ctrl+Space", lambda _, assist: assist.complete())
        self._assisted(
            menu, "signature", "Show Signature", "Ctrl+Shift+Space", lambda _, assist: assist.show_signature()
        )
        self._assisted(menu, "snippet", "&Insert Snippet…", "Ctrl+J", command_palette.snippets)
        self._add(menu, "quick_fix", "&Quick Fix…", "Ctrl+.", rewrites.offer_fixes)
        self._add(menu, "rename", "Re&name…", "F2", self._window.symbols.rename)
        self._add(menu, "format", "F&ormat CUDA", "Ctrl+Shift+I", rewrites.format_cuda)
        self._add(menu, "repair", "Restore In&dentation…", "", rewrites.offer_repair)
        text("comment", "Toggle Co&mment", "Ctrl+/", CodeEditor.toggle_comment)
        lines = partial(self._on_text, menu.addMenu("&Lines"))
        lines("line_up", "Move Line Up", "Alt+Up", lambda editor: move_lines(editor, -1))
        lines("line_down", "Move Line Down", "Alt+Down", lambda editor: move_lines(editor, 1))
        lines("copy_up", "Copy Line Up", "Alt+Shift+Up", lambda editor: copy_lines(editor, -1))
        lines("copy_down", "Copy Line Down", "Alt+Shift+Down", lambda editor: copy_lines(editor, 1))
        lines("duplicate", "Duplicate Line", "Ctrl+Shift+D", lambda editor: editor.command("SelectionDuplicate"))
        lines("indent", "Indent", "Ctrl+]", lambda editor: shift_lines(editor, 1))
        lines("outdent", "Outdent", "Ctrl+[", lambda editor: shift_lines(editor, -1))
        lines("delete_line", "Delete Line", "Ctrl+Shift+K", lambda editor: editor.command("LineDelete"))
        select = partial(self._on_text, menu.addMenu("&Selection"))
        select("select_line", "Select Line", "Ctrl+L", select_lines)
        select("next_occurrence", "Add Next Occurrence", "Ctrl+D", lambda editor: editor.select_occurrences(False))
        select("occurrences", "Select All Occurrences", "Ctrl+Shift+L", lambda editor: editor.select_occurrences(True))
        select("caret_up", "Add Cursor Above", "Ctrl+Alt+Up;Ctrl+Shift+Up", lambda editor: editor.add_caret(-1))
        select("caret_down", "Add Cursor Below", "Ctrl+Alt+Down;Ctrl+Shift+Down", lambda editor: editor.add_caret(1))

    def _focused_find_bar(self) -> FindBar:
        """That of the panel with the keyboard, if it has one of its own, or else the editor's."""
        focus = QApplication.focusWidget()
        while focus is not None:
            if isinstance(bar := getattr(focus, "find_bar", None), FindBar):
                return bar
            focus = focus.parentWidget()
        return self._window.tabs.find_bar

    def _clipboard(self, command: Command) -> None:
        """Cut, copy, paste or select all in the focused widget, so that a key in a panel never edits a hidden tab."""
        focus, editor = QApplication.focusWidget(), self._window.focused_editor()
        if focus and isinstance(view := focus.parent(), TextView):
            view.command(command)
        elif isinstance(focus, QLineEdit | QPlainTextEdit | QTextEdit):
            methods = {"CutAllowLine": focus.cut, "CopyAllowLine": focus.copy, "Paste": focus.paste}
            methods.get(command, focus.selectAll)()
        elif isinstance(focus, QAbstractItemView):
            if command == "CopyAllowLine" and (row := focus.currentIndex()).isValid():
                cells = (row.siblingAtColumn(column).data() or "" for column in range(focus.model().columnCount()))
                QApplication.clipboard().setText("\t".join(cells).rstrip())
        elif editor:
            editor.command(command)
        elif command == "Paste":
            self.actions["paste_as_new"].trigger()

    def _go(self, menu: QMenu) -> None:
        window, tabs = self._window, self._window.tabs
        self._add(menu, "go_to_file", "&File…", "Ctrl+P", lambda: window.command_palette.files(self.menus))
        self._on_text(menu, "go_to_symbol", "Kernel or Function…", "Ctrl+Shift+O", window.command_palette.symbols)
        self._on_text(menu, "go_to_line", "&Line…", "Ctrl+G", window.command_palette.line)
        self._add(menu, "definition", "&Definition", "F12", window.symbols.go_to_definition)
        self._add(menu, "references", "&References…", "Shift+F12", window.symbols.find_references)
        self._add(menu, "back", "B&ack", "Alt+Left;Ctrl+Alt+-", window.navigator.go_back)
        menu.addSeparator()
        self._add(menu, "next_diagnostic", "&Next Diagnostic", "F8", lambda: window.navigator.step_diagnostic(1))
        self._add(
            menu,
            "previous_diagnostic",
            "&Previous Diagnostic",
            "Shift+F8",
            lambda: window.navigator.step_diagnostic(-1),
        )
        self._on_text(menu, "bracket", "Matching &Bracket", "Ctrl+Shift+\\;Ctrl+|", CodeEditor.go_to_bracket)
        menu.addSeparator()
        self._add(menu, "editor", "&Editor", "Ctrl+1", lambda: tabs.groups.focus_group(tabs.groups.left))
        self._add(menu, "second_editor", "&Second Editor Group", "Ctrl+2", self._go_to_second_group)
        self._add(menu, "next_tab", "Next Tab", "Ctrl+Tab;Ctrl+PgDown", lambda: tabs.step_tab(1))
        self._add(menu, "previous_tab", "Previous Tab", "Ctrl+Shift+Tab;Ctrl+PgUp", lambda: tabs.step_tab(-1))

    def _go_to_second_group(self) -> None:
        groups = self._window.tabs.groups
        if groups.right.count():
            groups.focus_group(groups.right)
        else:
            self.actions["split"].trigger()

    def _view(self, menu: QMenu) -> None:
        window, store = self._window, self._store
        self._add(
            menu,
            "command_palette",
            "&Command Palette…",
            "Ctrl+Shift+P;F1",
            lambda: window.command_palette.commands(self.menus),
        )
        panels = menu.addMenu("&Panels")
        for panel in Panels.panel_specs():
            for page in Panels.pages_of(panel):
                title = panel.title if page.title == panel.title else f"{panel.title}: {page.title}"
                reveal = partial(window.docks.reveal, page.key, focus=True)
                self._add(panels, f"show_{page.key}", title, page.shortcut, reveal)
        self._add(menu, "side_bar", "Toggle Side &Bar", "Ctrl+B", self._toggle_side_bar)
        groups = window.tabs.groups
        self._add(menu, "split", "&Split Editor", "Ctrl+\\", self._on_front_tab(groups.split))
        for side, group in (("Right", groups.right), ("Left", groups.left)):
            move = self._on_front_tab(partial(groups.move_page, target=group))
            self._add(menu, f"move_{side.lower()}", f"Move Tab to the {side} Group", f"Ctrl+Alt+{side}", move)
        self._add(menu, "reset_layout", "&Reset Layout", "", self._reset_layout)
        menu.addSeparator()
        self._switch(
            menu,
            "light",
            "&Light Theme",
            "",
            lambda state: state.settings.theme == "light",
            lambda on: store.set_settings(theme="light" if on else "dark"),
        )
        self._switch(
            menu,
            "word_wrap",
            "&Word Wrap",
            "Alt+Z",
            lambda state: state.settings.word_wrap,
            lambda on: store.set_settings(word_wrap=on),
        )
        self._add(menu, "zoom_in", "Zoom &In", "Ctrl+=;Ctrl++", lambda: window.zoom(1))
        self._add(menu, "zoom_out", "Zoom &Out", "Ctrl+-", lambda: window.zoom(-1))
        self._add(menu, "zoom_reset", "Reset Zoom", "Ctrl+0", lambda: window.zoom(0))
        menu.addSeparator()
        text = partial(self._on_text, menu)
        text(
            "fold",
            "Toggle &Fold",
            "Ctrl+Shift+[;Ctrl+{",
            lambda editor: editor.toggle_fold(editor.line_at(editor.caret())),
        )
        text("fold_all", "Fold All", "Ctrl+K, Ctrl+0", lambda editor: editor.fold_all(True))
        text("unfold_all", "Unfold All", "Ctrl+K, Ctrl+J", lambda editor: editor.fold_all(False))

    def _toggle_side_bar(self) -> None:
        self._window.tabs.with_editor(CodeEditor.setFocus)
        self._window.docks.toggle_side_bar()

    def _reset_layout(self) -> None:
        self._window.docks.reset()
        self._window.tabs.with_editor(CodeEditor.setFocus)

    def _problem(self, menu: QMenu) -> None:
        files = self._window.files
        self.problems = ProblemMenu(menu, self._store, files)
        menu.addSeparator()
        menu.addAction(self.actions["new_problem"])
        self._add(menu, "open_problem", "&Open Problem…", "Ctrl+Alt+O", files.ask_problem)
        menu.addSeparator()
        choice = self._window.function_choice
        self._add(menu, "choose_reference", "Choose the &Reference Function…", "Ctrl+K, R", choice.choose_reference)
        self._add(menu, "choose_candidate", "Choose the &Candidate Function…", "Ctrl+K, F", choice.choose_candidate)

    def _run(self, menu: QMenu) -> None:
        window, store = self._window, self._store
        for name, title, keys, tip in _RUNS:
            action = self._add(menu, name, title, keys, partial(window.run, name))  # type: ignore[arg-type]
            action.setToolTip(tip)
        self._add(menu, "cancel", "Ca&ncel", "Shift+F5", window.controller.cancel).setToolTip("Stop the run")
        self._debug(menu.addMenu("Debu&g"))
        menu.addSeparator()
        self._add(menu, "show_options", "&Options…", "Alt+0", window.show_options)
        self._switch(menu, "backward", "Include the Bac&kward Pass", "", lambda s: s.backward, store.set_backward)
        store.watch(lambda s: s.problem is None, lambda s: self.actions["backward"].setEnabled(s.problem is not None))
        self._switch(
            menu,
            "stock_build",
            "Always Use the Standard Bui&ld",
            "",
            lambda state: state.options.stock_build,
            lambda on: store.set_options(stock_build=on),
        )
        self._switch(
            menu,
            "live_diagnostics",
            "&Diagnostics as You Type",
            "",
            lambda state: state.settings.live_diagnostics,
            lambda on: store.set_settings(live_diagnostics=on),
        )
        self._add(menu, "hosts", "Re&mote Hosts…", "", lambda: window.hosts.ask())

    def _debug(self, menu: QMenu) -> None:
        window, session = self._window, self._window.debug_session
        self._add(menu, "debug", "Debug the &Thread", "Ctrl+Shift+F5", window.panels.heatmap.explanation.debug)
        moves = [
            self._add(menu, f"debug_{move}", title, keys, partial(session.move, move)) for move, title, keys, _ in MOVES
        ]
        moves.append(self._add(menu, "breakpoint", "Toggle &Breakpoint", "Ctrl+F9", session.toggle_breakpoint_at_caret))

        def enable(state: State) -> None:
            for action in moves:
                action.setEnabled(state.debugging is not None and state.debugging.can_move)

        self._store.watch(lambda state: state.debugging, enable)

    def _help(self, menu: QMenu) -> None:
        window = self._window
        self._add(menu, "guide", "User &Guide", "", lambda: _present(window.guide))
        self._add(menu, "shortcuts", "&Keyboard Shortcuts", "Ctrl+K, Ctrl+S", lambda: _present(window.shortcuts))
        menu.addSeparator()
        self._add(menu, "environment", "&Environment", "", self._window.show_environment)
        self._add(menu, "desktop", "Add to the &Applications Menu", "", self._install_entry)
        menu.addSeparator()
        self._add(menu, "about", "A&bout", "", lambda: _present(window.about))

    def _install_entry(self) -> None:
        notices = self._window.tabs.notices
        try:
            notices.post("desktop", f"Added to the applications menu, as {desktop.install()}.", tone="accent")
        except OSError as error:
            notices.post("desktop", f"The menu entry was not written: {error}", tone="bad")

    def _enable(self, state: State) -> None:
        for name, *_ in _RUNS:
            self.actions[name].setEnabled(state.job is None and state.candidate is not None)
        self.actions["cancel"].setEnabled(state.job is not None and not state.job.cancelling)
