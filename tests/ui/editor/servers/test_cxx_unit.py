"""The document that clangd reads, and the C++ that goes into it."""

from hypothesis import given
from hypothesis import strategies as st

from workbench.ui.editor import bound_names, languages
from workbench.ui.editor.servers.cxx_unit import OpenFile, Place, Project, assemble

PIECES = ('"""', "'''", '"', "'", "f", "r", "\\", "\n", "{", "}", "{{", "#", ":", "é", " x ", "f();", "#include <a>")


def cxx_words(python):
    return languages.separate(python, False).cuda.split()


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_every_character_keeps_its_line_and_column(text):
    for language in languages.separate(text, False):
        assert [len(line) for line in language.split("\n")] == [len(line) for line in text.split("\n")]
    unit = assemble(Project(OpenFile(1, None, text, False)))
    last = Place(1, text.count("\n"), 0)
    assert unit.place(*unit.position(last)) == last or last[:2] in unit.moved_includes


def test_docstrings_and_plain_strings_are_not_cxx_and_short_declarations_are():
    text = '"""Top."""\ndef f():\n    """Inner."""\n    g("relu", "void a(" "int b);")  # "c();"\n'
    assert cxx_words(text) == ["void", "a(", "int", "b);;"]


def test_escapes_and_fields_read_as_the_compiler_will_see_them():
    assert cxx_words('S = f"""{kind}* p = {size}; {{ puts(\\"a\\"); }}\n{common}\n"""') == (
        ["int", "*", "p", "=", "_F_", ";", "{", "puts(", '"a', '");', "}", ";"]
    )


def test_headers_come_first_with_their_tabs_text_and_only_library_includes_decide_the_document(tmp_path):
    (tmp_path / "own.cuh").write_text("int on_disk;\n")
    text = 'S = """\n#include <vector>\n#include "own.cuh"\ntorch::Tensor t;\n"""\nFLAGS = ["-DTILE=8"]\n'
    candidate = OpenFile(1, tmp_path / "c.py", text, False)
    header = OpenFile(2, tmp_path / "own.cuh", "#include <mma.h>\nint edited;\n", True)

    unit = assemble(Project(header, candidate, (header,)))

    assert unit.includes == "#include <torch/types.h>\n#include <vector>\n#include <mma.h>\n"
    assert unit.text.index("#define TILE 8") < unit.text.index("edited") < unit.text.index("torch::Tensor t")
    assert unit.text.split("\n")[unit.position(Place(2, 1, 4))[0]] == "int edited;"
    assert unit.text.split("\n")[unit.position(Place(1, 1, 12))[0]] == "#include <vector>"
    stranger = OpenFile(3, tmp_path / "other.cu", "int alone;\n", True)
    assert "torch" not in assemble(Project(stranger, candidate, (stranger,))).text


def test_a_bound_function_is_found_through_what_holds_the_extension():
    text = """NAMES = ["relu"]
def build(): return load_inline("m", "", functions=NAMES)
class M:
    def __init__(self): self.ops = build()
    def forward(self, x): return self.ops.relu(torch.relu(x)), "relu"
"""
    assert bound_names.mentions(text, "relu") == [text.index("relu"), text.index("ops.relu") + 4]
    assert bound_names.mentions(text, "forward") == []
