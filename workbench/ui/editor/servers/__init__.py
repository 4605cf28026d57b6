"""The processes that answer questions about code: clangd for C++, and jedi for Python."""
