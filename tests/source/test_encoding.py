import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.source import documents, encoding


@pytest.mark.parametrize("comment", ["für", "café", "Größe", "naïve", "tamaño – 16×16, “5 µs”"])
def test_a_short_windows_1252_file_is_read_right_with_a_warning(comment):
    text = f"x = 1\n# {comment}\n"
    decoded = encoding.decode("a.py", text.encode("cp1252"))
    assert (decoded.text, decoded.encoding) == (text, "cp1252")
    assert "line 2" in decoded.warning


@pytest.mark.parametrize("codec", ["utf-16-le", "utf-16-be"])
def test_utf16_needs_no_mark(codec):
    assert encoding.decode("a.py", "# für 块\n".encode(codec)) == ("# für 块\n", codec, None)


def test_one_bad_byte_leaves_the_rest_of_utf8_as_it_is():
    decoded = encoding.decode("a.py", "# Größe → 块\n".encode() + b"# \xff\n")
    assert decoded.text == "# Größe → 块\n# ÿ\n"
    assert "line 2" in decoded.warning
    assert encoding.title(decoded.encoding) == "UTF-8 with stray bytes"


@pytest.mark.parametrize(
    "comment",
    [
        "Größe → 块 ".encode() + b"\xff",
        "每个线程处理一个元素".encode("gb18030"),
        "各スレッドが、一つの要素を処理する".encode("cp932"),
        bytes(range(128, 256)),
    ],
)
def test_saving_an_edit_keeps_the_bytes_that_are_not_utf8(tmp_path, comment):
    path = tmp_path / "a.py"
    path.write_bytes(b"x = 1  # " + comment + b"\r\n")
    document = documents.read(path)
    assert document.encoding_warning
    documents.write(path, document.source.text.replace("x = 1", "x = 2"), document.encoding, document.newline)
    assert path.read_bytes() == b"x = 2  # " + comment + b"\r\n"


@given(st.binary())
def test_any_undeclared_bytes_open_and_save_as_the_same_text(tail):
    data = b"x = 1\ny = 2\n" + tail
    decoded = encoding.decode("a.py", data)
    saved = encoding.encode("a.py", decoded.text, decoded.encoding, "\n", data)
    assert encoding.decode("a.py", saved).text == decoded.text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_utf8_gets_no_warning(text):
    text = f"open(name, encoding='latin-1')\n{text}"
    assert encoding.decode("a.py", text.encode()) == (text, "utf-8", None)


def test_a_coding_line_gets_no_warning():
    text = "# автор\n# coding: koi8-r\n"
    assert encoding.decode("a.py", text.encode("koi8-r")) == (text, "koi8-r", None)
