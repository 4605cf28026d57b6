from hypothesis import given
from hypothesis import strategies as st

from workbench.core.request import Request, Source
from workbench.source import triton_text

TEXT = """\
import triton as t
from triton import jit
from numba import cuda
@jit
def helper(x):
    return x
@t.autotune([], [])
@t.jit(noinline=True)
def main(x):
    helper(x)
@jit
def unused(x): pass
@cuda.jit
def foreign(x): pass
main[(1,)](0)
"""


def source(text=TEXT):
    return Source("candidate.py", text)


def test_entry_points_are_the_kernels_that_are_no_helpers():
    found = triton_text.entry_points([source()])
    assert {(each.name, each.first_line, each.line): named for each, named in found.items()} == {
        ("main", 7, 9): True,
        ("unused", 11, 12): False,
    }


def test_only_tritons_decorator_makes_a_kernel():
    for text in ("import triton\nfrom numba import jit\n@jit\ndef f(): pass", "import triton\n@triton.jit\ndef f(:"):
        assert not triton_text.defines_kernels(Request("lint", source(text)))


def test_the_host_digest_follows_launches_and_signatures_but_not_bodies():
    def same(old, new):
        return triton_text.host_digest([source()]) == triton_text.host_digest([source(TEXT.replace(old, new))])

    assert same("return x", "return x + 1")
    assert same("main[", "\n# a comment\nmain[")
    assert not same("](0)", "](1)")
    assert not same("def helper(x)", "def helper(x, y)")


@given(st.lists(st.sampled_from(["", "# é\x0c", "A = 1", '"""\n"""']), max_size=6))
def test_a_kernels_own_file_does_not_depend_on_what_is_above_it(lines):
    text = "\n".join([*lines, TEXT])
    for before, after in zip(triton_text.definitions(source()), triton_text.definitions(source(text)), strict=True):
        assert before.own_file == after.own_file
        start, end = after.name_columns
        assert text.split("\n")[after.line - 1][start - 1 : end - 1] == after.name


def test_a_packages_kernels_count_only_in_the_files_that_are_in_use():
    beside, used, other = (Source(name, "import triton") for name in ("kernels.py", "lib/norm.py", "lib/rope.py"))
    request = Request("compile", Source("mine.py", ""), local_files=(beside, used, other))
    assert triton_text.own_files(request, {used}) == [request.candidate, beside, used]
