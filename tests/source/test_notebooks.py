"""A notebook opens as its code, and is never written over."""

import ast
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.source import documents, notebooks, projects
from workbench.source.documents import DocumentError


def notebook(*cells, **more):
    code = [{"cell_type": "code", "source": cell.splitlines(keepends=True), "outputs": []} for cell in cells]
    return json.dumps({"cells": [{"cell_type": "markdown", "source": "```python\nx = 0\n```"}, *code], **more})


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("!pip install \\\n  ninja\n%load_ext wurlitzer\npip install torch\nx = 1", 1),
        ("if True:\n    !ls\nx = 1", 1),
        ("x = !nvidia-smi", []),
        ("%time x = 2", 2),
        ("x = 1\n%timeit x = 2\nx?", 1),
        ("%%time\n!ls\nx = 3", 3),
        ("x = (7\n  % 4\n  != 0)", True),
        ("x = 7 \\\n% 4", 3),
        ("x = '''\n%d\n!a # \"\n'''\n!ls", '\n%d\n!a # "\n'),
        ("  x = 1\n  display(x)", 1),
        ("from __future__ import annotations\nx: Unknown = 1", 1),
    ],
)
def test_what_only_ipython_runs_is_left_out(cell, value):
    names = {}
    exec(notebooks.code_of(notebook("y = 0", cell, "%%bash\nx = 9")), names)
    assert names["x"] == value


def test_variables_and_scripts_of_magics_are_kept():
    code = notebooks.code_of(notebook("%env ARCH=9.0\n%run helpers.py"))
    assert code.startswith("import os\n") and "os.environ['ARCH'] = '9.0'\nfrom helpers import *" in code


@given(st.lists(st.sampled_from(['"""', "'''", '"', "\\", "\n", "%d", "!", "é", "{}"]), max_size=8).map("".join))
def test_a_written_file_keeps_its_text(body):
    code = notebooks.code_of(notebook(f"%%writefile k.cu\n{body}\n"))
    assert ast.parse(code).body[-1].value.args[0].value == f"{body}\n"


def test_files_are_written_and_appended_to_and_their_old_copies_are_not_sent(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = notebooks.code_of(notebook("%%writefile csrc/k.cu\none", "%%writefile -a csrc/k.cu\ntwo"))
    exec(code, {})
    assert (tmp_path / "csrc/k.cu").read_text() == "one\ntwo\n"
    assert projects.read(tmp_path / "n.ipynb", code).files == ()


def test_a_model_that_is_only_written_to_a_file_is_the_code():
    code = notebooks.code_of(notebook("%%writefile m.py\nclass ModelNew: pass", "!python m.py"))
    assert "ModelNew" in [getattr(node, "name", "") for node in ast.parse(code).body]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (notebook("x = 1")[:-9], "JSON is broken at line 1"),
        ("[" * 100_000, "cannot be read"),
        ("x = 1", "JSON is broken"),
        ('{"cells": 3}', "no list of cells"),
        ('{"cells": [3]}', "cell 1 has no cell_type"),
        ('{"cells": [{"cell_type": "code", "source": [1]}]}', "cell 1 is not text"),
        (notebook("x <- 1", metadata={"kernelspec": {"language": "R"}}), "'R', not Python"),
        (notebook(" "), "is empty"),
    ],
    ids=range(8),
)
def test_a_malformed_notebook_is_refused_with_its_fault(tmp_path, text, words):
    (tmp_path / "n.ipynb").write_text(text)
    with pytest.raises(DocumentError, match=words):
        documents.read(tmp_path / "n.ipynb")


def test_large_outputs_do_not_count_and_saving_leaves_the_notebook_alone(tmp_path):
    path, text = tmp_path / "n.ipynb", notebook("x = 1", metadata={"picture": "A" * documents.MAX_BYTES})
    path.write_text(text)
    document = documents.read(path)
    assert (document.source.text, document.wrapper) == ("# Cell 2\nx = 1\n", "notebook")
    with pytest.raises(DocumentError, match=r"\.py file"):
        documents.write(path, document.source.text)
    assert path.read_text() == text
