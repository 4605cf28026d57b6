"""Tools for coding agents, over the Model Context Protocol: a thin front end on the engine."""
