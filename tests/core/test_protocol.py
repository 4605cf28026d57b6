from hypothesis import given
from hypothesis import strategies as st

from workbench.core import protocol
from workbench.core.events import Log


@given(st.lists(st.text()), st.integers(1, 40))
def test_messages_arrive_whole_however_the_pipe_cuts_them(texts, step):
    stream = b"".join(protocol.frame(Log(text)) for text in texts)
    buffer, heard = bytearray(), []
    for start in range(0, len(stream), step):
        buffer += stream[start : start + step]
        while (body := protocol.take_frame(buffer)) is not None:
            heard.append(protocol.decode_reply(body).text)
    assert (heard, buffer) == (texts, bytearray())
