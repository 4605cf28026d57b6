"""The frame around the editor: the main window, its commands, bars and docks."""
