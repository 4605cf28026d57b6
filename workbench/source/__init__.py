"""Users' files as text. Nothing here executes them."""
