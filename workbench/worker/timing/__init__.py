"""Measures how long the models take, and why."""
