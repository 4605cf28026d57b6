"""Records and the wire protocol. Nothing here imports torch or Qt, or runs a user's file."""
