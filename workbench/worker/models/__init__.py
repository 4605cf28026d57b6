"""The problem and the candidate, loaded and ready to call."""
