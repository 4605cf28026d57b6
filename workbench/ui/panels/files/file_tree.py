"""The files of the open folder, or of the candidate's."""

from functools import cached_property
from pathlib import Path

from PySide6.QtCore import QDir, QModelIndex, QPersistentModelIndex, QPoint, QSortFilterProxyModel, Qt
from PySide6.QtWidgets import (
    QApplication,
    QFileSystemModel,
    QMenu,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTreeView,
)

from workbench.ui import appearance, widgets
from workbench.ui.documents.buffer import is_cuda_name
from workbench.ui.model.state import State
from workbench.ui.panels.context import PanelContext

_NOT_LISTED = "^(?!__pycache__$)"


class _Icons(QStyledItemDelegate):
    """Draws the application's own icons, where Qt would take the desktop's."""

    def initStyleOption(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> None:
        super().initStyleOption(option, index)
        is_folder = index.model().hasChildren(index)
        option.icon = appearance.neutral_icon("open" if is_folder else "chip" if is_cuda_name(index.data()) else "file")
        option.features |= QStyleOptionViewItem.ViewItemFeature.HasDecoration


class FileTreePanel(widgets.Panel):
    """A click or Enter opens a file. The tree follows changes on disk, and marks the file that is in front."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__("open")
        self._context = context
        self._root: Path | None = None
        self.add_hint_button("Open Folder…", context.files.ask_folder)
        self.title = widgets.ElidedLabel(muted=True)
        other = widgets.tool_button("", "Open another folder", "open")
        other.clicked.connect(lambda: context.files.ask_folder())
        self.tree = QTreeView(headerHidden=True, uniformRowHeights=True, indentation=14, expandsOnDoubleClick=False)
        self.tree.setAccessibleName("Files")
        self.tree.setItemDelegate(_Icons(self.tree))
        self.tree.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.tree.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self._listed = QSortFilterProxyModel(self)
        self._listed.setFilterRegularExpression(_NOT_LISTED)
        self.tree.setModel(self._listed)
        heading = widgets.row(self.title, other, margins=(10, 2, 6, 0))
        heading.setStretch(0, 1)
        widgets.column(self.content, heading, self.tree)
        self.setFocusProxy(self.tree)
        self.tree.clicked.connect(self._choose)
        self.tree.activated.connect(self._choose)
        self.tree.customContextMenuRequested.connect(self._show_menu)
        context.store.watch(lambda state: state.tree_root, self._render)
        context.store.watch(lambda state: (state.tree_root, self._in_front()), self._mark_front)

    @cached_property
    def _disk(self) -> QFileSystemModel:
        model = QFileSystemModel(self)
        model.setOption(QFileSystemModel.Option.DontUseCustomDirectoryIcons)
        model.setFilter(QDir.Filter.AllDirs | QDir.Filter.Files | QDir.Filter.NoDotAndDotDot)
        self._listed.setSourceModel(model)
        for column in range(1, model.columnCount()):
            self.tree.hideColumn(column)
        return model

    def index_of(self, path: Path) -> QModelIndex:
        return self._listed.mapFromSource(self._disk.index(str(path)))

    def select(self, path: Path) -> None:
        """Mark a file. If it lies outside the tree, the tree shows its folder until the open folder changes."""
        if not (self._root and path.is_relative_to(self._root)):
            self._show_folder(path.parent)
        self.tree.setCurrentIndex(self.index_of(path))
        self.tree.scrollTo(self.index_of(path))

    def _in_front(self) -> Path | None:
        return self._context.tabs.current.home if self._context.tabs.current else None

    def _mark_front(self, _: State) -> None:
        if self._root and (path := self._in_front()) and path.is_relative_to(self._root):
            self.select(path)

    def _render(self, state: State) -> None:
        self._show_folder(state.tree_root)

    def _show_folder(self, root: Path | None) -> None:
        self._root = root
        if root is None or not root.is_dir():
            self._root = None
            self.show_hint(f"{root} is no longer there." if root else "Open a folder or a file to see its tree here.")
            return
        self._disk.setRootPath(str(root))
        self.tree.setRootIndex(self.index_of(root))
        self.title.setText(root.name or str(root))
        self.title.setToolTip(widgets.tooltip(str(root)))
        self.show_content()

    def _path_of(self, index: QModelIndex) -> Path:
        return Path(self._disk.filePath(self._listed.mapToSource(index)))

    def _choose(self, index: QModelIndex) -> None:
        if (path := self._path_of(index)).is_dir():
            self.tree.setExpanded(index, not self.tree.isExpanded(index))
        else:
            self._context.files.open(path)

    def _open_to_side(self, path: Path) -> None:
        groups = self._context.tabs.groups
        if buffer := self._context.files.open(path):
            groups.move_page(groups.active.page_of(buffer) or buffer, groups.right)

    def _show_menu(self, point: QPoint) -> None:
        if not (index := self.tree.indexAt(point)).isValid():
            return
        path, files, menu = self._path_of(index), self._context.files, QMenu(self)
        if path.is_file():
            menu.addAction("&Open", lambda: files.open(path))
            menu.addAction("Open to the &Side", lambda: self._open_to_side(path))
        menu.addAction("&Use as the Problem", lambda: files.use_problem(str(path)))
        menu.addAction("Copy &Path", lambda: QApplication.clipboard().setText(str(path)))
        menu.aboutToHide.connect(menu.deleteLater)
        menu.popup(self.tree.viewport().mapToGlobal(point))
