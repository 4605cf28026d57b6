"""The source editor: Scintilla behind one adapter, and the pure text functions that drive it."""
