"""Triton. All of these modules but `store` import it, so they are loaded only for a candidate with a kernel."""
