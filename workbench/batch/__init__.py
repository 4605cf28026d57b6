"""Judges many candidates, on this machine or on a Ray cluster."""
