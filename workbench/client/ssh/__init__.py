"""A worker on another machine, reached through the system's ssh."""
