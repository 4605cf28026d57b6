"""Help → User Guide, which shows the pages under docs/, and Help → About."""

import platform
from importlib import metadata

from PySide6.QtCore import Qt, QUrl, qVersion
from PySide6.QtGui import QColor, QDesktopServices, QTextCursor, QTextDocument, QTextFrameFormat, QTextTable
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QVBoxLayout, QWidget

from workbench.paths import APP_NAME, shipped_dir
from workbench.ui import appearance, widgets
from workbench.ui.model.state import Store

GUIDE = "user-guide.md"


class GuideDialog(QDialog):
    """A reader for the manual that is installed with the application, so it needs no network."""

    def __init__(self, parent: QWidget, store: Store) -> None:
        super().__init__(parent)
        self.setWindowTitle("User Guide")
        self.resize(900, min(820, self.screen().availableSize().height() - 60))
        self._store = store
        self.view = widgets.browser("User guide")
        self.view.document().setDocumentMargin(24)
        self.back = widgets.tool_button("Back", "Go back to the last page", "left")
        self.sections = widgets.combo("Go to a section")
        self.search = widgets.field("Find in this page", "Find in this page")
        widgets.column(self, widgets.row(self.back, self.sections, None, self.search), self.view)
        self.back.setEnabled(False)
        self.back.clicked.connect(self.view.backward)
        self.view.backwardAvailable.connect(self.back.setEnabled)
        self.view.anchorClicked.connect(self._follow)
        self.view.sourceChanged.connect(self._dress)
        self.sections.activated.connect(lambda: self._scroll_to(self.sections.currentData()))
        self.search.returnPressed.connect(self._find_next)
        self._follow(QUrl.fromLocalFile(shipped_dir("docs") / GUIDE))
        store.watch(lambda state: state.theme, lambda _: self._redraw())

    def _redraw(self) -> None:
        self.view.reload()  # links take their colour as the page is read
        self._dress()

    def _follow(self, link: QUrl) -> None:
        link = self.view.source().resolved(link)
        if link.isLocalFile() and link.path().endswith(".md"):
            self.view.setSource(link, QTextDocument.ResourceType.MarkdownResource)
            titles = [self.sections.itemText(row).lower().replace(" ", "-") for row in range(self.sections.count())]
            if link.fragment() in titles:
                self._scroll_to(self.sections.itemData(titles.index(link.fragment())))
        else:
            QDesktopServices.openUrl(link)

    def _dress(self) -> None:
        """Qt's reader of Markdown leaves no room around headings or in tables, and takes no style sheet."""
        document, theme = self.view.document(), self._store.state.theme
        sections: list[tuple[str, int]] = []
        block = document.begin()
        while block.isValid():
            if (form := block.blockFormat()).headingLevel():
                form.setTopMargin(22 if sections else 0)
                form.setBottomMargin(8)
                QTextCursor(block).setBlockFormat(form)
                sections.append((block.text(), block.position()))
            block = block.next()
        widgets.fill(self.sections, sections, None)
        for table in document.rootFrame().childFrames():
            if isinstance(table, QTextTable):
                look = table.format()
                look.setBorderCollapse(True)
                look.setBorder(1)
                look.setBorderStyle(QTextFrameFormat.BorderStyle.BorderStyle_Solid)
                look.setBorderBrush(QColor(theme.border))
                look.setCellPadding(5)
                look.setTopMargin(8)
                look.setBottomMargin(8)
                table.setFormat(look)

    def _scroll_to(self, position: int) -> None:
        document = self.view.document()
        top = document.documentLayout().blockBoundingRect(document.findBlock(position)).top()
        self.view.verticalScrollBar().setValue(round(top) - 8)

    def _find_next(self) -> None:
        if not self.view.find(self.search.text()):
            self.view.moveCursor(QTextCursor.MoveOperation.Start)
            widgets.set_invalid(self.search, not self.view.find(self.search.text()))


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "(not installed)"


class AboutDialog(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("About Kernel Workbench")
        picture, name = widgets.label(), widgets.label("Kernel Workbench")
        picture.setPixmap(appearance.app_icon().pixmap(64))
        font = name.font()
        font.setPointSizeF(font.pointSizeF() * 1.6)
        font.setBold(True)
        name.setFont(font)
        purpose = widgets.label("Edit, compile, check and time GPU kernels for PyTorch.")
        self.versions = widgets.label(
            f"Version {_version(APP_NAME)}\n"
            f"Python {platform.python_version()}  ·  PyTorch {_version('torch')}  ·  Qt {qVersion()}",
            muted=True,
        )
        self.versions.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        buttons.rejected.connect(self.reject)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(28, 24, 28, 16)
        layout.setSpacing(10)
        for line in (picture, name, purpose, self.versions):
            line.setAlignment(Qt.AlignmentFlag.AlignCenter)
            layout.addWidget(line)
        layout.addWidget(buttons)
