"""Dialogs. None of them shows the result of a run."""
