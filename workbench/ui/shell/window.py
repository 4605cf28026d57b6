"""The main window: it makes the parts and wires them together."""

import time
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QByteArray, QPoint
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QShowEvent
from PySide6.QtWidgets import QApplication, QDialog, QLineEdit, QMainWindow, QMenu, QWidget

from workbench.core.actions import JOB_KINDS, Action
from workbench.engine import Engine
from workbench.formats import problems
from workbench.history import History
from workbench.source.documents import DocumentError, file_and_entry
from workbench.ui import appearance, widgets
from workbench.ui.dialogs.environment import EnvironmentDialog
from workbench.ui.dialogs.options import OptionsForm
from workbench.ui.dialogs.picker import Picker
from workbench.ui.dialogs.popover import Popover
from workbench.ui.dialogs.preferences import PreferencesDialog
from workbench.ui.documents.autosave import Autosave
from workbench.ui.documents.buffer import Buffer
from workbench.ui.documents.files import Files
from workbench.ui.documents.function_choice import FunctionChoice
from workbench.ui.documents.line_costs import shade_tabs
from workbench.ui.documents.references import References
from workbench.ui.documents.rewrites import Rewrites
from workbench.ui.documents.symbols import Symbols
from workbench.ui.documents.tab_group import Page
from workbench.ui.documents.tab_menu import tab_menu
from workbench.ui.documents.tabs import Tabs
from workbench.ui.editor.assist import Assist
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.occurrences import Occurrences
from workbench.ui.editor.servers.python_client import PythonClient
from workbench.ui.model import entries
from workbench.ui.model.session import Arrangement
from workbench.ui.model.settings import FONT_SIZES, Settings, load_settings, settings_path
from workbench.ui.model.state import RunResult, State, Store
from workbench.ui.panels.banner import Banner
from workbench.ui.panels.context import PanelContext
from workbench.ui.runs.chosen_row import ChosenRow
from workbench.ui.runs.controller import Controller
from workbench.ui.runs.debug_session import DebugSession
from workbench.ui.runs.hosts import Hosts
from workbench.ui.shell.command_palette import CommandPalette
from workbench.ui.shell.commands import Commands
from workbench.ui.shell.docks import Docks
from workbench.ui.shell.keymap import Keymap
from workbench.ui.shell.navigator import Navigator
from workbench.ui.shell.new_problem_flow import NewProblemFlow
from workbench.ui.shell.panel_focus import PanelFocus
from workbench.ui.shell.panel_spec import FigurePageSpec, HasFigure
from workbench.ui.shell.panel_table import Panels
from workbench.ui.shell.plot_preload import PlotPreload
from workbench.ui.shell.status_bar import StatusBar
from workbench.ui.shell.toolbar import Toolbar
from workbench.ui.tasks import Tasks

if TYPE_CHECKING:  # these load when they are first opened, to keep the launch quick
    from workbench.ui.dialogs.help import AboutDialog, GuideDialog
    from workbench.ui.dialogs.shortcuts import ShortcutsDialog

TITLE = "Kernel Workbench"
_FIRST_PROBLEM = "deconv2d_softmax"
_TEXT_MENU = (
    "definition",
    "references",
    "rename",
    "quick_fix",
    "format",
    "comment",
    "cut",
    "copy",
    "paste",
    "select_all",
)


def _first_length(screen_pixels: int, wanted_pixels: int) -> int:
    """A new window's width or height: four fifths of the screen's, or `wanted_pixels` if that is more and fits."""
    return min(screen_pixels, max(wanted_pixels, screen_pixels * 4 // 5))


class Window(QMainWindow):
    """The application's main window. It owns the store and every part, and connects them.

    Given an engine, the window borrows it. Otherwise it makes one, and closes it on closing.
    """

    def __init__(self, engine: Engine | None = None, history: History | None = None) -> None:
        super().__init__()
        history = history or History()
        self._owns_engine = engine is None
        self.engine = engine or Engine(history)
        settings, settings_error = load_settings()
        self.store = store = Store(State(settings, expects_gpu=Path("/dev/nvidiactl").exists()))
        # First, so that the font is chosen before any editor restyles itself.
        store.watch(lambda s: s.settings.font_family, lambda s: appearance.choose_code_family(s.settings.font_family))
        self.tasks = Tasks(self)
        self.controller = Controller(self, store, self.engine, self.tasks)
        self.tabs = Tabs(store)
        shade_tabs(store, self.tabs)
        self.files = Files(store, self.tabs, self.tasks)
        self.references = References(store, self.tabs)
        self._autosave = Autosave(store, self.tabs, self.tasks, self._arrangement)
        if settings_error:
            self.tabs.notices.post("settings", settings_error)
        else:
            self._autosave.watch_settings()

        self.banner = Banner(store)
        centre = QWidget()
        self.setCentralWidget(centre)
        self.docks = Docks(centre, self.tabs, lambda spec: self.panels.get(spec))
        layout = widgets.column(centre, self.banner, self.docks.manager)
        layout.setSpacing(3)
        layout.setStretch(1, 1)
        self.navigator = Navigator(store, self.tabs, self.files, self._show_in_reference)
        self._panel_focus = PanelFocus(store, self.docks, self.navigator)
        self.debug_session = DebugSession(store, self.tasks, self.controller.machine, self.tabs, self.navigator)
        self.chosen_row = ChosenRow(
            store, self.tasks, self.controller, self.tabs.notices, partial(self.docks.is_showing, Panels.heatmap.key)
        )
        self.picker = Picker(self)
        self.function_choice = FunctionChoice(store, self.tabs, self.picker)
        self.new_problem = NewProblemFlow(self, store, self.tabs, self.files, partial(self.run, "check"))
        self.command_palette = CommandPalette(self.picker, store, self.tabs, self.files)
        self.rewrites = Rewrites(store, self.tabs, self.tasks, self.navigator, self.picker)
        make_figures = [partial(self._figure_of, spec) for spec in Panels.figure_specs() if spec.preload]
        self.plot_preload = PlotPreload(self, self.tasks, make_figures)
        self.panels: Panels = Panels(self._panel_context(history), self.docks.fill)
        self.python = PythonClient(self)
        self.symbols = Symbols(self.tabs, self.files, self.navigator, self.picker, self.python, self.tasks)
        self.commands = Commands(self)
        self.keymap = Keymap(store, self.commands.actions)
        if self.keymap.errors:
            self.tabs.notices.post("keys", f"In the keys of {settings_path()}: {' '.join(self.keymap.errors)}")
        self.toolbar = Toolbar(store, self.commands.actions)
        self.addToolBar(self.toolbar)
        self.hosts = Hosts(self, store, self.controller.machine, self.tabs.notices)
        self.status = StatusBar(store, self.tabs)
        self.setStatusBar(self.status)
        self.setWindowIcon(appearance.app_icon())
        self.setAcceptDrops(True)
        screen = self.screen().availableSize()
        self.resize(_first_length(screen.width(), 1366), _first_length(screen.height(), 768))
        self._arranged = False
        self._connect()

    def _panel_context(self, history: History) -> PanelContext:
        return PanelContext(
            store=self.store,
            tasks=self.tasks,
            history=history,
            machine=self.controller.machine,
            tabs=self.tabs,
            files=self.files,
            references=self.references,
            function_choice=self.function_choice,
            rewrites=self.rewrites,
            navigator=self.navigator,
            debug_session=self.debug_session,
            chosen_row=self.chosen_row,
            plot_preload=self.plot_preload,
            run=self.run,
            reveal_heatmap=partial(self.docks.reveal, Panels.heatmap.key),
            opened_at=time.time(),
        )

    @cached_property
    def environment(self) -> EnvironmentDialog:
        return EnvironmentDialog(self, self.controller.machine, self.tasks)

    @cached_property
    def preferences(self) -> PreferencesDialog:
        return PreferencesDialog(self, self.store)

    @cached_property
    def shortcuts(self) -> "ShortcutsDialog":
        from workbench.ui.dialogs.shortcuts import ShortcutsDialog

        return ShortcutsDialog(self, self.store, self.keymap, self.commands.titles)

    @cached_property
    def guide(self) -> "GuideDialog":
        from workbench.ui.dialogs.help import GuideDialog

        return GuideDialog(self, self.store)

    @cached_property
    def about(self) -> "AboutDialog":
        from workbench.ui.dialogs.help import AboutDialog

        return AboutDialog(self)

    @cached_property
    def options(self) -> OptionsForm:
        return OptionsForm(self.store)

    @cached_property
    def _options_popover(self) -> Popover:
        popover = Popover(self.toolbar.options, self.options, width=520)
        popover.shown.connect(self.toolbar.options.setChecked)
        popover.escaped.connect(lambda: self.tabs.with_editor(CodeEditor.setFocus))
        return popover

    def _connect(self) -> None:
        self.toolbar.options.clicked.connect(self.show_options)
        self.toolbar.problem_chosen.connect(self.files.choose_problem)
        self.toolbar.device.hosts_requested.connect(self.hosts.ask)
        self.banner.run_requested.connect(self.run)
        self.controller.started.connect(self._run_started)
        self.controller.logged.connect(self.panels.log.append)
        self.controller.writer_found.connect(self.navigator.show_writer)
        self.controller.finished.connect(self._run_finished)
        self.tasks.failed.connect(self.report_failure)
        self.files.folder_opened.connect(lambda: self.docks.reveal(Panels.folder.key, focus=True))
        self.python.unavailable.connect(lambda text: self.tabs.notices.post("jedi", text))
        self.store.watch(
            lambda state: state.settings.use_clangd,
            lambda state: self.symbols.clangd.set_enabled(state.settings.use_clangd),
        )
        self.files.opened.connect(self.function_choice.offer_new_problem)
        self.files.new_problem_requested.connect(self.new_problem.start)
        self.function_choice.new_problem_requested.connect(self.new_problem.start)
        self.files.saved.connect(self._run_on_save)
        self.tabs.editor_added.connect(self._wire_editor)
        self.tabs.groups.menu_requested.connect(self._tab_menu)
        self.tabs.changed.connect(self._retitle)
        self.tabs.caret_moved.connect(self.plot_preload.postpone)
        self._wire_editor(self.panels.reference.view)

    def start(self, candidate: Path | None = None, problem: str | None = None) -> None:
        """Bring back the last session, and open what was asked for."""
        if session := self._autosave.restore():
            self.restoreGeometry(QByteArray(session.geometry))
            self._arranged = self.docks.restore(session.layout, session.front_pages)
            self.store.set_options(check=session.check, size=session.size)
            self.store.update(overrides=session.overrides, added_workloads=session.workloads)
            self.store.update(with_backward=frozenset(session.with_backward))
            self.store.update(folder=Path(session.folder) if session.folder else None)
        try:
            chosen = entries.with_obvious_reference(problems.find(problem)) if problem else None
        except DocumentError as error:
            self.tabs.notices.post("problem", str(error), tone="bad")
            chosen = None
        if candidate:
            path, entry = file_and_entry(str(candidate))
            if (buffer := self.files.open(Path(path), chosen)) and entry:
                self.tabs.set_entry(buffer, entry)
        elif chosen and chosen.path is None:
            self.files.open_starter(chosen.name)
        if chosen and chosen.path:
            self.files.open_problem(chosen.key)
        elif not self.tabs.buffers:
            self.files.open_starter(_FIRST_PROBLEM)
        # Last, because with a style sheet in place Qt would restyle each panel whenever a dock takes it in.
        self.store.watch(lambda state: state.theme, lambda state: appearance.apply_theme(state.theme))

    def warm_up(self) -> None:
        """Start the slow parts in the background: the workers, the figures and, once a worker is up, jedi."""
        self.controller.warm_up()
        self.plot_preload.start()
        self.store.watch(
            lambda state: state.environment is not None and state.settings.suggest_while_typing,
            lambda state: self.python.warm_up() if state.environment and state.settings.suggest_while_typing else None,
        )

    def run(self, action: Action, **fields: Any) -> None:
        """Run an action on the text in the editor. Without `fields`, the form in the action's panel supplies them."""
        self.files.check_disk(before_run=True)
        self.tabs.publish()
        if not self._forms_are_valid(action):
            return
        if not self.function_choice.is_ready(action, partial(self.run, action, **fields)):
            return
        for spec in Panels.specs:
            if spec.opened_by == action and spec.request_fields and not fields:
                from_form = spec.request_fields(self.panels.get(spec))
                if from_form is None:
                    self.docks.reveal(spec.key)  # which shows the error in the form
                    return
                fields = from_form
        self.controller.run(action, **fields)

    def _forms_are_valid(self, action: Action) -> bool:
        """Take in the field that is being typed in, and say why nothing runs if any field is not valid."""
        self.tabs.notices.dismiss("not run")
        if isinstance(field := QApplication.focusWidget(), QLineEdit) and field.isModified():
            field.editingFinished.emit()
        for form, message in self.store.state.form_errors.items():
            self.tabs.notices.post("not run", f"{JOB_KINDS[action].title} did not run. {form}: {message}", tone="bad")
        return not self.store.state.form_errors

    def focused_editor(self) -> CodeEditor | None:
        if self.panels.reference.view.input_widget.hasFocus():
            return self.panels.reference.view
        return self.tabs.current.editor if self.tabs.current else None

    def focused_buffer(self) -> Buffer | None:
        """The file that Save saves: the problem's while the Reference panel has the keyboard."""
        in_reference = self.panels.reference.isAncestorOf(QApplication.focusWidget() or self)
        return (in_reference and self.references.current) or self.tabs.current

    def zoom(self, steps: int) -> None:
        """Change the size of the code by some points, or for 0 go back to the default."""
        size = self.store.state.settings.font_size + steps if steps else Settings().font_size
        self.store.set_settings(font_size=max(FONT_SIZES[0], min(size, FONT_SIZES[-1])))

    def find_in_files(self) -> None:
        editor = self.focused_editor()
        selected = editor.text_between(*editor.selections()[0]) if editor else ""
        self.docks.reveal(Panels.search.key, focus=True)
        self.panels.search.look_for(selected)

    def show_options(self, shown: bool = True) -> None:
        if shown:
            self._options_popover.present()
        else:
            self.tabs.with_editor(CodeEditor.setFocus)
            self._options_popover.hide()

    def show_environment(self) -> None:
        self.environment.present(self.store.state.theme, self.store.state.environment)

    def report_failure(self, trace: str) -> None:
        self.panels.log.append(trace)
        text = f"The workbench hit a fault of its own: {trace.strip().splitlines()[-1]}"
        self.tabs.notices.post("failure", text, ("Show Log", lambda: self.docks.reveal(Panels.log.key)), tone="bad")

    def _figure_of(self, spec: FigurePageSpec[HasFigure]) -> QWidget:
        return self.panels.get(spec).figure

    def _show_in_reference(self, line: int, column: int) -> None:
        self.docks.reveal(Panels.reference.key)
        self.panels.reference.view.go_to(line, column)

    def _tab_menu(self, page: Page, point: QPoint) -> None:
        tab_menu(self.tabs, page, self._show_in_tree).popup(point)

    def _show_in_tree(self, path: Path) -> None:
        self.docks.reveal(Panels.tree.key, focus=True)
        self.panels.tree.select(path)

    def _wire_editor(self, editor: CodeEditor) -> None:
        Assist(
            editor, self.python, self.symbols.clangd, self.tasks, lambda: self.store.state.settings.suggest_while_typing
        )
        Occurrences(editor)
        editor.zoomed.connect(self.zoom)
        editor.file_dropped.connect(self._drop)
        editor.menu_requested.connect(self._text_menu)

    def _text_menu(self, point: QPoint) -> None:
        menu = QMenu(self)
        menu.addActions([self.commands.actions[name] for name in _TEXT_MENU])
        menu.aboutToHide.connect(menu.deleteLater)
        menu.popup(point)

    def _run_started(self, action: Action) -> None:
        self.panels.log.begin(JOB_KINDS[action].title)
        if JOB_KINDS[action].needs_plots:
            self.plot_preload.hurry()
        self._panel_focus.run_started(action)

    def _run_finished(self, run: RunResult) -> None:
        self.panels.log.end(run.result.summary)
        if self.store.state.results.declined is run:
            self.tabs.notices.post("not run", f"{run.result.kind.title}: {run.result.summary}")
        self._panel_focus.run_finished(run)
        self.debug_session.run_finished(run)
        self.chosen_row.run_finished(run)

    def _run_on_save(self) -> None:
        if (action := self.store.state.settings.run_on_save) != "off":
            self.run(action)

    def _retitle(self) -> None:
        buffer = self.tabs.current
        if buffer is None:
            self.setWindowTitle(TITLE)
        else:
            unsaved_mark = "● " if buffer.unsaved else ""
            self.setWindowTitle(f"{unsaved_mark}{buffer.name} – {TITLE}")

    def _arrangement(self) -> Arrangement:
        layout = self.docks.save() if self._arranged else b""
        return Arrangement(bytes(self.saveGeometry().data()), layout, self.docks.front_pages())

    def _drop(self, name: str) -> None:
        if Path(name).is_dir():
            self.files.open_folder(Path(name))
        else:
            self.files.open(Path(name))

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        data = event.mimeData()
        event.setAccepted(any(url.isLocalFile() for url in data.urls()) if data.hasUrls() else data.hasText())

    def dropEvent(self, event: QDropEvent) -> None:
        for url in event.mimeData().urls():
            if url.isLocalFile():
                self._drop(url.toLocalFile())
        if not event.mimeData().hasUrls():
            self.files.paste_as_new(event.mimeData().text())

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if not self._arranged:
            self._arranged = True
            self.docks.share_space()
        self.tabs.with_editor(CodeEditor.setFocus)

    def closeEvent(self, event: QCloseEvent) -> None:
        """Unsaved text comes back at the next start. Only if it cannot be kept is the user asked."""
        if self.tasks.closed:
            return
        if not self._autosave.save_now() and not all(
            self.files.confirm_close(buffer) for buffer in self.tabs.open_files
        ):
            event.ignore()
            return
        self.tasks.cancel()
        self.store.close()
        self.files.stop()
        self._autosave.release()
        self.docks.manager.hideManagerAndFloatingWidgets()
        self.python.close()
        self.symbols.clangd.close()
        self.tabs.find_bar.searcher.stop()
        self.panels.reference.find_bar.searcher.stop()
        self.plot_preload.stop()
        for dialog in self.findChildren(QDialog):
            dialog.close()
        self.controller.machine.close()
        if self._owns_engine:
            self.engine.close()
        self.tasks.join()
