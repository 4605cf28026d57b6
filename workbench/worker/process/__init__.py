"""The worker's processes: its supervisor, its message loop and the far end of ssh."""
