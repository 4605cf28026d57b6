"""Builds the extensions that a candidate asks for. docs/performance.md explains how."""
