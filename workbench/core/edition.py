"""What two installs must share to work together."""

import functools
import hashlib
from importlib import metadata
from typing import Any, Literal, get_args, get_origin

import msgspec

from workbench.core.packets import PacketKind
from workbench.core.protocol import Job, Reply
from workbench.paths import APP_NAME


@functools.cache
def edition() -> str:
    """The version, and a digest of the messages, which may differ between two checkouts of one version.

    Every other version calls this function by its name, to learn what a host has.
    """
    try:
        version = metadata.version(APP_NAME)
    except metadata.PackageNotFoundError:
        version = "of no known version"
    messages = shape(Job), shape(Reply), [(kind.name, kind.value) for kind in PacketKind]
    return f"{version} (messages {hashlib.sha256(repr(messages).encode()).hexdigest()[:8]})"


def shape(kind: Any, within: tuple[type, ...] = ()) -> str:
    """A type with all its fields, in words that depend on neither Python's version nor msgspec's."""
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        if kind in within:  # a record that holds others of its own type
            return kind.__name__
        fields = (
            f"{field.encode_name}: {shape(field.type, (*within, kind))}" for field in msgspec.structs.fields(kind)
        )
        return f"{kind.__name__}({', '.join(fields)})"
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (tuple, list, dict):
        return f"{origin.__name__}[{', '.join(shape(each, within) for each in arguments)}]"
    if arguments:
        return " | ".join(sorted(repr(each) if origin is Literal else shape(each, within) for each in arguments))
    return kind.__name__ if isinstance(kind, type) else repr(kind)
