import tracemalloc

import pytest

from workbench.core.request import Source
from workbench.source.embedded.static_calls import find_calls

IMPORT = "from torch.utils.cpp_extension import load, load_inline\n"


def calls(text, files=(), arch=None):
    return find_calls(Source("c.py", text), files, arch)


@pytest.mark.parametrize(
    "text",
    [
        "from torch.utils.cpp_extension import load_inline as li\nli('e', 'ok')",
        "import torch\ntorch.utils.cpp_extension.load_inline('e', 'ok')",
        "import torch.utils.cpp_extension as ce\nce.load_inline('e', 'ok')",
        "from torch.utils import cpp_extension\nb = cpp_extension.load_inline\nb('e', 'ok')",
        "from torch.utils.cpp_extension import *\nload_inline('e', 'ok')",
        IMPORT + "from functools import partial\npartial(load_inline, name='e')(cpp_sources='ok')",
        IMPORT + "options = dict(name='e')\noptions['cpp_sources'] = 'ok'\nload_inline(**options)",
        IMPORT + "S = 'ok'\nload_inline('e', S)\nS = 'later'",
        IMPORT + "def build():\n    local = S + 'k'\n    return load_inline('e', local)\nS = 'o'",
        IMPORT + "def build(s, k='k'):\n    load_inline('e', s + k)\ndef use():\n    build('o')",
        IMPORT + "_e = None\ndef get():\n    global _e\n    if _e is None:\n        _e = load_inline('e', 'ok')",
        IMPORT + "class M(Base):\n    O = 'o'\n    def __init__(self, n):\n        self.k = 'k'\n"
        "    def forward(self, x):\n        if x.is_cuda:\n            load_inline('e', self.O + self.k)",
        IMPORT + "if __name__ == '__main__':\n    s = 'ok'\n    load_inline('e', s)",
        IMPORT + "s = 'ok'\nif __name__ == '__main__':\n    s = 'no'\nload_inline('e', s)",
        IMPORT + "try:\n    import fast\nexcept ImportError:\n    load_inline('e', 'ok')",
        IMPORT + "s = ''\nfor c in ['o', '-', 'k', '!']:\n    if c == '-':\n        continue\n    if c == '!':\n"
        "        break\n    s += c\nload_inline('e', s)",
        IMPORT + "import os\nload_inline('e', os.environ.get('NO_SUCH_VARIABLE', 'ok'), verbose=mystery())",
        IMPORT + "def f():\n    s = 'ok'\n    if mystery():\n        s = 'no'\n        return\n    load_inline('e', s)",
    ],
)
def test_a_call_is_resolved(text):
    (call,) = calls(text)
    assert (call.unresolved, call.kwargs) == (None, {"name": "e", "cpp_sources": "ok"})
    assert type(call.kwargs["cpp_sources"]) is str


@pytest.mark.parametrize(
    "body",
    [
        "load_inline('e', mystery())",
        "load_inline('e', f'int n = {mystery()};')",
        "s = 'a'\nif mystery():\n    s = 'b'\nload_inline('e', s)",
        "s = ['a']\nif mystery():\n    s.append('b')\nload_inline('e', s)",
        "s = 'a'\nwhile mystery():\n    s += 'b'\nload_inline('e', s)",
        "s = ''\nfor c in ['a', 'b']:\n    s += c\n    if mystery():\n        break\nload_inline('e', s)",
        "def f():\n    if mystery():\n        return 'a'\n    return 'b'\nload_inline('e', f())",
        "class M:\n    def __init__(self, n=4):\n        load_inline('e', f'{n}')",
        "load_inline('e', 'a', **mystery())",
        "load_inline(*mystery())",
        "load_inline('e', open('/etc/hostname').read())",
        "load_inline('e', 'a' * 10**12)",
        "load_inline('e', b'a' * 10**12)",
        "from pathlib import Path\np = Path('a' * 99)\nfor _ in range(99):\n    p = p / p\nload_inline('e', str(p))",
        "load_inline('e', str(9**9**9))",
        "load_inline('e', f'{1:999999999}')",
        "s = 'ab'\nfor _ in range(99):\n    s += s\nload_inline('e', s)",
        "def f():\n    return f() + f()\nload_inline('e', f())",
        "s = []\ns.append(s)\nload_inline('e', s)",
        "for a in range(999):\n    for b in range(999):\n        s = str(b)\nload_inline('e', s)",
        "load('e', ['absent.cu'])",
    ],
)
def test_what_the_text_does_not_decide_is_unresolved_and_not_guessed(body):
    (call,) = calls(IMPORT + body)
    assert call.unresolved


def test_nothing_is_executed(tmp_path):
    witness = tmp_path / "witness"
    calls(f"import os, pathlib\nopen({str(witness)!r}, 'w').write('')\npathlib.Path({str(witness)!r}).touch()\n")
    assert not witness.exists()


def test_other_functions_named_load_and_broken_files_give_no_call():
    assert calls("import torch\nfrom json import load\nload(f)\ntorch.load('w.pt')") == []
    assert calls(IMPORT + "load_inline('e', ") == []


def test_one_call_reached_with_several_values_is_listed_once_for_each():
    found = calls(IMPORT + "def build(s):\n    load_inline('e',\n        s)\nbuild('a')\nbuild('b')\nbuild('a')")
    assert [(call.line, call.end_line, call.kwargs["cpp_sources"]) for call in found] == [(3, 4, "a"), (3, 4, "b")]


def test_paths_come_out_relative_to_the_candidate():
    text = IMPORT + (
        "import os\nfrom pathlib import Path\nhere = os.path.dirname(os.path.abspath(__file__))\n"
        "load('e', [os.path.join(here, 'a.cpp'), Path(__file__).resolve().parent / 'src' / 'k.cu'], "
        "extra_include_paths=[here])\n"
        "with open(f'{here}/a.cpp') as file:\n    load_inline('e', file.read())\n"
        "load_inline('e', '', extra_include_paths=[os.path.dirname(here)])\n"
    )
    loaded, inline, outside = calls(text, (Source("a.cpp", "int a;"), Source("src/k.cu", "")))
    assert loaded.kwargs == {"name": "e", "sources": ["a.cpp", "src/k.cu"], "extra_include_paths": ["."]}
    assert (loaded.function, loaded.unresolved, inline.kwargs["cpp_sources"]) == ("load", None, "int a;")
    assert "outside" in outside.unresolved


def test_the_target_answers_for_the_gpu():
    text = IMPORT + "import torch\na, b = torch.cuda.get_device_capability()\nload_inline('e', f'{a}.{b}')"
    assert calls(text, arch="sm_100a")[0].kwargs["cpp_sources"] == "10.0"
    assert calls(text)[0].unresolved


@pytest.mark.parametrize(
    "expression",
    [
        "[S] * 4000",
        "[[S[:1000]] * 4000] * 4000",
        "S.replace('x', 'y')",
        "textwrap.dedent(' a\\n' * 200_000)",
        "textwrap.indent('a\\r' * 100_000, S)",
        "pathlib.Path('a/' * 100_000).parents",
        "[p(verbose=i) for p in [functools.partial(load_inline, 'e', S)] for i in range(4000)]",
    ],
)
def test_a_short_text_cannot_take_much_memory(expression):
    tracemalloc.start()
    try:
        found = calls(
            f"{IMPORT}import functools, pathlib, textwrap\nS = 'x' * 1_000_000\nload_inline('e', {expression})"
        )
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 100e6 and any(call.unresolved for call in found)
