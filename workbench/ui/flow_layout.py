"""A row of controls that goes on in a second line where the first is full."""

from PySide6.QtCore import QPoint, QRect, QSize, Qt
from PySide6.QtWidgets import QLayout, QLayoutItem


class FlowLayout(QLayout):
    """Gives each widget the size that it asks for, so that none has its text cut."""

    def __init__(self, margins: tuple[int, int, int, int], spacing: int) -> None:
        super().__init__()
        self._items: list[QLayoutItem] = []
        self._heights: dict[int, int] = {}  # by width; Qt asks hundreds of times in one launch
        self.setContentsMargins(*margins)
        self.setSpacing(spacing)

    def addItem(self, item: QLayoutItem) -> None:
        self._items.append(item)

    def count(self) -> int:
        return len(self._items)

    def itemAt(self, index: int) -> QLayoutItem | None:
        return self._items[index] if 0 <= index < len(self._items) else None

    def takeAt(self, index: int) -> QLayoutItem | None:
        return self._items.pop(index) if 0 <= index < len(self._items) else None

    def expandingDirections(self) -> Qt.Orientation:
        return Qt.Orientation(0)

    def hasHeightForWidth(self) -> bool:
        return True

    def heightForWidth(self, width: int) -> int:
        if width not in self._heights:
            bottom = max((place.bottom() + 1 for _, place in self._places(QRect(0, 0, width, 0))), default=0)
            self._heights[width] = bottom and bottom + self.contentsMargins().bottom()
        return self._heights[width]

    def invalidate(self) -> None:
        self._heights = {}
        super().invalidate()

    def sizeHint(self) -> QSize:
        size = QSize(0, 0)
        for item in self._items:
            size = size.expandedTo(item.sizeHint())
        return size.grownBy(self.contentsMargins())

    def minimumSize(self) -> QSize:
        return self.sizeHint()

    def setGeometry(self, area: QRect) -> None:
        super().setGeometry(area)
        for item, place in self._places(area):
            item.setGeometry(place)

    def _places(self, area: QRect) -> list[tuple[QLayoutItem, QRect]]:
        room = area.marginsRemoved(self.contentsMargins())
        shown = [item for item in self._items if not item.isEmpty()]
        height = max((item.sizeHint().height() for item in shown), default=0)
        places, corner = [], room.topLeft()
        for item in shown:
            width = item.sizeHint().width()
            if corner.x() > room.left() and corner.x() + width > room.right() + 1:
                corner = QPoint(room.left(), corner.y() + height + self.spacing())
            places.append((item, QRect(corner, QSize(width, height))))
            corner = corner + QPoint(width + self.spacing(), 0)
        return places
