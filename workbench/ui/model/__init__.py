"""The window's state, and pure functions of it. Nothing here imports Qt."""
