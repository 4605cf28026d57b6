"""Restores indentation that was lost on the way, as in a pasted tool call."""
