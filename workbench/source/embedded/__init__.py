"""Finds the C++ inside Python strings, and maps it back to where it was written."""
