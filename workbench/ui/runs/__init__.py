"""Starts runs from the window, on this machine or on a host."""
