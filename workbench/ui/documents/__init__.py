"""The open files: tabs, opening and saving, and rewrites of their text."""
