"""Cuts a CUDA file into a device half and a host half. It works on text, and runs no compiler."""
