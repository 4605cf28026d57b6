"""The problems of a folder, by level, with search."""

from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QTreeWidgetItem

from workbench.formats import problems
from workbench.formats.problems import name_of
from workbench.ui import widgets
from workbench.ui.model import wording
from workbench.ui.model.state import State
from workbench.ui.panels.context import PanelContext
from workbench.ui.tasks import Task


class FolderPanel(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("open")
        store = context.store
        self._store, self._tasks = store, context.tasks
        self._files = context.files
        self._scan: Task | None = None
        self.add_hint_button("Open Folder…", context.files.ask_folder)
        self.search = widgets.field("Search the problems")
        self.new = widgets.tool_button("New Candidate", "Start a candidate for the chosen problem", "new")
        self.use = widgets.tool_button("Use", "Check the current file against the chosen problem", "reference")
        self.limit_note = widgets.label(muted=True, wrap=True)
        self.limit_note.setContentsMargins(10, 4, 8, 0)
        self.tree = widgets.Table("Problem")
        self.tree.setHeaderHidden(True)
        self.tree.setRootIsDecorated(True)
        self.tree.setIndentation(14)
        self.tree.setTextElideMode(Qt.TextElideMode.ElideMiddle)  # long names often differ only at their ends
        widgets.column(
            self.content, widgets.row(self.search), self.tree, self.limit_note, widgets.row(self.new, self.use, None)
        )
        self.search.textChanged.connect(self._filter)
        self.search.returnPressed.connect(lambda: self._choose(True))
        self.tree.itemActivated.connect(lambda: self._choose(True))
        self.tree.currentItemChanged.connect(self._enable)
        self.new.clicked.connect(lambda: self._choose(True))
        self.use.clicked.connect(lambda: self._choose(False))
        store.watch(lambda state: state.folder, self._start_scan)

    def _start_scan(self, state: State) -> None:
        if self._scan:
            self._scan.cancel.set()
        if (folder := state.folder) is None:
            self.show_hint("Open a checkout of KernelBench, GPU MODE or SOL-ExecBench, or any folder of problems.")
            return
        self.show_hint(f"Looking through {folder}…")
        self._scan = self._tasks.stream(
            lambda _, cancel: problems.scan(folder, cancel), lambda found: self._list(folder, *found)
        )

    def _list(self, folder: Path, groups: dict[str, list[Path]], cut_short: bool) -> None:
        if folder != self._store.state.folder:
            return
        self.tree.clear()
        limit = f" (in its first {problems.SCAN_LIMIT:,} files)" if cut_short else ""
        if not groups:
            kinds = "a Python file with get_inputs, or a folder with task.yml, definition.json or shapes.py"
            self.show_hint(f"There is no problem in {folder}{limit}. A problem is {kinds}.")
            return
        for name, paths in groups.items():
            group = self.tree.add(f"{name}  ({len(paths)})")
            for path in paths:
                item = QTreeWidgetItem(group, [name_of(path)])
                item.setData(0, Qt.ItemDataRole.UserRole, str(path))
                item.setToolTip(0, widgets.tooltip(name_of(path)))
        count = wording.counted(sum(map(len, groups.values())), "problem")
        self.search.setPlaceholderText(f"Search {count}")
        self.limit_note.setText(f"Only the first {problems.SCAN_LIMIT:,} files were looked at.")
        self.limit_note.setVisible(cut_short)
        self._filter()
        self.show_content()

    def _filter(self) -> None:
        words = self.search.text().lower().split()
        shown: list[QTreeWidgetItem] = []
        for group in self.tree.rows():
            level, before = group.text(0).rpartition("  (")[0], len(shown)
            for item in filter(None, map(group.child, range(group.childCount()))):
                item.setHidden(not all(word in f"{level} {item.text(0)}".lower() for word in words))
                if not item.isHidden():
                    shown.append(item)
            group.setHidden(len(shown) == before)
            group.setExpanded(bool(words) or self.tree.topLevelItemCount() == 1)
        if (words and shown) or len(shown) == 1:
            self.tree.setCurrentItem(shown[0])
        self._enable()

    def _chosen(self) -> str | None:
        item = self.tree.currentItem()
        return item.data(0, Qt.ItemDataRole.UserRole) if item and not item.isHidden() else None

    def _enable(self) -> None:
        for button in (self.new, self.use):
            button.setEnabled(self._chosen() is not None)

    def _choose(self, new_candidate: bool) -> None:
        if path := self._chosen():
            self._files.take_problem(path, new_candidate)
