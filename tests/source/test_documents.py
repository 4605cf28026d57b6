import codecs
import json
import os

import pytest

from workbench.source import documents, wrappers
from workbench.source.documents import DocumentError

CODE = "import torch\n\n\nclass ModelNew:  # é\n\tpass\n"
CALL = json.dumps({"kernel_code": CODE}, indent=1)


@pytest.fixture
def file(tmp_path):
    def write(data, name="mon modèle.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return path

    return write


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "codec", "first_line"),
    [
        (b"", "utf-8", ""),
        (codecs.BOM_UTF8, "utf-8", ""),
        (codecs.BOM_UTF16_LE, "utf-16-le", ""),
        (codecs.BOM_UTF16_BE, "utf-16-be", ""),
        (codecs.BOM_UTF32_LE, "utf-32-le", ""),
        (b"", "utf-16-le", ""),
        (b"", "cp1252", ""),
        (b"", "cp850", "#!/usr/bin/python\n# -*- coding: cp850 -*-\n"),
    ],
)
def test_any_encoding_reads_the_same_and_saves_unchanged(file, mark, codec, first_line, newline):
    data = mark + (first_line + CODE).replace("\n", newline).encode(codec)
    path = file(data)
    document = documents.read(path)
    assert (document.source.name, document.source.text, document.wrapper) == (path.name, first_line + CODE, None)
    documents.write(path, document.source.text, document.encoding, document.newline)
    assert path.read_bytes() == data


@pytest.mark.parametrize(
    ("text", "wrapper"),
    [
        (
            f"Here's one:\n```python\n{CODE}```\nRun:\n```bash\npython a.py --with --many --more --long --flags\n```",
            "chat reply",
        ),
        (f"Old:\n```py\nclass ModelNew: ...\n```\nBetter:\n~~~\n{CODE}~~~\n", "chat reply"),
        (f"Cut short:\r\n```Python\r\n{CODE}", "chat reply"),
        (f"{CODE}```\nThat is all.", "chat reply"),
        (
            "1. Save it:\n   ```python\n" + "".join(f"   {line}\n" for line in CODE.splitlines()) + "   ```",
            "chat reply",
        ),
        (CALL, "tool call"),
        (f"call → compile\ncallcompile\n{CALL}\ntrailing words", "tool call"),
        (json.dumps([{"function": {"arguments": CALL}}]), "tool call"),
        (json.dumps({"kernel_code": f"```python\n{CODE}```"}), "tool call"),
    ],
)
def test_a_wrapper_opens_as_the_code_inside(file, text, wrapper):
    document = documents.read(file(text))
    assert (document.source.text, document.wrapper) == (CODE, wrapper)


def test_a_reply_in_steps_is_put_together():
    reply = "First:\n```py\nN = 1\n```\nNot this:\n```py\nM = 2\n```\nThen:\n```py\nclass ModelNew:\n    n = N\n```"
    assert wrappers.unwrap(reply)[0] == "N = 1\n\nclass ModelNew:\n    n = N\n"


@pytest.mark.parametrize(
    "text", ['"""\n```python\nimport a\n```\n"""\n', '"""\n```python\nimport a\n```\n"""\nbroken(', f"call = {CALL}\n"]
)
def test_python_that_only_mentions_a_wrapper_stays_whole(text):
    assert wrappers.unwrap(text) == (text, None)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "empty"),
        (codecs.BOM_UTF8 + b" \r\n", "empty"),
        (b'{"kernel_code": ""}', "empty"),
        (bytes(range(256)), "binary"),
        (b"#" * (documents.MAX_BYTES + 1), "5 MB"),
        (b'{"other": 1}', "no kernel_code"),
        (CALL[:-9], "JSON is broken"),
        (b"# coding: klingon\n", "klingon"),
        (codecs.BOM_UTF16_LE + b"a", "UTF-16"),
    ],
    ids=lambda value: value if len(value) < 16 else "data",
)
def test_a_file_that_cannot_be_used_says_why(file, data, words):
    with pytest.raises(DocumentError, match=words):
        documents.read(file(data))


def test_so_does_a_path_that_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, words in [("absent", "does not exist"), (".", "folder"), ("pipe", "pipe or")]:
        with pytest.raises(DocumentError, match=words):
            documents.read(tmp_path / name)


def test_saving_keeps_the_link_and_the_mode(file, tmp_path):
    path, link = file("old"), tmp_path / "link.py"
    path.chmod(0o750)
    link.symlink_to(path)
    documents.write(link, "new")
    assert (link.is_symlink(), path.read_text(), path.stat().st_mode & 0o777) == (True, "new", 0o750)


def test_a_failed_save_changes_nothing(file, tmp_path):
    path = file("old")
    with pytest.raises(DocumentError, match=r"向.*line 2"):
        documents.write(path, "a\n向", "cp1252")
    with pytest.raises(DocumentError, match="No such file"):
        documents.write(tmp_path / "absent" / "a.py", "new")
    path.chmod(0o444)
    with pytest.raises(DocumentError, match="read-only"):
        documents.write(path, "new")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_new_coding_line_decides_how_the_file_is_saved(file):
    path = file("old")
    documents.write(path, "# coding: utf-8\n# 向\n", "cp1252")
    assert documents.read(path).source.text == "# coding: utf-8\n# 向\n"


def test_local_files_are_followed_through_folders_and_includes(file):
    file('#include "tile.cuh"\n#include <vector>', "work/csrc/k.cu")
    file('#include "../top.h"\n#include <deep.h>\n#include "tile.cuh"', "work/csrc/tile.cuh")
    for name in ("work/top.h", "work/inc/deep.h", "work/inline.h", "work/ops/a.cpp", "work/unused.cu", "outside.h"):
        file("", name)
    text = (
        "load('e', [here / 'csrc' / 'k.cu', *glob(f'{here}/ops/*.cpp')], extra_include_paths=['inc'])\n"
        'S = "#include \\"inline.h\\"\\n#include \\"../outside.h\\""'
    )
    found = documents.local_files(file(text, "work/c.py"), text)
    expected = ["../outside.h", "csrc/k.cu", "csrc/tile.cuh", "inc/deep.h", "inline.h", "ops/a.cpp", "top.h"]
    assert [s.name for s in found] == expected
