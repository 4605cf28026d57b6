import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.source import documents, functions

FILE = """\
@triton.jit
def kernel(x): pass
def launch(x): kernel[(1,)](x)
class Norm(torch.autograd.Function):
    def forward(ctx, x, *, eps): return launch(x)
norm = Norm.apply
def get_inputs(): pass
def main(): pass
"""


def test_kernels_and_input_makers_are_no_functions_and_helpers_are_not_obvious():
    assert [each.header for each in functions.functions_in(FILE)] == ["launch(x)", "Norm(x, eps)", "norm"]
    assert functions.obvious(FILE).name == "norm" and functions.launches_kernel(FILE, "norm")
    assert functions.obvious(FILE + "def other(x): pass") is None and functions.functions_in("def (") == ()


@pytest.mark.parametrize("entry", ["f", "Norm.apply", "lib::op", "lib::op.out", "größe"])
@given(path=st.text("ab/. -", min_size=1).map("{}.py".format))
def test_a_path_and_a_name_come_apart(path, entry):
    assert functions.split_entry(f"{path}:{entry}") == (path, entry) and functions.split_entry(path) == (path, None)


def test_a_file_with_a_colon_in_its_name_is_taken_whole(tmp_path):
    (tmp_path / "run:a.py").touch()
    assert documents.file_and_entry("run:a.py", tmp_path) == ("run:a.py", None)
    assert documents.file_and_entry("run:a.py:f", tmp_path) == ("run:a.py", "f")
