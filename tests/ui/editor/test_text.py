"""The pure text functions behind the editor."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.ui.editor import colouring, cuda_api, formatting, outline, search
from workbench.ui.editor.code_editor import toggle_comments
from workbench.ui.editor.definitions import definition

PIECES = ['"""', "'''", 'x = f"""', "\n", "\\", "#", "//", "/*", "*/", "{", "}", "(", ")", '"', "é", "def f", " ", ":"]
soup = st.lists(st.sampled_from([*PIECES, "__global__ void k", "struct s", ";", ","]), max_size=40).map("".join)
needs_clang_format = pytest.mark.skipif(not formatting.find_clang_format(), reason="needs clang-format")


@given(soup, st.booleans())
def test_any_text_gets_a_style_for_each_byte_and_symbols_that_point_at_their_names(text, cuda_file):
    for line, _, coloured in colouring.colour_lines(text.encode(), colouring.start(cuda_file)):
        assert len(coloured.styles) == len(line)
        assert colouring.Context.unpack(coloured.after.pack()) == coloured.after
    for symbol in outline.symbols(text, cuda_file):
        assert text.split("\n")[symbol.line - 1][symbol.column - 1 :].startswith(symbol.name)
    cuda_api.signature(text, text, cuda_file)


def test_a_docstring_is_not_cuda_but_a_string_in_a_list_is():
    text = b'def f():\n    """int a;\n    """\n    return [\n        """int b;\n"""]\n'
    assert [coloured.after.cuda for _, _, coloured in colouring.colour_lines(text, colouring.start(False))] == [
        0,
        0,
        0,
        0,
        1,
        0,
    ]


def test_the_outline_sees_through_attributes_templates_namespaces_and_macros():
    text = """
#define LOOP(i) for (int i = 0;;) {
namespace { struct Tile { int f() { return 1; } };
template <int N = (3)> __global__ void __launch_bounds__(256, 2)
gemm(const float* a /* { */, int n) { if (n) { call(a); } }
}
extern "C" { __device__ float twice(float x) { return 2 * x; } }
void declared(int);
"""
    found = [(s.line, s.name, s.kind) for s in outline.symbols(text, cuda_file=True)]
    assert found == [(3, "Tile", "struct"), (5, "gemm", "kernel"), (7, "twice", "device function")]


@pytest.mark.parametrize(
    ("before", "active"),
    [
        ("v = __shfl_down_sync(0xff, f(a, b), ", "unsigned delta"),
        ("torch::empty({n, m}, ", "TensorOptions options"),
        ("at::empty({n, ", "IntArrayRef shape"),
        ("k<float><<<grid, block>>>(x, ", "int n"),
    ],
)
def test_signature_help_marks_the_parameter_under_the_caret(before, active):
    found = cuda_api.signature("__global__ void k(float* x, int n) {}", before, cuda_file=True)
    assert found.text[slice(*found.active)] == active


@given(st.lists(st.sampled_from(["a", "  b", "", "\tc", "  # d"]), min_size=1))
def test_commenting_twice_changes_nothing(lines):
    lines = ["x", *lines]
    assert toggle_comments(toggle_comments(lines, "#"), "#") == lines


def test_a_search_counts_bytes_and_replaces_more_matches_than_it_lists():
    assert search.find(search.Query("é AB abc", "(?i)ab", True, True, True)).spans == [(3, 5)]
    assert search.find(search.Query("é a a", "a", replacement=r"\1$1", only=(5, 6))).edits == [(4, 5, r"\1$1")]
    count = search.MOST_MATCHES + 5
    found = search.find(search.Query("a " * count, "a", replacement="b"))
    assert (len(found.spans), found.replaced, found.edits) == (count - 5, count, [(0, 2 * count, "b " * count)])


DECLARED = """import numpy as np
SOURCE = r'''
#define TILE 32
__global__ void k(const float* x, float *y, int n) {
    int i = threadIdx.x, j = 2;  // int n
    i = n * j;
    y[i] = x[i] * TILE;
    return i;
}
'''
def f(a, b=SOURCE):
    self.c, d = a, np.e
    for e in b: print(c, d, e, f, k)
"""


@pytest.mark.parametrize(
    ("name", "line", "defined"),
    [
        *[("TILE", 7, 3), ("x", 7, 4), ("y", 7, 4), ("n", 6, 4), ("i", 8, 5), ("j", 6, 5), ("threadIdx", 5, None)],
        *[("np", 12, 1), ("SOURCE", 11, 2), ("b", 13, 11), ("c", 13, 12), ("d", 13, 12), ("e", 13, 13), ("k", 13, 4)],
    ],
)
def test_a_name_leads_to_its_declaration_and_not_to_a_use(name, line, defined):
    place = definition(DECLARED, name, line=line)
    assert (place and place[0]) == defined


def formatted(text):
    result = formatting.format_cuda(text, cuda_file=False)
    for start, end, new in reversed(result.edits):
        text = text[:start] + new + text[end:]
    return text, result.skipped


@needs_clang_format
@pytest.mark.parametrize("prefix", ["r", "", "f", "rf"])
def test_formatting_keeps_what_the_string_means(prefix):
    code = '\n__global__ void k(){int é=SIZE;printf("%d\\n",é);if(é){é++;}}\n'
    spelled = code if "r" in prefix else code.replace("\\", "\\\\")
    if "f" in prefix:
        spelled = spelled.replace("{", "{{").replace("}", "}}").replace("SIZE", "{size * 2}")
    text, skipped = formatted(f'size=4 # ü\nsource={prefix}"""{spelled}"""\n')

    names = {}
    exec(text, names)
    assert not skipped and text.startswith("size=4 # ü\n") and "\n    if (é) {\n" in names["source"]
    assert "".join(names["source"].split()) == "".join(code.replace("SIZE", "8" if "f" in prefix else "SIZE").split())


@needs_clang_format
@pytest.mark.parametrize("code", ["int a=@N@;", 'printf("\\n");', "int a;#pragma unroll\n"])
def test_a_string_that_formatting_could_break_is_left_with_a_reason(code):
    text = f'source = """__global__ void k(){{{code}}}"""'
    new, skipped = formatted(text)
    assert new == text and "line 1" in skipped[0]


def test_the_outline_and_go_to_definition_skip_dead_code_and_read_an_f_string():
    kernel = "__global__ void k() {{ int n = {size}; }}"
    text = f'source = f"""\nnamespace {{{{\n#if 0\n{kernel}\n#endif\n{kernel}\n}}}}"""\n'
    assert [(symbol.line, symbol.name) for symbol in outline.symbols(text)] == [(6, "k")]
    assert (definition(text, "k"), definition(text, "n", line=4)) == ((6, 17), (6, 28))


def test_each_string_is_read_from_its_own_start():
    text = 'note = """say(it) twice"""\nsource = """#include "a.h"\nnamespace n { void f() {} }"""\n'
    assert [(symbol.line, symbol.name) for symbol in outline.symbols(text)] == [(3, "f")]
