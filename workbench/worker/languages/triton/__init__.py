"""Triton. These modules import it, so they are loaded only for a candidate that defines a kernel."""
