"""The parts that need no server: host names, packets, and the digest of the messages."""

import os
from typing import Literal

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.core.edition import edition, shape
from workbench.core.host import Host, HostError, parse_host
from workbench.core.packets import Outbox, PacketKind, take_packets
from workbench.engine import Engine


@pytest.mark.parametrize(
    ("text", "host"),
    [
        ("box", Host("box")),
        ("me@box.example:2222", Host("box.example", "me", 2222)),
        ("me@corp@box:~/my kernels", Host("box", "me@corp", folder="~/my kernels")),
        ("[::1]:22:/opt/a:b@c", Host("::1", port=22, folder="/opt/a:b@c")),
    ],
)
def test_a_host_is_read_into_its_parts(text, host):
    assert parse_host(text) == host
    assert parse_host(host.login) == msgspec.structs.replace(host, folder=None)


@pytest.mark.parametrize(
    "text",
    [
        *("", "-V", "-oProxyCommand=true", "me@-V", "-l@box", "box -v", "@box", "me@", "box\n", "box:/a\nb"),
        *("box;true", "$(true)", "`true`@box", "%h", "me:secret@box", "box:venv", "box:0", "box:65536", "bøx"),
    ],
)
def test_what_is_not_a_host_is_refused_before_anything_runs(text):
    with pytest.raises(HostError, match="is not a host"):
        Engine(host=text)


@given(st.lists(st.tuples(st.binary(min_size=1), st.integers(1, 90), st.text("ab\0\n"))), st.integers(1, 5000))
def test_packets_arrive_whole_through_noise_however_the_pipe_cuts_them(parts, step):
    reader, writer = os.pipe2(os.O_NONBLOCK)
    stream, outbox = b"", Outbox()
    for data, times, noise in parts:
        outbox.add(PacketKind.REPLIES, data * times)
        outbox.flush(writer)
        stream += noise.encode() + os.read(reader, 1 << 20)
    os.close(reader)
    os.close(writer)
    buffer, heard = bytearray(), b""
    for start in range(0, len(stream), step):
        buffer += stream[start : start + step]
        heard += b"".join(body for _, body in take_packets(buffer))
    assert heard == b"".join(data * times for data, times, _ in parts)


def test_the_real_messages_have_an_edition_although_a_result_holds_results():
    assert "(messages " in edition()


def test_any_change_to_a_message_changes_its_shape():
    def message(name, kind):
        return shape(msgspec.defstruct("Outer", [("parts", tuple[msgspec.defstruct("Inner", [(name, kind)]), ...])]))

    kinds = (int, float, int | None, Literal["a"], Literal["a", "b"], dict[str, int], dict[int, str])
    assert len({message("x", kind) for kind in kinds} | {message("y", int)}) == len(kinds) + 1
    assert message("x", int | None) == message("x", None | int)
