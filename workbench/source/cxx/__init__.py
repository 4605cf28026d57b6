"""Reads C++ and CUDA without compiling it, for the compiler, the diagnostics and the editor.

`lexer` makes tokens, `declarations` groups them, and `lookup` answers questions about a text. Any text is accepted:
what cannot be read is reported or skipped, never raised.
"""
