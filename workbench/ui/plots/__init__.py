"""The pyqtgraph figures. Importing pyqtgraph is slow, so panels import these when they first need one."""

import importlib
import sys

import PySide6.QtWidgets  # noqa: F401 - pyqtgraph takes the binding that is already loaded

# For a widget that nothing here uses, pyqtgraph would load CUDA's bindings into the window's process.
_hidden = "cuda" not in sys.modules
sys.modules.setdefault("cuda", None)  # type: ignore[arg-type]
try:
    importlib.import_module("pyqtgraph")
finally:
    if _hidden:
        del sys.modules["cuda"]
