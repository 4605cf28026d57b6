import ast
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from workbench.source.indentation.repair import looks_flattened, repair

PROGRAM = '''\
import torch

SOURCE = """
if (a):
 "x" # (
"""


def pick(x):
    for item in x:
        if item:
            return item
    return None


class ModelNew(torch.nn.Module):
    """Doc."""

    def __init__(self, bias):
        super().__init__()
        # Either way it has a bias.
        if bias:
            self.bias = torch.zeros(
                3,
            )
            self.kind = "a:"
        else:
            self.bias = None
            self.kind = "b"
        self.count = 0

    @staticmethod
    def check(x):
        try:
            y = x.sum()
            print(y)
        except ValueError:
            raise TypeError
        return y

    def forward(self, x):
        if x.dim() != 2:
            raise ValueError
        if not x.is_contiguous():
            x = x.contiguous()
        y = x + 1
        if self.bias is None:
            return y
        else:
            return y + self.bias
'''


def flatten(text, margin=" "):
    return re.sub(r"(?m)^ +", margin, text)


def test_a_flattened_program_is_restored():
    assert repair(flatten(PROGRAM)).text == PROGRAM


def test_so_is_one_that_lost_all_its_indentation():
    assert repair(flatten(PROGRAM, "")).text == PROGRAM.replace(' "x" # (', '"x" # (')


def test_guesses_are_marked_and_certainties_are_not():
    lines = PROGRAM.split("\n")
    guessed = {lines[number - 1].strip() for number in repair(flatten(PROGRAM)).guessed_lines}
    assert {"self.count = 0", 'self.kind = "b"', "y = x + 1"} <= guessed
    assert not guessed & {'self.kind = "a:"', "print(y)", "super().__init__()", "def forward(self, x):"}


@pytest.mark.parametrize(
    "text", [PROGRAM, "def f():\n x = 1\n", "def f():\n    if x:\n    y = 1\n", "def f():\nx = 1\n", ""]
)
def test_a_sound_file_or_a_single_slip_is_left_alone(text):
    assert not looks_flattened(text)
    assert repair(text).text == text


def blocks(inner):
    def indented(header, body):
        return [header, *(f"    {line}" for line in body)]

    one = st.builds(indented, st.sampled_from(["if a:", "for i in a:", "with a:"]), inner)
    pair = st.sampled_from([("if a:", "else:"), ("if a:", "elif b:"), ("try:", "except E:")])
    two = st.builds(lambda headers, a, b: indented(headers[0], a) + indented(headers[1], b), pair, inner, inner)
    return st.lists(one | two | st.just(["a = b"]), min_size=1, max_size=3).map(lambda parts: sum(parts, []))  # noqa: RUF017


@given(st.recursive(st.sampled_from([["a = 1"], ["f(a)", "return a"]]), blocks, max_leaves=6))
@example(["if a:", "    if a:", "        a = 1", "    if a:", "        f(a)", "        return a", "else:", "    a = 1"])
def test_any_repair_is_valid_python_and_its_first_difference_is_marked(body):
    text = "class M:\n    def f(self):\n" + "".join(f"        {line}\n" for line in body)
    repaired = repair(flatten(text))
    ast.parse(repaired.text)
    assert flatten(repaired.text) == flatten(text)
    pairs = zip(text.split("\n"), repaired.text.split("\n"), strict=True)
    different = [number for number, (ours, theirs) in enumerate(pairs, 1) if ours != theirs]
    assert not different or min(repaired.guessed_lines) <= different[0]
