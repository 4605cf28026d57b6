"""Precompiled headers."""

from workbench.core.events import OnEvent


def prepare(on_event: OnEvent) -> None:
    """Make what the first build would otherwise wait for."""
