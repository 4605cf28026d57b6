"""The main window: it makes the parts and wires them together."""

from pathlib import Path
from typing import Any

from PySide6.QtCore import QByteArray, QPoint
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QShowEvent
from PySide6.QtWidgets import QDialog, QMainWindow, QMenu, QWidget

from workbench.core.documents import DocumentError
from workbench.core.request import Action
from workbench.engine import Engine
from workbench.history import History
from workbench.ui import appearance, widgets, wording
from workbench.ui.buffer import Buffer
from workbench.ui.commands import Commands
from workbench.ui.controller import Controller
from workbench.ui.dialogs.environment import EnvironmentDialog
from workbench.ui.dialogs.picker import Picker
from workbench.ui.dialogs.preferences import PreferencesDialog
from workbench.ui.docks import ON_DEMAND, PANELS, Docks
from workbench.ui.editor.assist import Assist
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.python_client import PythonClient
from workbench.ui.figure_maker import FigureMaker
from workbench.ui.files import Files
from workbench.ui.keeper import Keeper
from workbench.ui.navigator import Navigator
from workbench.ui.palette import Palette
from workbench.ui.panels.assembly import AssemblyPanel
from workbench.ui.panels.banner import Banner
from workbench.ui.panels.diagnostics import DiagnosticsPanel
from workbench.ui.panels.errors import ErrorsPanel
from workbench.ui.panels.folder import FolderPanel
from workbench.ui.panels.heatmap import HeatmapPanel
from workbench.ui.panels.history import HistoryPanel
from workbench.ui.panels.log import LogPanel
from workbench.ui.panels.options import OptionsPanel
from workbench.ui.panels.outline import OutlinePanel
from workbench.ui.panels.profile import ProfilePanel
from workbench.ui.panels.reference import ReferencePanel, SizesPanel
from workbench.ui.panels.shapes import ShapesPanel
from workbench.ui.panels.sweep import SweepPanel
from workbench.ui.panels.timings import SamplesPanel, TimingsPanel
from workbench.ui.panels.tune import TunePanel
from workbench.ui.panels.verdict import VerdictPanel
from workbench.ui.problem_files import find_problem
from workbench.ui.rewrites import Rewrites
from workbench.ui.settings import FONT_SIZES, Settings, load_settings
from workbench.ui.state import CANDIDATE, Focus, Outcome, State, Store
from workbench.ui.status_bar import StatusBar
from workbench.ui.tasks import Tasks
from workbench.ui.toolbar import Toolbar
from workbench.ui.workspace import Workspace

TITLE = "Kernel Workbench"
_FIRST_PROBLEM = "deconv2d_softmax"
_TEXT_MENU = ("quick_fix", "format", "comment", "cut", "copy", "paste", "select_all")


class Window(QMainWindow):
    """Given an engine, the window borrows it. Otherwise it makes one, and ends it on closing."""

    def __init__(self, engine: Engine | None = None, history: History | None = None) -> None:
        super().__init__()
        history = history or History()
        self._owns_engine, self.engine = engine is None, engine or Engine(history)
        settings, complaint = load_settings()
        self.store = store = Store(State(settings, expects_gpu=Path("/dev/nvidiactl").exists()))
        appearance.choose_style()
        self.tasks = Tasks(self)
        self.controller = Controller(self, store, self.engine, self.tasks)
        self.workspace = Workspace(store)
        self.files = Files(store, self.workspace)
        self._keeper = Keeper(store, self.workspace, self.tasks, self._arrangement)
        if complaint:
            self.workspace.notices.post("settings", complaint)
        else:
            self._keeper.keep_settings()

        self.banner = Banner(store)
        self.reference, self.sizes, self.options = ReferencePanel(store), SizesPanel(store), OptionsPanel(store)
        self.heatmap = HeatmapPanel(store, self.tasks, self.engine.tile)
        self.verdict, self.errors, self.shapes = VerdictPanel(store), ErrorsPanel(store), ShapesPanel(store)
        self.diagnostics, self.log, self.timings = DiagnosticsPanel(store), LogPanel(), TimingsPanel(store)
        self.outline, self.folder = OutlinePanel(store, self.tasks), FolderPanel(store, self.tasks)
        self.samples, self.profile = SamplesPanel(store), ProfilePanel(store)
        self.assembly, self.sweep, self.tune = AssemblyPanel(store), SweepPanel(store), TunePanel(store)
        self.history = HistoryPanel(store, self.tasks, history)
        centre = QWidget()
        self.setCentralWidget(centre)
        self.docks = Docks(centre, self.workspace, {name: getattr(self, name) for name in PANELS})
        layout = widgets.column(centre, self.banner, self.docks.manager)
        layout.setSpacing(3)
        layout.setStretch(1, 1)
        self.navigator = Navigator(store, self.workspace, self.files, self.docks, self.reference.view)
        self.environment = EnvironmentDialog(self, self.engine, self.tasks)
        self.preferences = PreferencesDialog(self, store)
        self.picker = Picker(self)
        self.picks = Palette(self.picker, store, self.workspace, self.files)
        self.rewrites = Rewrites(store, self.workspace, self.tasks, self.navigator, self.picker)
        self.python = PythonClient(self)
        self.commands = Commands(self)
        self.toolbar = Toolbar(store, self.commands.actions)
        self.addToolBar(self.toolbar)
        self.status = StatusBar(store, self.workspace)
        self.setStatusBar(self.status)
        self.setWindowIcon(appearance.app_icon())
        self.setAcceptDrops(True)
        room = self.screen().availableSize()
        self.resize(
            min(room.width(), max(1366, room.width() * 4 // 5)), min(room.height(), max(768, room.height() * 4 // 5))
        )
        self._arranged = False
        self._turned_to_explain = False  # we, not the user, put the verdict in front of the heatmap
        self._figures = FigureMaker(self, store, [self.heatmap, self.errors, self.timings, self.samples, self.history])
        self._connect()

    def _connect(self) -> None:
        self.toolbar.problem_chosen.connect(self.files.choose_problem)
        for asker in (self.banner, self.profile, self.assembly, self.sweep, self.tune):
            asker.run_requested.connect(self.run)
        self.profile.counters_requested.connect(lambda kernel: self.run("profile", counters_for=kernel))
        self.profile.place_chosen.connect(self.navigator.show_judged)
        self.assembly.place_chosen.connect(self.navigator.show_judged)
        self.tune.apply_requested.connect(self.rewrites.apply_variant)
        self.history.restore_requested.connect(self.files.restore)
        self.controller.started.connect(self._run_started)
        self.controller.logged.connect(self.log.append)
        self.controller.finished.connect(self._run_finished)
        self.tasks.failed.connect(self.report_failure)
        self.diagnostics.chosen.connect(self.navigator.show)
        self.diagnostics.titled.connect(self.docks.docks["diagnostics"].setWindowTitle)
        self.diagnostics.fix_chosen.connect(self.rewrites.apply_fix)
        self.outline.chosen.connect(self.navigator.go_to)
        self.folder.open_requested.connect(self.files.ask_folder)
        self.folder.problem_chosen.connect(self.files.take_problem)
        self.files.folder_opened.connect(lambda: self.docks.reveal("folder", focus=True))
        self.python.unavailable.connect(lambda text: self.workspace.notices.post("jedi", text))
        self.errors.chosen.connect(self._show_element)
        self.verdict.seed_chosen.connect(self._repeat_from)
        self.files.saved.connect(self._run_on_save)
        self.workspace.added.connect(self._wire_buffer)
        self.workspace.changed.connect(self._retitle)
        self.workspace.caret_moved.connect(self._figures.postpone)
        self._wire_editor(self.reference.view)

    def start(self, candidate: Path | None = None, problem: str | None = None) -> None:
        """Bring back the last session, and open what was asked for."""
        if session := self._keeper.restore():
            self.restoreGeometry(QByteArray(session.geometry))
            self._arranged = self.docks.restore(session.layout)
            self.store.set_options(check=session.check)
            self.store.update(folder=Path(session.folder) if session.folder else None)
        try:
            chosen = find_problem(problem) if problem else None
        except DocumentError as error:
            self.workspace.notices.post("problem", str(error), tone="bad")
            chosen = None
        if candidate:
            self.files.open(candidate, chosen)
        elif chosen and chosen.path is None:
            self.files.open_starter(chosen.name)
        if chosen and chosen.path:
            self.files.open_problem(chosen.key)
        elif not self.workspace.buffers:
            self.files.open_starter(_FIRST_PROBLEM)
        # Last, because with a style sheet in place Qt would restyle each panel whenever a dock takes it in.
        self.store.watch(lambda state: state.theme, lambda state: appearance.apply_theme(state.theme))

    def run(self, action: Action, **fields: Any) -> None:
        self.workspace.publish()
        if action == "sweep" and not fields:
            if (chosen := self.sweep.chosen()) is None:
                self.docks.reveal("sweep")
                return
            fields = chosen
        self.controller.run(action, **fields)

    def focused_editor(self) -> CodeEditor | None:
        if self.reference.view.input_widget.hasFocus():
            return self.reference.view
        return self.workspace.current.editor if self.workspace.current else None

    def zoom(self, steps: int) -> None:
        """Change the size of the code by some points, or for 0 go back to the default."""
        size = self.store.state.settings.font_size + steps if steps else Settings().font_size
        self.store.set_settings(font_size=max(FONT_SIZES[0], min(size, FONT_SIZES[-1])))

    def show_environment(self) -> None:
        self.environment.summon(self.store.state.theme, self.store.state.environment)

    def report_failure(self, trace: str) -> None:
        self.log.append(trace)
        text = f"The workbench hit a fault of its own: {trace.strip().splitlines()[-1]}"
        self.workspace.notices.post("failure", text, ("Show Log", lambda: self.docks.reveal("log")), tone="bad")

    def _wire_buffer(self, buffer: Buffer) -> None:
        self._wire_editor(buffer.editor)
        Assist(buffer.editor, self.python, lambda: self.store.state.settings.suggest_while_typing)

    def _wire_editor(self, editor: CodeEditor) -> None:
        editor.zoomed.connect(self.zoom)
        editor.file_dropped.connect(self._drop)
        editor.menu_requested.connect(self._text_menu)

    def _text_menu(self, point: QPoint) -> None:
        menu = QMenu(self)
        menu.addActions([self.commands.actions[name] for name in _TEXT_MENU])
        menu.aboutToHide.connect(menu.deleteLater)
        menu.popup(point)

    def _run_started(self, action: str) -> None:
        self.log.begin(wording.ACTION_TITLES[action])
        if action in ("check", "bench"):
            self._figures.hurry()
        if action == "bench" and not self.docks.is_showing("samples"):
            self.docks.bring_forward("timings")
        elif action in ON_DEMAND:
            self.docks.reveal(action)

    def _run_finished(self, outcome: Outcome) -> None:
        result, state, docks = outcome.result, self.store.state, self.docks
        self.log.end(result.summary)
        if state.dossier.latest is not outcome or result.status == "cancelled":
            return
        errors = [d for d in state.dossier.marks.diagnostics if d.severity == "error"]
        if errors or (result.diagnostics and result.action in ("compile", "sanitize")):
            docks.bring_forward("diagnostics")
            if errors and errors[0].file == CANDIDATE and not state.out_of_date(outcome):
                self.navigator.show(errors[0], take_focus=False)
        elif result.status in ("crashed", "timeout", "runtime_error"):
            docks.bring_forward("log")
        if result.action in ON_DEMAND and getattr(state.dossier, result.action) is outcome:
            return
        if result.check and result.check.outputs:
            if self._turned_to_explain or (result.status == "incorrect" and any(map(docks.is_showing, ON_DEMAND))):
                docks.bring_forward("heatmap")
            self._turned_to_explain = False
        elif result.status != "ok" and not errors:
            self._turned_to_explain |= docks.is_showing("heatmap")
            docks.bring_forward("verdict")

    def _run_on_save(self) -> None:
        if (action := self.store.state.settings.run_on_save) != "off":
            self.run(action)

    def _repeat_from(self, seed: int) -> None:
        self.store.set_check(seed=seed)
        self.run("check")

    def _show_element(self, focus: Focus) -> None:
        self.docks.reveal("heatmap")
        self.store.update(output=focus.output, focus=focus)

    def _retitle(self) -> None:
        buffer = self.workspace.current
        self.setWindowTitle(f"{'● ' * buffer.unsaved}{buffer.name} – {TITLE}" if buffer else TITLE)

    def _arrangement(self) -> tuple[bytes, bytes]:
        return bytes(self.saveGeometry().data()), self.docks.save() if self._arranged else b""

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
        self.workspace.with_editor(CodeEditor.setFocus)

    def closeEvent(self, event: QCloseEvent) -> None:
        """Unsaved text comes back at the next start. Only if it cannot be kept is the user asked."""
        if self.tasks.closed:
            return
        if not self._keeper.keep_now() and not all(self.files.settle(buffer) for buffer in self.workspace.buffers):
            event.ignore()
            return
        self.tasks.cancel()
        self.store.close()
        self.files.stop()
        self._keeper.release()
        self.docks.manager.hideManagerAndFloatingWidgets()
        self.python.close()
        self.history.stop()
        self._figures.stop()
        for dialog in self.findChildren(QDialog):
            dialog.close()
        if self._owns_engine:
            self.engine.close()
        self.tasks.join()
