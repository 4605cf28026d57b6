"""Explain names the step of the reference at which a candidate goes wrong, and only where the numbers show it."""

import pytest

from workbench.core.tiles import TileQuery

# In the problem that `judge` writes, the body of `forward` starts on line 10.
LAYERS = "self.a = nn.Linear(100, 100); self.b = nn.Parameter(torch.randn(100))"
REFERENCE = "x = self.a(x)\nx = x.clamp(-0.3, 0.4)\nx = x * 3\nx = x + self.b\nx = F.gelu(x)\nreturn x.logsumexp(1)"
# Values that pass through numpy are as unseen as those in a kernel's registers.
FUSED = (
    "import numpy as np\n"
    "def fused(function, *tensors):\n"
    "    return torch.from_numpy(function(*(t.detach().numpy() for t in tensors)).astype('float32'))\n"
    "gelu = lambda v: v / 2 * (1 + np.vectorize(__import__('math').erf)(v / 2**0.5))\n"
    "lse = lambda v: np.log(np.exp(v).sum(1))"
)


@pytest.fixture
def explain(judge):
    def explain(candidate, reference=REFERENCE):
        result = judge(reference, candidate, init=LAYERS, prelude=FUSED, action="explain")
        assert result.status == "incorrect", result.summary
        return result

    return explain


def fused(expression):
    return f"fused(lambda x, w, c, b: {expression}, x, self.a.weight, self.a.bias, self.b)"


def test_the_last_step_that_agrees_and_the_first_that_differs_are_marked_and_mapped(explain, engine):
    result = explain(REFERENCE.replace("F.gelu(x)", "x * (1.6 * x).sigmoid()"))
    steps = result.explanation.steps
    assert (steps.agrees.line, steps.differs.line, result.explanation.reference_line) == (13, 14, 14)
    assert [(mark.line, mark.severity) for mark in result.diagnostics if mark.file == "problem.py"] == [
        (13, "note"),
        (14, "warning"),
    ]
    worst = [engine.tile(TileQuery(result.check.token, n, 0, 1, "over_bound")).values("error").max() for n in (1, 2)]
    assert worst[0] <= 1 < worst[1]


def test_one_wrong_element_of_a_value_that_is_overwritten_later_is_found(explain):
    result = explain(
        "x = self.a(x).clamp_(-0.3, 0.4)\nx.numpy()[:] *= 3; x.numpy()[5, 7] += 4\nx += self.b\n"
        "return F.gelu(x).logsumexp(1)"
    )
    assert result.explanation.reference_line == 12
    assert [element.index for element in result.explanation.steps.differs.report.worst[:1]] == [(5, 7)]


@pytest.mark.parametrize(
    ("expression", "line", "words"),
    [
        ("lse(gelu((x @ w.T + c) * 3 + b))", 11, "without line 11"),
        ("lse(gelu(((x @ w.T + c) * 3).clip(-0.3, 0.4) + b))", 11, "with lines 11 and 12 swapped"),
        ("lse(gelu((x @ w.T).clip(-0.3, 0.4) * 3 + b))", 10, "with `a.bias` ignored on line 10"),
        ("lse(gelu((x @ w + c).clip(-0.3, 0.4) * 3 + b))", 10, "with `a.weight` transposed on line 10"),
    ],
)
def test_a_simple_mistake_in_a_fused_kernel_is_named(explain, expression, line, words):
    explanation = explain(fused(expression)).explanation
    assert explanation.reference_line == line
    assert f"Your output equals the reference {words}." in explanation.sentences[-1]


def test_a_fused_kernel_with_another_mistake_gets_no_line(explain):
    explanation = explain(fused("lse(gelu((x @ w.T + c).clip(-0.3, 0.5) * 3 + b))")).explanation
    assert (explanation.reference_line, explanation.steps.mistakes, explanation.steps.agrees) == (None, (), None)


def test_a_value_that_only_looks_like_a_step_is_not_blamed(explain):
    tail = "fused(lambda y, c, b: lse(gelu((y + c).clip(-0.3, 0.4) * 3.1 + b)), y, self.a.bias, self.b)"
    explanation = explain(f"y = F.linear(x, self.a.weight)\nreturn {tail}").explanation
    assert (explanation.reference_line, explanation.steps.differs.line) == (None, 15)


def test_a_branch_that_agrees_clears_only_its_own_steps(explain):
    reference = "left = x.sin()\nright = x.exp()\nreturn left * right"
    explanation = explain("fused(lambda x, r: np.sin(x * 1.1) * r, x, x.exp())", reference).explanation
    assert (explanation.steps.agrees.line, explanation.steps.suspect_lines) == (11, (10, 12))


def test_a_step_that_changes_nothing_is_not_cleared_by_the_value_before_it(explain):
    reference = "x = x.sin()\nx = x.clamp(-5, 5)\nreturn x.exp()"
    explanation = explain("x = x.sin()\nx = x.clamp(-5, 0.5)\nreturn x.exp()", reference).explanation
    assert (explanation.steps.agrees.line, explanation.reference_line) == (10, 11)


@pytest.mark.parametrize(
    ("reference", "candidate", "suspects"),
    [
        ("y = x.sin()\ny = y[:, :50]\nreturn y.exp()", "x.sin()[:, 50:].exp()", (11, 12)),
        ("y = x.sin()\nreturn y[:, :50]", "x.sin()[:, 50:]", (10, 11)),
        (
            "y = x.sin()\ny = y.view(24, 10, 10).transpose(1, 2).reshape(24, 100)\nreturn y.exp()",
            "x.sin().exp()",
            (11, 12),
        ),
        ("y = x.sin()\ny = y.view(24, 10, 10)\nreturn y.exp()", "x.sin().view(24, 10, 10).exp2()", (12,)),
    ],
    ids=["slice", "slice of the output", "transpose", "a view in the same order"],
)
def test_a_line_that_rearranges_values_stays_a_suspect(explain, reference, candidate, suspects):
    assert explain(candidate, reference).explanation.steps.suspect_lines == suspects


def test_of_a_line_with_several_calls_only_the_one_that_is_left_out_is_named(explain):
    explanation = explain("x.sin().exp().sin().exp()", "return x.sin().exp().sin().sin().exp()").explanation
    assert [mistake.words for mistake in explanation.steps.mistakes] == ["without `sin #3` on line 10"]


def test_an_error_that_hides_in_a_steps_tolerance_is_not_blamed_on_the_next_step(explain):
    # The first step's tolerance comes from its large half, which the second step drops.
    reference = "y = x * torch.tensor([1e6, 1.0]).repeat(50)\nreturn y.clamp(max=1.0)"
    hidden = "fused(lambda x: x * np.tile([1e6, 1.001], 50), x).clone()"
    steps = explain(f"return {hidden}.clamp(max=1.0)", reference).explanation.steps
    assert (steps.line, steps.differs.name) == (10, "mul")


def test_a_failure_on_other_inputs_is_explained_on_those_inputs(explain):
    result = explain("x = x * 2\nreturn x + 1", "x = x * 2\nx = x.relu()\nreturn x + 1")
    assert result.check.trials[0].passed and "watched run" not in result.explanation.origin.summary
    assert [mistake.words for mistake in result.explanation.steps.mistakes] == ["without line 11"]


def test_a_failure_is_explained_with_its_own_weights_though_a_later_trial_moves_them(judge):
    reference = "x = self.norm(x)\nreturn x * 3"
    candidate = "x = self.norm(x).bfloat16().float()\nreturn x * 3"
    result = judge(reference, candidate, init="self.norm = nn.LayerNorm(100)", action="explain")
    assert (result.status, result.check.trials[-1].name) == ("incorrect", "perturbed parameters")
    assert "watched run" not in result.explanation.origin.summary and result.explanation.steps.agrees.line == 10


def test_a_failure_that_does_not_come_back_gets_no_step(explain):
    flaky = "self.calls = getattr(self, 'calls', 0) + 1\nreturn x.sin() * (3 if self.calls < 3 else 2)"
    explanation = explain(flaky, "x = x.sin()\nreturn x * 2").explanation
    assert explanation.steps is None and "In the watched run it came out as" in explanation.origin.summary


@pytest.mark.parametrize("rest", ["x", "x.exp()"], ids=["last", "inner"])
def test_a_wrong_relu_is_not_blamed_on_the_step_that_it_is_fused_with(explain, rest):
    candidate = f"x = fused(lambda x: np.maximum(x - 0.5, 0.1), x).clone()\nreturn {rest}"
    assert explain(candidate, f"x = x - 0.5\nx = x.relu()\nreturn {rest}").explanation.steps.suspect_lines == (10, 11)
