import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench import catalog
from workbench.source import encoding

CODE = catalog.starter("cvae_loss", gpu=False).source.text.encode("ascii", "ignore").decode()


@pytest.mark.parametrize(
    ("comment", "codec"),
    [
        ("für", "cp1252"),
        ("café", "cp1252"),
        ("Größe der Blöcke", "cp1252"),
        ("tamaño – 16×16, “5 µs”", "cp1252"),
        ("每个线程处理一个元素", "gb18030"),
        ("各スレッドが一つの要素を処理する", "cp932"),
        ("plain", "utf-16-be"),
        ("für", "utf-16-le"),
    ],
)
def test_an_undeclared_encoding_is_guessed_with_a_warning_and_saves_unchanged(comment, codec):
    text = f"{CODE}# {comment}\n"
    decoded = encoding.decode("a.py", text.encode(codec))
    assert (decoded.text, decoded.encoding) == (text, codec)
    assert f"{codec.upper()}, which is a guess" in decoded.warning
    assert encoding.encode("a.py", decoded.text, decoded.encoding, "\n") == text.encode(codec)


def test_one_bad_byte_leaves_the_rest_of_utf8_as_it_is():
    decoded = encoding.decode("a.py", "# Größe → 块\n".encode() + b"# \xff\n")
    assert (decoded.text, decoded.encoding) == ("# Größe → 块\n# \ufffd\n", "utf-8")
    assert "line 2" in decoded.warning


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\ufeff")))
def test_utf8_is_never_a_guess(text):
    text = f"open(name, encoding='latin-1')\n{text}"
    assert encoding.decode("a.py", text.encode()) == (text, "utf-8", None)


def test_a_coding_line_is_no_guess():
    text = "# автор\n# coding: koi8-r\n"
    assert encoding.decode("a.py", text.encode("koi8-r")) == (text, "koi8-r", None)
