"""Kernel Workbench: edit, compile, check and time CUDA kernels for PyTorch."""
