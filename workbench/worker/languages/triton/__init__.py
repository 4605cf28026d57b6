"""Triton. All of these modules but `store` and `functions` import it, so they are loaded only when needed."""
