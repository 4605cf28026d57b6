"""The pyqtgraph figures. Importing pyqtgraph is slow, so panels import these when they first need one."""

import PySide6.QtWidgets  # noqa: F401 - pyqtgraph takes the binding that is already loaded
