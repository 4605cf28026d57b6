"""A worker's three streams and its exit code, in order on the one stream that ssh gives each way.

A pipe takes a packet in one piece, and each starts with a mark. So whatever else writes to the same pipe, such as a
program that a login script left running, falls between packets and is skipped.
"""

import enum
import os
import select
import struct
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

_MARK = b"\xfe\x00KW\xff\x1b"
_HEADER = struct.Struct(f"<{len(_MARK)}sBH")
_MOST_BYTES = select.PIPE_BUF - _HEADER.size


class PacketKind(enum.IntEnum):
    BEAT = 0  # either way: this end is still here
    JOBS = 1
    REPLIES = 2
    PRINTS = 3
    SKIPPED = 4  # the number of printed bytes that were not worth sending
    EXIT = 5  # the worker's exit code, negative for a signal


Packet = tuple[PacketKind, bytes]


class Outbox:
    """Packets that wait for room in a descriptor that does not block."""

    def __init__(self) -> None:
        self._packets: deque[bytes] = deque()

    def __bool__(self) -> bool:
        return bool(self._packets)

    def add(self, kind: PacketKind, data: bytes) -> None:
        for start in range(0, len(data), _MOST_BYTES):
            body = data[start : start + _MOST_BYTES]
            self._packets.append(_HEADER.pack(_MARK, kind, len(body)) + body)

    def beat(self) -> None:
        if not self._packets:
            self.add(PacketKind.BEAT, b".")

    def flush(self, descriptor: int) -> None:
        with suppress(BlockingIOError):
            while self._packets:
                self._packets[0] = self._packets[0][os.write(descriptor, self._packets[0]) :]
                if not self._packets[0]:
                    self._packets.popleft()


def take_packets(buffer: bytearray) -> Iterator[Packet]:
    """Remove the whole packets from `buffer`, and whatever lies between them."""
    while (start := buffer.find(_MARK)) >= 0:
        del buffer[:start]
        if len(buffer) < _HEADER.size:
            return
        _, kind, size = _HEADER.unpack_from(buffer)
        if len(buffer) < (end := _HEADER.size + size):
            return
        body = bytes(buffer[_HEADER.size : end])
        del buffer[:end]
        yield PacketKind(kind), body
    del buffer[: -len(_MARK)]


def read_some(descriptor: int) -> bytes | None:
    """What has arrived at a descriptor that does not block: None if nothing has yet, and empty at its end."""
    try:
        return os.read(descriptor, 1 << 20)
    except BlockingIOError:
        return None
    except ConnectionError:
        return b""
