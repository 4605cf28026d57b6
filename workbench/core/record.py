"""The base of everything that crosses a process boundary."""

from typing import dataclass_transform

import msgspec


@dataclass_transform(frozen_default=True)
class Record(msgspec.Struct, frozen=True):
    """A frozen, typed value. Copy one with a change through `msgspec.structs.replace`."""
