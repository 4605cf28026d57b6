"""Records and pure functions. Nothing here imports torch or Qt, or runs a user's file."""
