"""Panels render the state and report what the user asked for. They never call each other."""
