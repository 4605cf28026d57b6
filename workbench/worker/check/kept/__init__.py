"""Keeps the reference's side of a check for the next check of the same problem."""
