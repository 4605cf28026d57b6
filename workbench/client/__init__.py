"""The engine's side of a worker: starting it, talking to it and ending it."""
