import pytest

from workbench.core.request import ElementChoice

FIRST_LINE = 10  # of a candidate's `forward`, without a prelude

FILLS_BUT_ONE = '''
from torch.utils.cpp_extension import load_inline
extension = load_inline("twice", """
torch::Tensor twice(torch::Tensor x) {
    auto out = torch::empty_like(x);
    for (int i = 0; i < x.numel(); ++i) if (i != 205) out.data_ptr<float>()[i] = 2 * x.data_ptr<float>()[i];
    return out;
}""", functions=["twice"])
'''


@pytest.fixture
def explain(judge):
    def explain(candidate, reference="x * 2", output=None, index=None, **options):
        fields = {"element": ElementChoice(output, index)}
        return judge(reference, candidate, action="explain", fields=fields, **options)

    return explain


def writers(result):
    return [(each.kernel, each.line - FIRST_LINE) for each in result.explanation.origin.writers]


def test_the_worst_element_is_followed_to_the_line_that_last_changed_it(explain):
    result = explain("y = x * 2\ny[3, 7] += 5\ny[4] *= 1\nreturn y")
    explanation = result.explanation
    assert (result.status, explanation.index) == ("incorrect", (3, 7))
    assert explanation.candidate == pytest.approx(explanation.reference + 5)
    assert writers(result) == [("mul", 0), ("add_", 1)]
    assert (explanation.origin.line, explanation.origin.writes) == (FIRST_LINE + 1, 2)
    assert [(mark.line, mark.severity) for mark in result.diagnostics] == [
        (FIRST_LINE + 1, "note"),
        (FIRST_LINE, "note"),
    ]


def test_a_chosen_element_is_explained_even_if_it_is_right(explain):
    result = explain("y = x * 2\ny[3, 7] += 5\nreturn y", index=(3, 8))
    assert (result.explanation.element, writers(result)) == ("output[3, 8]", [("mul", 0)])


def test_a_passing_run_has_nothing_to_explain(explain):
    result = explain("x + x")
    assert (result.status, result.explanation) == ("ok", None)


def test_an_element_is_followed_back_through_copies(explain):
    result = explain("y = x.t().double().contiguous() * 2\ny[7, 3] += 9\ny = y.t().contiguous()\nreturn y.float()")
    assert writers(result) == [("mul", 0), ("add_", 1)]
    assert f"clone then copied it at line {FIRST_LINE + 2}" in result.explanation.origin.summary


def test_a_write_to_the_source_after_the_copy_does_not_count(explain):
    assert writers(explain("y = x * 3\nz = y.clone()\ny.zero_()\nreturn z")) == [("mul", 0)]


def test_the_worst_of_several_outputs_is_chosen_unless_one_is_named(explain):
    both = "a = x * 2\nb = x.sum(1) + 1\nreturn a, b", "x * 2, x.sum(1)"
    assert writers(explain(*both)) == [("add", 1)]
    assert explain(*both, output=0).explanation.output == "output[0]"


def test_a_buffer_of_the_model_is_watched_too(explain):
    result = explain("torch.mul(x, 3, out=self.out)\nreturn self.out", own_init="self.out = torch.empty(24, 100)")
    assert result.explanation.origin.summary.startswith("Nobody changed it")
    assert "earlier call" in result.explanation.origin.summary


def test_cpp_code_is_named_by_its_function_and_an_element_that_it_skips_has_no_writer(explain):
    skipped = explain("extension.twice(x)", prelude=FILLS_BUT_ONE).explanation
    assert (skipped.index, skipped.origin.writes, skipped.origin.line) == ((2, 5), 0, None)
    assert skipped.origin.summary.startswith("Nobody wrote it")
    (writer,) = explain("extension.twice(x)", prelude=FILLS_BUT_ONE, index=(2, 6)).explanation.origin.writers
    assert (writer.kind, writer.kernel) == ("call", "twice")


@pytest.mark.parametrize(
    ("candidate", "choice", "words"),
    [
        ("x * 3", {"index": (24, 0)}, "has the shape [24, 100]"),
        ("x * 3", {"index": (1,)}, "no element [1]"),
        ("x * 3", {"output": 1}, "no output 1"),
        ("x[0]", {}, "no values were compared"),
    ],
)
def test_without_such_an_element_the_verdict_stands_and_the_reason_is_given(explain, candidate, choice, words):
    result = explain(candidate, **choice)
    assert (result.status, result.explanation) == ("incorrect", None)
    assert words in next(finding.message for finding in result.findings if finding.code == "not_explained")
