"""Decides whether the candidate's outputs are right."""
