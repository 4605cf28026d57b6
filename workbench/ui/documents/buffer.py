"""One open file: its editor, where it came from, and how it compares with the disk."""

import contextlib
import itertools
import re
from pathlib import Path

from PySide6.QtWidgets import QWidget

from workbench.core.layout import Layout
from workbench.core.request import Source
from workbench.formats.problems import OpenedProblem
from workbench.source import documents, local_files, notebooks
from workbench.source.documents import Document, DocumentError
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.model.state import Store
from workbench.ui.widgets import Notices, column

Stamp = tuple[int, int, int] | None
# A wheel's headers, the system's, and those of a CUDA toolkit wherever it lies, as conda's does.
_LIBRARY_FOLDER = re.compile(
    r"/(?:site|dist)-packages/.*/include/|^/(?:usr|opt)/(?:.*/)?include/|/targets/\w+-linux/include/"
)


def stamp_of(path: Path | None) -> Stamp:
    """What changes when a file is written. None if there is no file."""
    try:
        status = path.stat() if path else None
    except OSError:
        return None
    return (status.st_mtime_ns, status.st_size, status.st_ino) if status else None


def is_cuda_name(name: str) -> bool:
    return Path(name).suffix.lower() in local_files.SUFFIXES


def is_library_header(path: Path | None) -> bool:
    """Whether a file belongs to torch, CUDA or the system. An edit there would change every later build."""
    return bool(path and _LIBRARY_FOLDER.search(str(path)) and (is_cuda_name(path.name) or not path.suffix))


class Buffer(QWidget):
    """The page of one tab: an editor, its notices, and the file that it saves to and reloads from."""

    _keys = itertools.count(1)

    def __init__(self, store: Store, document: Document, path: Path | None, problem: OpenedProblem | None) -> None:
        super().__init__()
        self.key = next(self._keys)
        self.name = document.source.name
        self.path = path  # None until a copy is first saved
        self.wrapper_path: Path | None = None  # the chat reply, tool call or notebook that the code came out of
        self.stored_files: tuple[Source, ...] = ()  # the local files of a version from the history
        self.stored_layout: Layout | None = None
        self.stored_for: tuple[int, str] | None = None  # for such a file: that version's key, and its name for the file
        self.problem = problem
        self.entry = document.source.entry  # the function that is the candidate, if that is not ModelNew
        self.entry_is_guess = False  # it was the only one, and nobody chose it
        self.encoding, self.newline = document.encoding, document.newline
        self.saved_digest = Source(
            self.name, document.source.text
        ).digest  # of the text on disk, as last read or written
        self.not_on_disk = False  # no file has this text, although the editor has seen no edit
        self.is_starter = False
        self._stamp = stamp_of(path)
        self.notices = Notices(store)
        self.editor = CodeEditor(is_cuda_name(self.name) or is_library_header(path))
        self.editors = [self.editor]  # a split adds a second view of the text; `editor` is the one last in front
        self.editor.setAccessibleName("Editor")
        self.editor.load(document.source.text, read_only=is_library_header(path))
        self._column = column(self, self.notices, self.editor)
        self._column.setStretch(1, 1)
        self.setFocusProxy(self.editor)
        self._warn_of_encoding(document)

    @property
    def source(self) -> Source:
        return Source(self.name, self.editor.text())

    @property
    def candidate_source(self) -> Source:
        return Source(self.name, self.editor.text(), self.entry)

    @property
    def home(self) -> Path | None:
        """The file whose folder holds the local sources and headers."""
        return self.path or self.wrapper_path

    @property
    def _followed(self) -> Path | None:
        """The file whose changes the tab takes over. A notebook goes on being edited elsewhere."""
        home = self.home
        return home if self.path or (home and home.suffix.lower() == notebooks.SUFFIX) else None

    @property
    def unsaved(self) -> bool:
        return self.not_on_disk or self.editor.is_modified()

    def take_back_notices(self) -> None:
        """From the Reference panel, which shows them while the file has no tab."""
        self._column.insertWidget(0, self.notices)
        self.notices.setVisible(bool(self.notices.bars))

    def write(self, path: Path) -> None:
        """Raises DocumentError, and then nothing has changed."""
        if self.wrapper_path and path.resolve() == self.wrapper_path.resolve():
            raise DocumentError(f"{path.name} holds more than this code, so it stays as it is. Choose another name.")
        source = self.source
        documents.write(path, source.text, self.encoding, self.newline, read_from=self.path)
        self.path, self.name, self.is_starter = path, path.name, False
        self._mark_saved(source)
        for key in ("wrapper", "save", "restored", "encoding"):
            self.notices.dismiss(key)

    def reload(self) -> None:
        """Take the disk's text, as an edit that can be undone."""
        assert self._followed
        try:
            self._load(documents.read_for_editing(self._followed))
        except DocumentError as error:
            self.notices.post("disk", str(error), tone="bad")

    def check_disk(self, force: bool = False) -> None:
        """Follow a change made by another program, or ask if there are changes here too."""
        stamp = stamp_of(path := self._followed)
        if path is None or (stamp == self._stamp and not force):
            return
        self._stamp = stamp
        try:
            document = documents.read_for_editing(path)
        except DocumentError as error:
            cause = f"{self.name} is no longer on disk." if stamp is None else str(error)
            self.notices.post("disk", f"{cause} Your text is kept here; save to write it back.")
            self.not_on_disk = True
            self.editor.modified_changed.emit()
            return
        self._warn_of_encoding(document)
        untouched = self.source.digest == self.saved_digest
        if document.source.digest == self.saved_digest and not untouched:
            self.notices.dismiss("disk")
        elif untouched or document.source.text == self.editor.text():
            self._load(document)
        else:
            self._offer_disk_or_mine()

    def changed_on_disk(self) -> bool:
        """Whether a save would destroy what another program wrote. If so, the user is asked."""
        try:
            changed = bool(self.path and documents.read_for_editing(self.path).source.digest != self.saved_digest)
        except DocumentError:
            return False
        if changed:
            self._offer_disk_or_mine()
        return changed

    def _offer_disk_or_mine(self) -> None:
        self.notices.post(
            "disk",
            f"{self.name} has changed on disk, and you have changed it here too.",
            ("Load from Disk", self.reload),
            ("Keep Mine", self._keep_mine),
        )

    def _keep_mine(self) -> None:
        assert self._followed
        with contextlib.suppress(DocumentError):
            self.saved_digest = documents.read_for_editing(self._followed).source.digest
        self.not_on_disk = True
        self.notices.dismiss("disk")
        self.editor.modified_changed.emit()

    def _warn_of_encoding(self, document: Document) -> None:
        if document.encoding_warning:
            self.notices.post("encoding", document.encoding_warning)
        else:
            self.notices.dismiss("encoding")

    def _load(self, document: Document) -> None:
        self.encoding, self.newline = document.encoding, document.newline
        if document.wrapper and self.path:
            self.path, self.wrapper_path = None, self.path
        place = self.editor.caret_place()
        self.editor.set_text(document.source.text)
        if self.editor.caret_place() != place:
            self.editor.go_to(*place)
        self._mark_saved(document.source)

    def _mark_saved(self, source: Source) -> None:
        self.saved_digest, self._stamp, self.not_on_disk = source.digest, stamp_of(self._followed), False
        self.notices.dismiss("disk")
        self.editor.mark_saved()
        self.editor.modified_changed.emit()
