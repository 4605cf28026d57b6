"""Opening, saving and closing: candidates, problems, and the shipped kernels."""

import contextlib
import os
import re
from pathlib import Path

from msgspec import structs
from PySide6.QtCore import QObject, Qt, QTimer, Signal
from PySide6.QtWidgets import QFileDialog, QMessageBox

from workbench import catalog
from workbench.core.actions import JOB_KINDS
from workbench.core.layout import Layout
from workbench.core.request import Request, Source
from workbench.formats import fit, kernelbench, pairing, problems
from workbench.formats.problems import OpenedProblem
from workbench.history import Run
from workbench.source import documents, functions, projects, published_text, wrappers
from workbench.source.documents import Document, DocumentError
from workbench.ui.documents.buffer import Buffer, is_cuda_name
from workbench.ui.documents.run_inputs import RunInputs
from workbench.ui.documents.tabs import Tabs
from workbench.ui.model import entries, marks, workload_results
from workbench.ui.model.function_skeleton import function_skeleton
from workbench.ui.model.published_skeleton import submission, why_it_starts_failing
from workbench.ui.model.skeleton import Language, SkeletonError, skeleton
from workbench.ui.model.state import CandidateResults, RunResult, State, Store
from workbench.ui.runs.restore_options import offer_restore_options
from workbench.ui.tasks import Tasks
from workbench.ui.widgets import Choice

_DISK_POLL_MS = 700  # polling also sees files that are replaced by a rename, and files on a network
_RECENT_FILES = 12
_LOCAL_TABS = 6  # the others open from Go to File, or from their diagnostics
_OPEN_FILTER = "Candidates and sources (*.py *.ipynb *.cu *.cuh *.cpp *.h *.hpp *.md *.txt *.json);;All files (*)"
_NO_BACKWARD = "With Backward on, its check fails until the kernel is called from a `torch.autograd.Function`."
_PROBLEM_FILTER = "Problems (*.py *.ipynb task.yml definition.json);;All files (*)"


def _is_problem_of(request: Request, problem: OpenedProblem | None) -> bool:
    """Whether a run judged this very problem, whatever it was called."""
    same_text = problem and request.problem and problem.source.digest == request.problem.digest
    return bool(problem and same_text and problem.project.files == request.problem_files)


class Files(QObject):
    """Carries out the File and Problem commands on the tabs, and follows changes that other programs make on disk."""

    saved = Signal()  # only when the user saves, never on a reload
    folder_opened = Signal()
    opened = Signal(object)  # the Buffer of a file that had no tab
    new_problem_requested = Signal(object)  # the Buffer whose functions have no inputs yet

    def __init__(self, store: Store, tabs: Tabs, tasks: Tasks) -> None:
        super().__init__(tabs)
        self._store, self._tabs = store, tabs
        self._run_inputs = RunInputs(store, tabs, tasks)
        self._closed: list[Path] = []
        self._poller = QTimer(self, interval=_DISK_POLL_MS)
        self._poller.timeout.connect(self.check_disk)
        self._poller.start()
        tabs.close_requested.connect(self.close)
        store.watch(lambda state: state.on_gpu, self._match_starter_to_device)

    def stop(self) -> None:
        self._poller.stop()

    # Shipped kernels

    def choose_problem(self, name: str) -> None:
        """Open the problem's starter, unless the candidate is still waiting for a problem."""
        own = self._tabs.candidate
        if own and own.problem is None:
            self.open_problem(name)
            return
        self.open_starter(name)
        if own and own.home and own.problem and own.problem.key != name and (starter := self._tabs.current):

            def keep_own() -> None:
                starter.notices.dismiss("own")
                if own in self._tabs.buffers:
                    self._tabs.activate(own)
                    self.open_problem(name)
                    if not starter.unsaved:
                        self._tabs.remove(starter)

            note = f"This is the starter. Did you mean to check {own.name} against {name}?"
            starter.notices.post("own", note, ("Use My File", keep_own), tone="accent")

    def open_starter(self, problem_name: str) -> None:
        self.open_kernel(catalog.starter(problem_name, self._store.state.on_gpu)).is_starter = True

    def new_candidate(self, problem: OpenedProblem | None = None, language: Language | None = None) -> None:
        """By default in CUDA where there is a GPU, and otherwise in C++, or in Triton if it is to be submitted."""
        problem = problem or self._store.state.problem
        published = published_text.published_in(problem.source.text) if problem else None
        language = language or ("cuda" if self._store.state.on_gpu else "triton" if published else "cpp")
        try:
            if problem is None:
                raise SkeletonError("A new candidate starts from a problem. Choose one first.")
            if published:
                source = submission(problem.name, problem.source.text, published, language)
            elif problem.source.entry:
                source = function_skeleton(problem.source, language)
            else:
                source = Source(f"{problem.name}_candidate.py", skeleton(problem.name, problem.source.text, language))
        except SkeletonError as error:
            self._tabs.notices.post("open", str(error), tone="bad")
        else:
            self._tabs.notices.dismiss("open")
            buffer = self.open_copy(source, problem)
            note = why_it_starts_failing(published, language, source.text) if published else None
            if note := note or (_NO_BACKWARD if self._store.state.backward else None):
                buffer.notices.post(
                    "start", note, tone="accent", while_true=lambda: buffer.editor.text() == source.text
                )

    def take_problem(self, key: str, new_candidate: bool) -> None:
        if not new_candidate:
            self.open_problem(key)
        elif problem := self.read_problem(key):
            self.new_candidate(problem)

    def restore(self, run: Run) -> None:
        """Open a version from the history in a tab of its own, so that the current text stays as it is."""
        request, problem = run.request, self._store.state.problem
        if (judged := request.problem) and not _is_problem_of(request, problem):
            project = projects.stored(request.problem_files, (request.layout or Layout()).problem)
            shipped = run.entry.problem in problems.shipped_names() and not Path(judged.name).is_absolute()
            shipped = shipped and not project.files
            problem = (
                problems.shipped(run.entry.problem)
                if shipped
                else OpenedProblem(run.entry.problem, judged, Path(judged.name), project=project)
            )
        # An agent's runs are stored under this prefix, and the new tab's runs will be the user's.
        stem = re.sub(r"^agent(?=-|$)", "from-agent", Path(request.candidate.name).stem)
        name = f"{stem}_run{run.entry.id}.py"
        buffer = self.open_copy(structs.replace(request.candidate, name=name), problem)
        buffer.stored_files, buffer.stored_layout = request.local_files, request.layout
        self._tabs.publish()
        self._restore_result(buffer, run)
        offer_restore_options(self._store, run, buffer.notices)

    def _restore_result(self, buffer: Buffer, run: Run) -> None:
        """Give a restored version the result that it had, unless its tab was already open and has a newer one."""
        known, request = self._store.state.results_by_candidate, run.request
        if known[buffer.key].latest or run.entry.action not in JOB_KINDS:
            return
        if buffer.problem and _is_problem_of(request, buffer.problem):
            request = structs.replace(request, problem=buffer.problem.source)  # which may have another name
        results = CandidateResults(marks=marks.marks_of(request, run.result))
        results = workload_results.after(results, RunResult(request, run.result))
        self._store.update(results_by_candidate={**known, buffer.key: results})

    def open_used_file(self, candidate: Buffer, name: str) -> Buffer | None:
        """Open a file by its name in the candidate's diagnostics. A version from the history has its own copy."""
        tabs = self._tabs
        stored = {} if candidate.home else {file.name: file.text for file in candidate.stored_files}
        text = stored.get(name, self._store.state.results_by_candidate[candidate.key].marks.texts.get(name))
        is_stored = name in stored
        path = Path(os.path.normpath((candidate.home.parent if candidate.home else Path()) / name))
        problems_are_stored = candidate.problem and candidate.problem.project.folder is None
        if path.is_absolute() and not is_stored and (candidate.home or not problems_are_stored):
            return self.open(path)
        buffer = next((each for each in tabs.buffers if each.stored_for == (candidate.key, name)), None)
        if buffer is None and text is not None:
            buffer = tabs.add(Document(Source(path.name, text)), None, candidate.problem, (candidate.key, name))
            if not is_stored:
                buffer.editor.load(text, read_only=True)  # a run takes the problem's files from the problem
        return buffer

    def paste_as_new(self, text: str) -> None:
        code = wrappers.unwrap(text)[0].replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff")
        if not code.strip():
            self._tabs.notices.post("open", "There is no text to paste. Copy some code first.")
        elif len(code) > documents.MAX_BYTES:
            limit = documents.MAX_BYTES // 10**6
            self._tabs.notices.post("open", f"That text is over the limit of {limit} MB.", tone="bad")
        else:
            buffer = self.open_copy(Source("pasted.py", code), self._store.state.problem)
            buffer.not_on_disk = True
            self._question_problem(buffer)
            self._tabs.publish()

    def open_kernel(self, kernel: catalog.Kernel) -> Buffer:
        return self.open_copy(kernel.source, problems.shipped(kernel.problem))

    def open_copy(self, source: Source, problem: OpenedProblem | None) -> Buffer:
        """Open text that belongs to no file. It replaces any starter that was neither edited nor run."""
        tabs = self._tabs
        for buffer in tabs.buffers:
            if buffer.home is None and buffer.problem == problem and buffer.candidate_source == source:
                tabs.activate(buffer)
                return buffer
        return self._add(Document(source), None, problem)

    def _add(self, document: Document, path: Path | None, problem: OpenedProblem | None) -> Buffer:
        results_by_candidate = self._store.state.results_by_candidate
        idle = [
            buffer
            for buffer in self._tabs.buffers
            if buffer.is_starter
            and not buffer.unsaved
            and not results_by_candidate[buffer.key].latest
            and not self._store.state.job
        ]
        added = self._tabs.add(document, path, problem)
        if not added.editor.cuda_file:
            for buffer in idle:
                self._tabs.remove(buffer)
        return added

    def _match_starter_to_device(self, state: State) -> None:
        buffer = self._tabs.current
        if buffer and buffer.is_starter and buffer.problem and not buffer.unsaved and not state.job:
            self.open_starter(buffer.problem.name)

    # The user's files

    def open(self, path: Path, problem: OpenedProblem | None = None) -> Buffer | None:
        tabs, path = self._tabs, path.absolute()
        tabs.notices.dismiss("open")
        if buffer := tabs.buffer_for(path):
            tabs.activate(buffer)
            if problem:
                tabs.set_problem(problem)
            return buffer
        try:
            document = documents.read_for_editing(path)
        except DocumentError as error:
            tabs.notices.post("open", str(error), tone="bad")
            return None
        problem = problem or self._problem_for(path)
        if document.wrapper:
            code = Source(f"{path.stem}.py", document.source.text)
            buffer = self._add(Document(code, encoding_warning=document.encoding_warning), None, problem)
            buffer.wrapper_path = path
            tabs.publish()
            note = f"This is the code inside the {document.wrapper} {path.name}. Saving asks for a new file."
            buffer.notices.post("wrapper", note, tone="accent")
        else:
            buffer = self._add(document, path, problem)
        if buffer is not tabs.candidate and not buffer.editor.cuda_file:  # a helper, or data
            self._remember(path)
            return buffer
        if kernelbench.looks_like_problem(document.source.text):
            note = f"{path.name} looks like a problem, not a candidate: it has get_inputs and no ModelNew."
            use: Choice = ("Use as the Problem", lambda: self._turn_into_problem(buffer, path))
            buffer.notices.post(
                "role", note, use, while_true=lambda: kernelbench.looks_like_problem(buffer.editor.text())
            )
        elif entries.is_function_problem(document.source.text):
            self._offer_roles(buffer, path)
        else:
            self.opened.emit(buffer)
        if not buffer.editor.cuda_file:
            self._open_local_files(buffer, path)
            self._question_problem(buffer)
        self._remember(path)
        return buffer

    def _offer_roles(self, buffer: Buffer, path: Path) -> None:
        """A file with inputs and functions may be the problem, and may hold the candidate as well."""

        def is_due() -> bool:
            return not self._tabs.holds_problem(buffer) and entries.is_function_problem(buffer.editor.text())

        if is_due():
            has_several = len(functions.functions_in(buffer.editor.text())) > 1
            choices: list[Choice] = [("Use as the Problem", lambda: self._turn_into_problem(buffer, path))]
            choices += [("Use as Both", lambda: self.open_problem(str(path)))] * has_several
            note = f"{path.name} has get_inputs, so one of its functions can be the reference."
            buffer.notices.post("role", note, *choices, tone="accent", while_true=is_due)

    def _question_problem(self, buffer: Buffer) -> None:
        """Say so if a new tab seems written for another problem than the one that it was given, and offer that one."""
        in_use = [other.problem for other in self._tabs.buffers if other.problem]
        known = [*in_use, *map(problems.shipped, problems.shipped_names())]
        if not (mismatch := fit.mismatch(buffer.editor.text(), buffer.problem, known)):
            return
        note = f"{buffer.name} may be for another problem. {mismatch.reason}"
        choice: Choice = ("Open a Problem…", self.ask_problem)
        if better := mismatch.better:
            choice = (f"Use {better.name}", lambda: self._tabs.set_problem(better))
        buffer.notices.post(
            "fit", note, choice, while_true=lambda: fit.mismatch(buffer.editor.text(), buffer.problem, known)
        )

    def _open_local_files(self, candidate: Buffer, path: Path) -> None:
        files = documents.nearest_local_files(path, candidate.editor.text())
        for file in [file for file in files if is_cuda_name(file.name)][:_LOCAL_TABS]:
            if not self._tabs.buffer_for(local := path.parent / file.name):
                with contextlib.suppress(DocumentError):  # an empty header has nothing to show
                    self._tabs.add(documents.read_for_editing(local), local, None)
        self._tabs.activate(candidate)

    def open_problem(self, key: str) -> bool:
        """Make a shipped problem or a file the one that the candidate is judged against."""
        if problem := self.read_problem(key):
            self._tabs.set_problem(problem)
        return problem is not None

    def use_problem(self, key: str) -> None:
        """Like `open_problem`, and offer a new candidate if the one in front cannot be meant for the problem."""
        buffer = self._tabs.candidate
        was_starter_of = buffer.problem if buffer and buffer.is_starter else None
        if not (self.open_problem(key) and buffer and (problem := buffer.problem)):
            return
        if (was_starter_of and was_starter_of != problem) or fit.mismatch(buffer.editor.text(), problem, ()):
            note = f"{buffer.name} was written for another problem than {problem.name}."

            def start_anew() -> None:
                buffer.notices.dismiss("fit")
                self.new_candidate(problem)

            buffer.notices.post("fit", note, ("New Candidate", start_anew), tone="accent")

    def read_problem(self, key: str) -> OpenedProblem | None:
        notices = self._tabs.notices
        notices.dismiss("open")
        notices.dismiss("problem encoding")
        try:
            problem = problems.find(key)
        except DocumentError as error:
            notices.post("open", str(error), tone="bad")
            return None
        if (path := problem.path) and (note := problems.why_unusable(problem)):
            as_candidate: Choice = ("Open as a Candidate", lambda: self.open(path))
            if functions.functions_in(problem.source.text) and "ModelNew" not in problem.source.text:
                note = f"{path.name} has functions and no get_inputs. New Problem gives one of them its inputs."
                start: Choice = ("New Problem…", lambda: self._start_new_problem(path))
                notices.post("open", note, start, as_candidate, tone="accent")
            else:
                notices.post("open", note, as_candidate, tone="bad")
            return None
        if problem.encoding_warning:
            notices.post("problem encoding", problem.encoding_warning)
        return entries.with_obvious_reference(problem)

    def _start_new_problem(self, path: Path) -> None:
        if buffer := self.open(path):
            self.new_problem_requested.emit(buffer)

    def _turn_into_problem(self, buffer: Buffer, path: Path) -> None:
        if self.close(buffer):
            self.open_problem(str(path))

    def _problem_for(self, path: Path) -> OpenedProblem | None:
        """A candidate that is named after a shipped problem, or lies in a problem's folder, is meant for it."""
        current = self._store.state.problem
        if not is_cuda_name(path.name) and (enclosing := pairing.suggest_enclosing(path)):
            return enclosing
        if is_cuda_name(path.name) or (current and current.path):
            return current
        return pairing.suggest_shipped(path) or current

    def save(self, buffer: Buffer, ask_name: bool = False) -> bool:
        path = buffer.path
        if path is None or ask_name:
            name, _ = QFileDialog.getSaveFileName(self._tabs, "Save As", str(self.folder() / buffer.name))
            if not name:
                return False
            path = Path(name)
        elif buffer.changed_on_disk():
            self._tabs.activate(buffer)
            return False
        try:
            other = self._tabs.buffer_for(path)
            if other not in (None, buffer):
                raise DocumentError(f"{path.name} is open in another tab. Close that first, or choose another name.")
            buffer.write(path)
        except DocumentError as error:
            self._tabs.activate(buffer)
            buffer.notices.post("save", str(error), ("Save As…", lambda: self.save(buffer, True)), tone="bad")
            return False
        self._run_inputs.refresh()
        self._tabs.publish()
        self._remember(path)
        return True

    def save_asked_for(self, buffer: Buffer | None, ask_name: bool = False) -> None:
        """A problem that is saved under another name from the Reference panel stays the problem."""
        old_path, problem = buffer and buffer.path, self._store.state.problem
        if buffer is None or not self.save(buffer, ask_name):
            return
        if buffer in self._tabs.without_tab and buffer.path != old_path and problem:
            self.open_problem(problem.source.with_entry(str(buffer.path)))
        self.saved.emit()

    def save_all(self) -> None:
        unsaved = [buffer for buffer in self._tabs.open_files if buffer.unsaved]
        if unsaved and all(self.save(buffer) for buffer in unsaved):
            self.saved.emit()

    def confirm_close(self, buffer: Buffer) -> bool:
        """Ask what becomes of unsaved changes. False if the user would rather stay."""
        if not buffer.unsaved:
            return True
        self._tabs.activate(buffer)
        button = QMessageBox.StandardButton
        box = QMessageBox(QMessageBox.Icon.NoIcon, "Unsaved Changes", "", parent=self._tabs)
        box.setTextFormat(Qt.TextFormat.PlainText)
        box.setText(f"Save the changes to {buffer.name}?")
        box.setStandardButtons(button.Save | button.Discard | button.Cancel)
        box.setDefaultButton(button.Save)
        answer = box.exec()
        box.deleteLater()
        return self.save(buffer) if answer == button.Save else answer == button.Discard

    def close(self, buffer: Buffer) -> bool:
        if closing := self.confirm_close(buffer):
            if buffer.home:
                self._closed.append(buffer.home)
            self._tabs.remove(buffer)
        return closing

    def reopen_closed(self) -> None:
        if self._closed:
            self.open(self._closed.pop())

    def ask_open(self) -> None:
        for name in QFileDialog.getOpenFileNames(self._tabs, "Open", str(self.folder()), _OPEN_FILTER)[0]:
            self.open(Path(name))

    def ask_problem(self) -> None:
        if name := QFileDialog.getOpenFileName(self._tabs, "Open Problem", str(self.folder()), _PROBLEM_FILTER)[0]:
            self.use_problem(name)

    def ask_folder(self) -> None:
        if name := QFileDialog.getExistingDirectory(self._tabs, "Open Folder of Problems", str(self.folder())):
            self.open_folder(Path(name))

    def open_folder(self, folder: Path) -> None:
        self._store.update(folder=None)  # so that the same folder is looked through again
        self._store.update(folder=folder.absolute())
        self.folder_opened.emit()

    def check_disk(self, before_run: bool = False) -> None:
        """Follow the changes on disk. Before a run the problem is read whatever its stamp says."""
        for buffer in self._tabs.open_files:
            buffer.check_disk()
        self._run_inputs.refresh(force=before_run)

    def folder(self) -> Path:
        """Where the user is working."""
        current = self._tabs.current
        return current.home.parent if current and current.home else Path.cwd()

    def _remember(self, path: Path) -> None:
        others = (name for name in self._store.state.settings.recent_files if name != str(path))
        self._store.set_settings(recent_files=(str(path), *others)[:_RECENT_FILES])
