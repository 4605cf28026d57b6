"""Finds the step of the reference at which a wrong candidate parts from it."""
