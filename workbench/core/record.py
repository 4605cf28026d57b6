"""The base of everything that crosses a process boundary."""

import msgspec


class Record(msgspec.Struct, frozen=True):
    """A frozen, typed value. Copy one with a change through `msgspec.structs.replace`."""
