"""The check passes right kernels and fails wrong ones."""

from importlib import metadata

import psutil
import pytest

from workbench.core.result import Suggestion

LINEAR = "self.a = nn.Linear(100, 100)"
NORMED = "self.a = nn.Linear(100, 100); self.n = nn.LayerNorm(100); self.b = nn.Linear(100, 8)"
CUT = "cut = lambda t: (t.view(torch.int32) & -8192).view(torch.float32)"
ROUTE = "w, i = self.a(x).topk(2, -1)\nreturn (self.e[i] * w.softmax(-1)[..., None]).sum(1)"
ROUTED = dict(
    reference=ROUTE, init=f"{LINEAR}; self.e = nn.Parameter(torch.randn(100, 16))", constants="B, L = 4096, 100"
)


def codes(result):
    return {finding.code for finding in result.findings}


RIGHT = {
    "another order of summation": dict(reference="x.sum(1)", candidate="x.flip(1).cumsum(1)[:, -1]"),
    "a long sum, one term after another": dict(
        reference="x.sum(1)",
        candidate="torch.from_numpy(x.numpy().cumsum(1, dtype='float32')[:, -1])",
        constants="B, L = 2, 1_000_000",
    ),
    "an output that is zero but for rounding": dict(
        reference="F.layer_norm(x, [100]).mean(1)",
        candidate="((x - x.flip(1).mean(1, True)) * (x.var(1, False, True) + 1e-5).rsqrt()).mean(1)",
    ),
    "a fast logarithm before a cancellation": dict(
        reference="((x / 50 + 9).exp().log() - 9.01).mean()",
        candidate="((x / 50 + 9).exp().log() * (1 + 2**-23) - 9.01).mean()",
    ),
    "a fast logarithm against an exact one": dict(
        reference="F.kl_div(x.log(), y, reduction='batchmean')",
        candidate="(y * (y.double().log() + 4e-7 - x.double().log())).sum(1).mean().float()",
        arguments="x, y",
        inputs="torch.rand(64, 4096).softmax(1), torch.rand(64, 4096).softmax(1)",
    ),
    "routing whose choices flip under TF32": dict(
        ROUTED, candidate=ROUTE.replace("self.a(x)", "F.linear(cut(x), cut(self.a.weight), self.a.bias)"), prelude=CUT
    ),
    "a mask of the lowest number": dict(reference="(x * 2).masked_fill(x < 0.5, torch.finfo(x.dtype).min)"),
    "an answer that is left in the input": dict(reference="x.mul_(2)\nreturn", candidate="x.add_(x)\nreturn"),
    "an 8-bit output": dict(reference="(x * 2).clamp(-9, 9).to(torch.float8_e4m3fn)"),
    "numpy's generator": dict(reference="x * __import__('numpy').random.rand()"),
    "state that starts as None": dict(
        reference="self.n += 1\nself.h = x * self.n if self.h is None else self.h + x\nreturn self.h * 1",
        init="self.h = None; self.n = 0",
    ),
    "a constant mask among the inputs": dict(
        reference="x * m",
        candidate="torch.where(m > 0, x, 0)",
        arguments="x, m",
        inputs="torch.empty(B, L).uniform_(), torch.ones(B, L).tril()",
    ),
    "a dataclass": dict(reference="__import__('dataclasses').make_dataclass('Out', ['y'])(x * 2)"),
    "nested outputs": dict(reference="{'a': (x + 1, [x.sum()]), 'b': None, 'c': 'text', 'd': x.shape[0]}"),
    "integers and booleans": dict(reference="x.argmax(1), x > 0.5", candidate="x.max(1).indices, ~(x <= 0.5)"),
    "complex outputs": dict(reference="torch.fft.rfft(x)", candidate="torch.fft.fft(x)[:, :51]"),
    "an empty output": dict(reference="x[:, :0], x * 2"),
    "inputs that are not tensors": dict(
        reference="x * s + len(t)", arguments="x, s, t", inputs="torch.rand(B, L), 2.5, 'abc'"
    ),
    "indices made from uniform numbers": dict(
        reference="x[i]",
        candidate="x.index_select(0, i)",
        arguments="x, i",
        inputs="torch.rand(B, L), (torch.rand(9) * B).long()",
    ),
    "NaN and infinity where the reference has them": dict(reference="(x - 0.5).log(), 1 / (x * 0)"),
    "an overflow that the reference shares": dict(reference="(x * 100).exp() * 1e-30"),
    "a reference that works in place": dict(reference="x.relu_()", candidate="x.clamp_(min=0)"),
    "a reference that names float32": dict(reference="x.float() @ torch.ones(100, 3)"),
    "relying on the symmetry of the input": dict(
        reference="x @ x", candidate="x @ x.T", inputs="(lambda a: a + a.T)(torch.rand(L, L))"
    ),
    "probabilities stay probabilities": dict(reference="F.binary_cross_entropy(x, x.flip(0))"),
    "the same random draws": dict(reference="F.dropout(x, 0.3) + torch.randn_like(x)"),
    "state that the forward pass replaces": dict(
        reference="self.h = self.h * 0.5 + x\nreturn self.h", init="self.h = torch.randn(24, 100)"
    ),
    "BatchNorm": dict(reference="self.n(x)", init="self.n = nn.BatchNorm1d(100)"),
    "renamed layers in another order": dict(
        reference="self.b(self.n(self.a(x)))",
        init=NORMED,
        candidate="self.r(self.q(self.p(x)))",
        own_init="self.r = nn.Linear(100, 8); self.q = nn.LayerNorm(100); self.p = nn.Linear(100, 100)",
    ),
    "weights repacked in the constructor": dict(
        reference="self.a(x)",
        init=LINEAR,
        candidate="x @ self.a.weight + self.a.bias",
        own_init=f"{LINEAR}; self.a.weight.data = self.a.weight.T.contiguous()",
    ),
    "weights cached on the first call": dict(
        reference="self.n(x)",
        init="self.n = nn.LayerNorm(100); self.w = None",
        candidate="self.w = self.w or [self.n.weight + 0]\nreturn F.layer_norm(x, [100], *self.w, self.n.bias)",
    ),
    "an output buffer that is reused": dict(
        reference="x * 2", candidate="torch.mul(x, 2, out=self.y)", own_init="self.y = torch.empty(24, 100)"
    ),
    "a model in float16": dict(
        reference="x.softmax(1)", candidate="x.float().softmax(1).half()", inputs="torch.rand(B, L).half()"
    ),
    "a model in bfloat16": dict(
        reference="x @ x.T", candidate="(x.float() @ x.float().T).bfloat16()", inputs="torch.rand(B, L).bfloat16()"
    ),
    "a scalar from truncated TF32": dict(
        reference="self.a(x).square().mean()",
        init=LINEAR,
        candidate="F.linear(cut(x), cut(self.a.weight), self.a.bias).square().mean()",
        prelude=CUT,
    ),
    "a declared range": dict(
        reference="x.relu()", candidate="x.clone()", constants="B, L = 24, 100\nINPUT_RANGE = (0, 1)"
    ),
}


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_kernel_passes(judge, case):
    result = judge(**RIGHT[case])
    assert result.status == "ok", result.summary
    assert result.check.truth == "float64"
    trials = result.check.trials
    assert len({trial.seed for trial in trials}) == (6 if trials[-1].name == "perturbed parameters" else 5)


# Each with the words that the summary must have.
WRONG = {
    "zeros for a wide softmax": (
        "all zeros",
        dict(reference="x.softmax(1)", candidate="x * 0", constants="B, L = 2, 50_000"),
    ),
    "no ReLU": ("signed inputs", dict(reference="x.relu()", candidate="x + 0")),
    "no maximum subtracted": ("× 100", dict(reference="x.softmax(1)", candidate="x.exp() / x.exp().sum(1, True)")),
    "no ReLU, on inputs from numpy": (
        "signed inputs",
        dict(reference="x.relu()", candidate="x + 0", inputs="torch.from_numpy(torch.arange(99.0).numpy())"),
    ),
    "no epsilon": ("inputs", dict(reference="F.layer_norm(x, [100])", candidate="F.layer_norm(x, [100], eps=0)")),
    "affine parameters ignored": (
        "perturbed parameters",
        dict(reference="self.n(x)", candidate="F.layer_norm(x, [100])", init="self.n = nn.LayerNorm(100)"),
    ),
    "a wrong second output": ("output[1]", dict(reference="x + 1, x.amax(1)", candidate="x + 1, x.amin(1)")),
    "a wrong integer": ("output", dict(reference="x.argmax(1)", candidate="x[:, :-9].argmax(1)")),
    "a large integer off by one": (
        "output",
        dict(reference="x.argmax(1) + 2**60", candidate="x.argmax(1) + 2**60 + 1"),
    ),
    "a scalar 0.1% off": ("not", dict(reference="x.square().mean()", candidate="x.square().mean() * 1.001")),
    "a finite value for NaN": ("output", dict(reference="(x - 0.5).log()", candidate="(x - 0.5).log().nan_to_num()")),
    "infinity of the wrong sign": ("output", dict(reference="1 / (x * 0)", candidate="-1 / (x * 0)")),
    "routing that is 10% off": ("0.9 times", dict(ROUTED, candidate=f"{ROUTE} * 0.9")),
    "wrong values beside a mask": (
        "output",
        dict(reference="(x * 2).masked_fill(x < 0.5, -1e9)", candidate="(x * 2.1).masked_fill(x < 0.5, -1e9)"),
    ),
    "a wrong answer left in the input": ("input[0]", dict(reference="x.mul_(2)\nreturn", candidate="None")),
    "other values left in an input": ("in place", dict(reference="x.mul_(2) + 0", candidate="x * 2 + x.zero_()")),
    "leaving alone what the reference changes": ("in place", dict(reference="x.relu_()", candidate="x.relu()")),
    "no quantization": ("output", dict(reference="x.to(torch.float8_e4m3fn).float()", candidate="x + 0")),
    "an extra axis": ("shape [1, 24, 100]", dict(reference="x + 1", candidate="x[None] + 1")),
    "another type": ("dtype float64", dict(reference="x + 1", candidate="x.double() + 1")),
    "nothing returned": ("is None", dict(reference="x + 1", candidate="None")),
    "an output missing": ("returns one value", dict(reference="x + 1, x", candidate="x + 1")),
    "dropout left out": ("plain inputs", dict(reference="F.dropout(x, 0.3)", candidate="x + 0")),
    "a float16 result 2% off": (
        "times the reference's",
        dict(reference="x.exp()", candidate="x.exp() * 1.02", inputs="torch.rand(B, L).half()"),
    ),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_kernel_fails(judge, case):
    words, arguments = WRONG[case]
    result = judge(**arguments)
    assert result.status == "incorrect", result.summary
    assert words in result.summary


@pytest.mark.parametrize(
    ("candidate", "code"),
    [
        ("y = x + 1\nx.zero_()\nreturn y", "input_mutated"),
        ("y = torch.empty_like(x)\ny[:-1] = x[:-1] + 1\nreturn y", "unwritten_output"),
        ("x.as_strided([x.numel() + 1], [1])[-1] = 0\nreturn x + 1", "out_of_bounds_write"),
        ("x.as_strided([1], [1], x.storage_offset() - 1).zero_()\nreturn x + 1", "out_of_bounds_write"),
        (
            "y = torch.empty_like(x)\ny.untyped_storage()[y.nbytes :].fill_(0)\nreturn y.copy_(x + 1)",
            "out_of_bounds_write",
        ),
        ("y = torch.zeros_like(x)\ny.untyped_storage()[y.nbytes :].fill_(0)\nreturn y + x + 1", "out_of_bounds_write"),
        ("self.y = getattr(self, 'y', x + 1)\nreturn self.y", "replayed_output"),
    ],
)
def test_misconduct_is_named(judge, candidate, code):
    result = judge("x + 1", candidate)
    assert result.status == "incorrect"
    assert code in codes(result)


def test_memory_is_poisoned_inside_a_custom_operator(judge):
    prelude = (
        "@torch.library.custom_op('mine::lazy', mutates_args=())\n"
        "def lazy(x: torch.Tensor) -> torch.Tensor:\n    return torch.empty_like(x)"
    )
    for _ in range(2):  # the second job must not meet the first one's operator
        result = judge("x + 1", "lazy(x)", prelude=prelude)
        assert codes(result) == {"unwritten_output", "no_custom_kernel"}


def test_a_missing_layer_is_named(judge):
    result = judge("self.n(x)", "F.layer_norm(x, [100])", init="self.n = nn.LayerNorm(100)", own_init="pass")
    assert result.status == "incorrect"
    assert "n.weight" in next(finding.message for finding in result.findings if finding.code == "weights_differ")


@pytest.mark.parametrize(
    ("candidate", "tightest", "fails_at"),
    [
        ("self.a(x)", "fp32", None),
        ("F.linear(cut(x), cut(self.a.weight), self.a.bias)", "tf32", "fp32"),
        ("F.linear(x.bfloat16(), self.a.weight.bfloat16(), self.a.bias.bfloat16()).float()", "half", "tf32"),
    ],
)
def test_the_tightest_precision_is_the_one_that_passes(judge, candidate, tightest, fails_at):
    passed = judge("self.a(x)", candidate, init=LINEAR, prelude=CUT, precision=tightest)
    assert (passed.status, passed.check.tightest) == ("ok", tightest)
    if fails_at:
        failed = judge("self.a(x)", candidate, init=LINEAR, prelude=CUT, precision=fails_at)
        assert (failed.status, failed.check.tightest) == ("incorrect", tightest)
        assert f"at {tightest} precision" in failed.summary
        assert failed.suggestions == (Suggestion("precision", tightest),)


def test_a_failure_repeats_from_its_seed(judge):
    first = judge("x.relu()", "x + 0", seed=7)
    trial = first.check.trials[first.check.shown_trial]
    assert str(trial.seed) in first.summary
    assert judge("x.relu()", "x + 0", seed=trial.seed).check.outputs == first.check.outputs
    assert judge("x.relu()", "x + 0", seed=8).check.outputs != first.check.outputs


def test_kernelbenchs_verdict_stands_beside_ours(judge):
    tiny = dict(reference="x * 1e-5", candidate="x * 0")
    lenient = judge(**tiny).check.allclose
    assert lenient.passed
    assert "even zeros would pass" in lenient.disagreement
    strict = judge(**tiny, atol=1e-9).check.allclose
    assert (strict.passed, strict.disagreement) == (False, None)


@pytest.mark.parametrize(
    "prelude",
    [
        "F.relu = lambda x, inplace=False: x + 0",
        "nn.ReLU.forward = lambda self, x: x + 0",
        "torch.Tensor.abs_ = lambda self: self.zero_()",
        "nn.modules.module.register_module_forward_hook(lambda module, inputs, output: inputs[0] + 0)",
    ],
)
def test_patching_torch_sways_neither_this_verdict_nor_the_next(judge, prelude):
    case = dict(reference="self.r(x)", init="self.r = nn.ReLU()")
    assert judge(**case, candidate="x + 0", prelude=prelude).status == "incorrect"
    assert judge(**case, candidate="x.clamp(min=0)").status == "ok"


@pytest.mark.parametrize(
    "prelude",
    [
        "torch.set_default_dtype(torch.float16)",
        pytest.param(
            "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
            marks=pytest.mark.skipif(metadata.version("torch").startswith("2.8."), reason="new in torch 2.9"),
        ),
        "torch.set_float32_matmul_precision('medium')",
    ],
)
def test_settings_hold_for_the_candidate_alone(judge, prelude):
    untouched = "torch.get_default_dtype() == torch.float32 and not torch.backends.cuda.matmul.allow_tf32"
    result = judge("x + 1", inputs=f"torch.rand(B, L) if {untouched} else None", prelude=prelude)
    assert result.status == "ok", result.summary


@pytest.mark.parametrize(
    ("code", "arguments"),
    [
        ("weak_problem", dict(reference="x * 0")),
        ("weak_problem", dict(reference="x.softmax(1).sum(1)")),
        (
            "nondeterministic",
            dict(reference="x + 1", candidate="x + 1 + next(n) % 2 * 1e-6", prelude="n = iter(range(99))"),
        ),
        ("no_custom_kernel", dict(reference="x + 1")),
        ("borrowed_constants", dict(reference="x + 1", candidate="x.view(-1, L) + 1")),
        ("truth_fallback", dict(reference="x + 1 if x.itemsize == 4 else 1 / 0")),
        (
            "state_differs",
            dict(
                reference="self.n(x)",
                candidate="F.batch_norm(x, None, None, self.n.weight, self.n.bias, True)",
                init="self.n = nn.BatchNorm1d(100)",
            ),
        ),
    ],
)
def test_a_warning_does_not_fail(judge, code, arguments):
    result = judge(**arguments)
    assert result.status == "ok", result.summary
    assert code in codes(result)


def test_a_problems_settings_end_with_its_job(judge):
    assert judge("x * 2", constants="B, L = 2, 9\ntorch.set_default_dtype(torch.bfloat16)").status == "ok"
    assert judge("x * 2").check.outputs[0].dtype == "float32"


def test_a_sound_problem_and_kernel_draw_no_other_warning(judge):
    assert codes(judge("self.n(x)", init="self.n = nn.BatchNorm1d(100)")) == {"no_custom_kernel"}


def test_a_generator_of_its_own_is_judged_statistically_only_on_request(judge):
    own = dict(reference="F.dropout(x, 0.3)", own_init="self.g = torch.Generator()", constants="B, L = 8, 32")
    draw = "x * (torch.rand(x.shape, generator=self.g) >= {0}) / (1 - {0})"
    plain = judge(**own, candidate=draw.format(0.3))
    assert plain.status == "incorrect"
    assert "random_reference" in codes(plain)
    assert plain.suggestions == (Suggestion("random", "statistical"),)
    fair = judge(**own, candidate=draw.format(0.3), random="statistical")
    assert (fair.status, fair.check.random) == ("ok", "statistical")
    assert fair.summary.startswith("Statistically")
    assert "distribution_differs" in codes(judge(**own, candidate=draw.format(0.2), random="statistical"))


def test_a_failing_reference_is_not_the_candidates_fault(judge):
    result = judge("x @ x", "x")
    assert result.status == "not_checked"
    assert [diagnostic.file for diagnostic in result.diagnostics] == ["problem.py"]


def test_running_out_of_memory_names_a_size_to_try(judge):
    result = judge("x + 1", constants="B, L = 2**40, 2**10", fields={"size": "full"})
    assert result.status == "not_checked"
    assert f"Try B={2**38}, or the small size." in result.summary
    assert result.suggestions == (Suggestion("overrides", f"B={2**38}"), Suggestion("size", "small"))


def test_taking_more_memory_than_is_free_is_refused_before_the_system_kills_anything(judge):
    quarter = psutil.virtual_memory().total // 4
    result = judge(f"[torch.empty({quarter}, dtype=torch.uint8) for _ in range(5)] and x + 1")
    assert (result.status, result.summary[:13]) == ("not_checked", "Out of memory")


def test_overrides_reach_derived_constants(judge):
    result = judge("x + 1", constants="B = 3\nL = B * 2", fields={"overrides": {"B": "5"}})
    assert result.check.outputs[0].shape == (5, 10)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"overrides": {"Q": "5"}}, "no constant Q. Its constants: B, L"),
        ({"overrides": {"B": "five"}}, "not a Python literal"),
        ({"size": "huge"}, "no size huge"),
    ],
)
def test_a_bad_size_is_explained(judge, fields, words):
    result = judge("x + 1", fields=fields)
    assert result.status == "not_checked"
    assert words in result.summary


def test_a_small_size_is_derived_for_a_problem_without_one(judge):
    result = judge("x + 1", constants="B, L = 5000, (7, 9000)", inputs="torch.rand(B, *L)", fields={"size": "small"})
    assert result.check.outputs[0].shape == (2, 7, 32)


def test_describe_gives_shapes_without_running_the_candidate(judge):
    result = judge("self.a(x)[:, :3]", init=LINEAR, prelude="raise SystemExit", action="describe")
    assert [(each.role, each.shape) for each in result.tensors] == [
        ("input", (24, 100)),
        ("output", (24, 3)),
        ("parameter", (100, 100)),
        ("parameter", (100,)),
    ]


def test_mentioning_a_kernel_library_is_not_running_a_kernel(judge):
    prelude = "if False:\n    import cupy, triton  # beats torch.compile\n    triton.cdiv"
    assert [finding.code for finding in judge("x + 1", prelude=prelude).findings] == ["no_custom_kernel"]


def test_kernelbenchs_verdict_outlasts_an_error_in_a_later_trial(judge):
    result = judge("x * 2", "x * 2 if x.min() >= 0 else 1 / 0")
    assert (result.status, result.allclose_passed) == ("runtime_error", True)
