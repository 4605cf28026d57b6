"""Finds and recognises problems, for every front end. Files are read, never executed."""
