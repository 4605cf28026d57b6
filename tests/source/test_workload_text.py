import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.core.request import Workload
from workbench.source import constants, workload_text

PROBLEM = "import torch\nN, DTYPE, ANY = 4, torch.float32, None\n"

plain = st.integers() | st.floats(allow_nan=False) | st.text(max_size=5) | st.booleans() | st.none()
values = st.recursive(plain | st.just(constants.TorchValue("bfloat16")), lambda inner: st.tuples(inner, inner))


def test_workloads_that_are_spelt_out_are_read_without_executing_the_file():
    text = PROBLEM + "raise SystemExit\nWORKLOADS = {'a': {'N': 2, 'DTYPE': torch.half}}"
    assert workload_text.written(text) == (Workload("a", {"N": "2", "DTYPE": "torch.half"}),)
    assert workload_text.written(PROBLEM) == ()


@pytest.mark.parametrize(
    "line",
    ["WORKLOADS = {n: {} for n in 'ab'}", "WORKLOADS = {}\nWORKLOADS['a'] = {}", "from shapes import WORKLOADS"],
)
def test_computed_workloads_are_not_guessed(line):
    assert workload_text.written(PROBLEM + line) is None


@given(values)
def test_a_value_survives_being_shown_and_typed_again(value):
    texts = {"ANY": repr(value), "N": "8"}
    assert workload_text.from_line(workload_text.as_line(texts), PROBLEM) == texts


@given(st.text("N=,()[]'8-*. #\nDTYPEbf16", max_size=16))
def test_any_line_is_read_or_refused_with_a_reason(line):
    try:
        assert workload_text.from_line(line, PROBLEM).keys() <= {"N", "DTYPE"}
    except constants.SizeError as error:
        assert str(error).endswith(".")


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("N=1, N=2", "given twice"),
        ("N='8'", "is a number"),
        ("N=open('x')", "not a Python literal"),
        ("DTYPE=torch.bfloat", "not a Python literal"),
        ("N=1)(N=2", "NAME=VALUE"),
        ("N=" + "1" * 3000, "the limit is 2,000"),
    ],
)
def test_bad_values_are_named(line, says):
    with pytest.raises(constants.SizeError, match=says):
        workload_text.from_line(line, PROBLEM)
