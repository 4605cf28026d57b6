"""Reads C++ and CUDA without compiling it."""
