"""Which files go with a candidate, and which never do."""

import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.projects import write
from workbench.core import sent
from workbench.core.request import Request, Source
from workbench.core.tree import Tree
from workbench.core.validation import RequestError, validated
from workbench.source import local_files, mentions, projects
from workbench.source.documents import DocumentError
from workbench.source.projects import Project

LIBRARY = {
    "pyproject.toml": "",
    "src/lib/__init__.py": "",
    "src/lib/common.py": "",
    "src/lib/unused.py": "",
    "src/lib/ops/__init__.py": "",
    "src/lib/ops/norm.py": "from .. import common\nPath(__file__).parent.parent / 'csrc' / 'k.cu'",
    "src/lib/csrc/k.cu": '#include "../k.cuh"',
    "src/lib/k.cuh": "",
}


def names(folder, text, name="mine.py"):
    return [file.name for file in projects.read(folder / name, text).files]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("import os, a as b, c", "a.py c.py"),
        ("x = 1; import a\nif x: from c import d", "a.py c.py"),
        ("import os, \\\n  a", "a.py"),
        ("def f(:\n    import a", "a.py"),
        ("from p import (\n  one,  # the first\n  two as t,\n)", "p/__init__.py p/one.py p/two.py"),
        ("import p.one", "p/__init__.py p/one.py"),
        ("from space.deep import leaf", "space/deep/leaf.py"),
        ("from star import *", "star/__init__.py star/listed.py"),
        ("importlib.import_module('p.two')", "p/__init__.py p/two.py"),
        ("importlib.import_module(f'p.{name}')", "p/__init__.py p/one.py p/two.py"),
        ("sys.path.insert(0, str(here / 'space' / 'deep'))\nimport leaf", "space/deep/leaf.py"),
        ("spec_from_file_location('k', here / 'a.py')", "a.py"),
        ("print('see a.py')\n# import c\nimport random, torch", ""),
        ("if __name__ == '__main__':\n    import a\n\n    open('other.json')\nimport c", "c.py"),
        ("open(here / 'configs' / f'{gpu}.yaml')", "configs/a100.yaml configs/h100.yaml"),
        ("Path(__file__).with_suffix('.json')", "mine.json"),
        ("numpy.load('table.npy')", "table.npy"),
    ],
)
def test_what_the_code_can_reach_is_found(tmp_path, text, expected):
    every = "a.py c.py random.py torch.py p/__init__.py p/one.py p/two.py space/deep/leaf.py space/deep/other.py"
    every += " star/listed.py star/unlisted.py configs/a100.yaml configs/h100.yaml mine.json other.json table.npy"
    write(tmp_path, dict.fromkeys(every.split(), "") | {"star/__init__.py": "__all__ = ['listed']"})
    assert names(tmp_path, text) == expected.split()


def test_a_checkout_with_a_src_folder_is_imported_from_anywhere_in_it(tmp_path):
    write(tmp_path, LIBRARY | {"bench/mine.py": ""})
    found = projects.read(tmp_path / "bench/mine.py", "from lib.ops.norm import f")
    expected = "__init__.py common.py csrc/k.cu k.cuh ops/__init__.py ops/norm.py"
    assert [file.name.removeprefix("../src/lib/") for file in found.files] == expected.split()
    assert found.roots == (".", "../src")


def test_a_file_in_a_package_knows_its_package_and_no_folder_above_it_is_named(tmp_path):
    write(tmp_path, LIBRARY)
    place = projects.layout(projects.read(tmp_path / "src/lib/ops/mine.py", "from . import norm"), Project()).candidate
    assert (place.folder, place.package, place.roots) == ("lib/ops", "lib.ops", ("../..",))


def test_hidden_files_environments_build_products_and_secrets_stay_behind(tmp_path):
    junk = ".env .git/x.json env/pyvenv.cfg env/lib/x.cu build/build.ninja build/cuda.cu x.so .ssh/config.txt"
    write(tmp_path, dict.fromkeys([*junk.split(), "k.cu", "hf_token.txt", "tokenizer.json"], "x"))
    os.symlink(tmp_path / ".ssh/config.txt", tmp_path / "link.txt")
    text = "'.env' '.git/x.json' 'env' 'lib' 'build' '**/*.cu' 'x.so' 'hf_token.txt' 'tokenizer.json' 'link.txt'"
    found = projects.read(tmp_path / "mine.py", text)
    assert [file.name for file in found.files] == ["k.cu", "tokenizer.json"]
    request = projects.attached(Request("check", Source("mine.py", text)), found, Project())
    assert "secrets: hf_token.txt, link.txt." in sent.log_text(request)


def test_links_in_a_circle_and_pipes_hold_nothing_up(tmp_path):
    write(tmp_path, {"p/__init__.py": "pkgutil.iter_modules(__path__)", "p/a.py": ""})
    os.symlink(tmp_path / "p", tmp_path / "p/again")
    os.symlink(tmp_path / "self.cu", tmp_path / "self.cu")
    os.mkfifo(tmp_path / "pipe.json")
    assert names(tmp_path, "import p\n'pipe.json' 'self.cu'") == ["p/__init__.py", "p/a.py"]


def test_an_unsaved_text_is_followed_in_the_place_of_the_files(tmp_path):
    write(tmp_path, {"a.py": "import old", "old.py": "", "new.py": ""})
    found = projects.read(tmp_path / "mine.py", "import a", {tmp_path / "a.py": "import new"})
    assert found.files == (Source("a.py", "import new"), Source("new.py", ""))


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        (
            [10, 3 * 10**9],
            r"3000 MB of files, and the limit is 25 MB. The largest: d/1.bin \(3000 MB\), d/0.bin \(10 b",
        ),
        ([6 * 10**6], r"over the limit of 5 MB. The largest: d/0.bin \(6 MB\)"),
        ([0] * (local_files.MAX_FILES + 1), "more than 2,000 files"),
    ],
)
def test_too_much_is_refused_with_the_largest_files(tmp_path, sizes, words):
    for number, size in enumerate(sizes):
        os.truncate(write(tmp_path, {f"d/{number}.bin": ""}) / f"d/{number}.bin", size)
    with pytest.raises(DocumentError, match=words):
        names(tmp_path, "glob('d/*.bin')")


def test_binary_data_arrives_byte_for_byte(tmp_path):
    data = bytes(range(256)) + b"\r\n"
    (file,) = projects.read(write(tmp_path, {"t.pt": data}) / "mine.py", "torch.load('t.pt')").files
    assert (file.content, file.size_bytes) == (data, len(data))


@pytest.mark.parametrize("name", ["../x.py", "/etc/x.py", "a//b.py", ".env", "", "a\0.py", "x.pt", "k.cu/x.h"])
def test_a_file_that_is_given_as_text_needs_a_plain_name(name):
    with pytest.raises(DocumentError):
        projects.given({name: "", "k.cu": ""})


def test_a_request_with_an_absolute_file_name_is_refused():
    with pytest.raises(RequestError, match="relative"):
        validated(Request("check", Source("mine.py", ""), problem_files=(Source("/x.py", ""),)))


@given(st.lists(st.lists(st.sampled_from(["..", "a", "files", "."]), max_size=5), max_size=4))
def test_no_relative_name_leaves_the_jobs_folder(paths):
    files = tuple(Source("/".join([*parts, "x.h"]), "") for parts in paths)
    tree = Tree(Request("check", Source("mine.py", ""), local_files=files))
    assert all(path.startswith("files/") and ".." not in path for path in tree.sources)


@given(st.lists(st.sampled_from([*"\n.,;:()'\"\\*/ ", "import ", "from ", "a", " as ", "import_module("]), max_size=25))
def test_any_text_has_imports_that_are_dotted_names(pieces):
    imports = mentions.in_python("".join(pieces)).imports
    assert all(name and not set(name) - set("._*abcdefghijklmnopqrstuvwxyz") for name in imports)
