"""Places messages on the user's lines, and adds hints and fixes."""
