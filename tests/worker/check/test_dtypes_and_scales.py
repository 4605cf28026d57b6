"""The bound follows each row's scale and the problem's type, and inputs of any kind work."""

import pytest

CUT = "cut = lambda t: (t.view(torch.int32) & -8192).view(torch.float32)"
SPOIL = "def scaled(y, where, factor):\n    y[where] *= factor\n    return y"
SCALES = "torch.logspace(-7, 1, 48)"
PRODUCT = dict(reference="x @ w", arguments="x, w", prelude=f"{CUT}\n{SPOIL}")
SMALL_ROWS = dict(PRODUCT, inputs=f"torch.randn(48, 64) * {SCALES}[:, None], torch.randn(64, 40)")
SMALL_COLUMNS = dict(PRODUCT, inputs=f"torch.randn(40, 64), torch.randn(64, 48) * {SCALES}")
SMALL_BFLOAT16_ROWS = dict(
    PRODUCT, inputs=f"(torch.randn(48, 64) * {SCALES}[:, None]).bfloat16(), torch.randn(64, 40).bfloat16()"
)
SMALL_CHANNELS = dict(
    reference="F.conv2d(x, w)",
    arguments="x, w",
    inputs=f"torch.randn(2, 8, 6, 6), torch.randn(48, 8, 3, 3) * {SCALES}.view(-1, 1, 1, 1)",
    prelude=f"{CUT}\n{SPOIL}",
)
DOUBLE = dict(reference="x @ x.T", inputs="torch.randn(B, L, dtype=torch.float64)")
NORM = dict(reference="F.layer_norm(x, [L])", constants="B, L = 24, 1024", inputs="torch.randn(B, L)")
MASK = "torch.ones(64, 64).triu(1)"
ATTENTION = dict(
    candidate="F.scaled_dot_product_attention(x, y, y, is_causal=True, scale=1)",
    arguments="x, y",
    inputs="torch.randn(1, 64, 16), torch.randn(1, 64, 16)",
)
CACHE = dict(
    reference="cache[3] = x\nreturn x * 2",
    arguments="x, cache",
    inputs="torch.randn(L), torch.randn(2000, L)",
)
SCORES = dict(inputs="torch.randn(64, 64)")
TWO_MASKS = f" - 1e9 * {MASK} - 1e9 * (torch.arange(64) % 4 == 0) - 1e9 * (torch.arange(64) % 4 == 0)[:, None]"
LOWEST = dict(
    reference="(x * 2).masked_fill(torch.eye(64, dtype=torch.bool), torch.finfo(x.dtype).min)",
    inputs="torch.randn(64, 64).half()",
)
SLICE = dict(reference="x * 2", inputs="torch.randn(B, 3 * L)[:, :L]")
ONLY_16_BITS = "assert x.dtype == torch.bfloat16\n"
CHAIN = "return ((x @ x.T / 10).tanh() @ x).softmax(1)"
CHAIN_IN_FLOAT32 = dict(candidate=f"x = x.float()\n{CHAIN}.bfloat16()", inputs="torch.randn(B, L).bfloat16()")

RIGHT = {
    "small rows on tensor cores": dict(SMALL_ROWS, candidate="cut(x) @ cut(w)"),
    "small columns in another order": dict(SMALL_COLUMNS, candidate="x.flip(1) @ w.flip(0)", precision="fp32"),
    "small channels on tensor cores": dict(SMALL_CHANNELS, candidate="F.conv2d(cut(x), cut(w))"),
    "rows that a ReLU nearly empties": dict(
        PRODUCT,
        reference="(x @ w - 14).relu()",
        candidate="(cut(x * 1.0001) @ cut(w) / 1.0001 - 14).relu()",
        inputs="torch.randn(2000, 64), torch.randn(64, 16)",
    ),
    "a sigmoid from tanh, in saturated columns": dict(
        reference="(x - torch.linspace(0, 30, L)).sigmoid()",
        candidate="((x - torch.linspace(0, 30, L)) / 2).tanh() / 2 + 0.5",
    ),
    "float64 in another order": dict(DOUBLE, candidate="x.flip(1) @ x.flip(1).T"),
    "float32 that is returned as float64": dict(reference="x.sum(1).double()", candidate="x.flip(1).sum(1).double()"),
    "a variance in two passes, term by term": dict(
        NORM,
        candidate="mean = torch.from_numpy(x.numpy().cumsum(1, dtype='float32')[:, -1:]) / L\n"
        "r = ((x - mean).square().mean(1, True) + 1e-5).rsqrt()\nreturn x * r - mean * r",
    ),
    "a softmax in base 2": dict(
        reference="x.softmax(1)",
        candidate="e = (x * 1.442695 - x.amax(1, True) * 1.442695).exp2()\nreturn e / e.sum(1, True)",
        inputs="torch.randn(B, L)",
    ),
    "infinity for an added mask": dict(ATTENTION, reference=f"(x @ y.mT - 1e4 * {MASK}).softmax(-1) @ y"),
    "infinity for a filled mask": dict(
        ATTENTION, reference=f"(x @ y.mT).masked_fill({MASK} > 0, -5e3).softmax(-1) @ y"
    ),
    "infinity for attention's mask": dict(
        ATTENTION, reference=f"F.scaled_dot_product_attention(x, y, y, -1e4 * {MASK}, scale=1)"
    ),
    "infinity for an assigned mask": dict(
        ATTENTION, reference=f"s = x @ y.mT\ns[:, {MASK} > 0] = -1e4\nreturn s.softmax(-1) @ y"
    ),
    "infinity for a mask that a matmul adds": dict(
        ATTENTION, reference=f"torch.baddbmm(-1e4 * {MASK}, x, y.mT).softmax(-1) @ y"
    ),
    "infinity for padding": dict(
        reference="F.max_pool1d(F.pad(x, (1, 1), value=-50), 2)", candidate="F.max_pool1d(x, 2, padding=1)"
    ),
    "infinity for a mask that large data resembles": dict(
        SCORES,
        reference="((x[:, None] - x).norm(dim=2) + 100 * torch.eye(64)).amin(1)",
        candidate="(x[:, None] - x).norm(dim=2).fill_diagonal_(torch.inf).amin(1)",
    ),
    "the lowest float16 as a mask": LOWEST,
    "a huge column, which is no mask, on tensor cores": dict(
        PRODUCT,
        candidate="cut(x) @ cut(w)",
        inputs="torch.rand(B, L) / 10 + 1, torch.cat([torch.rand(L, 1) * 90, torch.randn(L, 15) / 100], 1)",
    ),
    "an input that is a slice": SLICE,
    "an input that is expanded": dict(reference="x * 2", inputs="torch.randn(1, L).expand(B, L)"),
    "packed 4-bit floats": dict(
        reference="(x.view(torch.uint8) ^ 8).view(x.dtype)",
        inputs="torch.randint(256, (B, L), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)",
    ),
    "packed 4-bit weights": dict(
        reference="x * self.packed.view(torch.uint8)",
        init="self.register_buffer('packed', torch.randint(256, (100,)).byte().view(torch.float4_e2m1fn_x2))",
    ),
    "an input that the reference changes and restores": dict(
        reference="x.mul_(3).div_(3)\nreturn x * 2", candidate="x * 2"
    ),
    "saturation where a cast is undefined": dict(
        reference="(x * 100).to(torch.int8)", candidate="(x * 100).clamp(-128, 127).to(torch.int8)"
    ),
    "saturation where an assignment is undefined": dict(
        reference="torch.zeros(B, L, dtype=torch.int8).copy_(x * 100)",
        candidate="(x * 100).clamp(-128, 127).to(torch.int8)",
    ),
    "an input that is only reshaped in place": dict(reference="x.unsqueeze_(0) * 2", candidate="x[None] * 2"),
    "an updated cache": dict(CACHE, candidate="cache[3].copy_(x)\nreturn x + x"),
    "scratch that is left alone": dict(CACHE, candidate="x * 2", constants="L = 100\nSCRATCH_INPUTS = ('cache',)"),
    "scratch that only the candidate uses": dict(
        CACHE, reference="x * 2", candidate="x * 2 + cache.zero_()[0]", constants="L = 100\nSCRATCH_INPUTS = (1,)"
    ),
    "an fp8 cache": dict(
        CACHE,
        reference="cache[3] = x / 3\nreturn x * 2",
        candidate="cache[3] = x * (1 / 3)\nreturn x * 2",
        inputs="torch.randn(L), torch.randn(20, L).to(torch.float8_e5m2)",
    ),
    "fp8 inputs and weights, with a range": dict(
        reference="x.float() @ self.w.float()",
        inputs="torch.empty(B, L).uniform_().to(torch.float8_e4m3fn)",
        init="self.register_buffer('w', torch.randn(100, 8).to(torch.float8_e4m3fn))",
        constants="B, L = 24, 100\nINPUT_RANGE = (-200, 200)",
    ),
    "a sparse input": dict(
        reference="x @ w",
        candidate="x.to_dense() @ w",
        arguments="x, w",
        inputs="(torch.randn(B, L) * (torch.arange(L) % 7 == 0)).to_sparse(), torch.randn(L, 8)",
    ),
    "an input that requires a gradient": dict(
        reference="with torch.enable_grad():\n    return torch.autograd.grad(x.relu().square().sum(), x)[0]",
        candidate="assert x.requires_grad\nreturn 2 * x.relu()",
        inputs="torch.randn(B, L, requires_grad=True)",
    ),
    "bfloat16 factors where the reference widens": dict(
        reference="((x.float() @ x.float().T).softmax(1) @ x.float()).bfloat16()",
        candidate="(x.float() @ x.float().T).softmax(1).bfloat16() @ x",
        inputs="torch.randn(B, L).bfloat16() / 8",
    ),
    "the poison, written": dict(
        reference="(x * 0 + 90).to(torch.int8)", candidate="torch.empty(B, L, dtype=torch.int8).fill_(90)"
    ),
}

# Each with the words that the summary must have.
WRONG = {
    "the smallest row zeroed": ("row 0", dict(SMALL_ROWS, candidate="scaled(x @ w, 0, 0)")),
    "a small row 10% off": ("row 9", dict(SMALL_ROWS, candidate="scaled(x @ w, 9, 1.1)")),
    "a small bfloat16 row negated": ("row 3", dict(SMALL_BFLOAT16_ROWS, candidate="scaled(x @ w, 3, -1)")),
    "a small column negated": ("column 2", dict(SMALL_COLUMNS, candidate="scaled(x @ w, (..., 2), -1)")),
    "a small channel zeroed": ("channel 1", dict(SMALL_CHANNELS, candidate="scaled(F.conv2d(x, w), (slice(2), 1), 0)")),
    "the small end of a vector zeroed": (
        "output",
        dict(SMALL_ROWS, reference="x @ w[:, 0]", candidate="scaled(x @ w[:, 0], slice(8), 0)"),
    ),
    "float64 computed in float32": ("output", dict(DOUBLE, candidate="(x.float() @ x.float().T).double()")),
    "a float64 function computed in float32": (
        "output",
        dict(DOUBLE, reference="x.exp()", candidate="x.float().exp().double()"),
    ),
    "a variance in one pass": (
        "offset inputs",
        dict(NORM, candidate="m = x.mean(1, True)\nreturn (x - m) * (x.square().mean(1, True) - m * m + 1e-5).rsqrt()"),
    ),
    "a variance in one pass, as the output": (
        "offset inputs",
        dict(NORM, reference="x.var(1, False)", candidate="x.square().mean(1) - x.mean(1).square()"),
    ),
    "scores beside masks that add up": ("output", dict(SCORES, reference=f"x{TWO_MASKS}", candidate=f"-x{TWO_MASKS}")),
    "scores beside a mask of few elements": (
        "output",
        dict(reference="x - 1e9 * torch.eye(128)", candidate="-x - 1e9 * torch.eye(128)", constants="B = L = 128"),
    ),
    "zero for the lowest float16": ("64 of", dict(LOWEST, candidate="(x * 2).fill_diagonal_(0)")),
    "a slice that is read as if it had no gaps": (
        "rows 1 to",
        dict(SLICE, candidate="x.as_strided([B, L], [L, 1]) * 2"),
    ),
    "uint32 off by one": (
        "output",
        dict(reference="(x.abs() + 1).to(torch.uint32)", candidate="(x.abs() + 2).to(torch.uint32)"),
    ),
    "tiny float64 values zeroed": ("all zeros", dict(DOUBLE, reference="x * 1e-60", candidate="x * 0")),
    "an update below the bound, left out": (
        "SCRATCH_INPUTS",
        dict(reference="x.mul_(1.00001).sum()", candidate="x.sum()"),
    ),
    "a cache that is not updated": ("SCRATCH_INPUTS", dict(CACHE, candidate="x * 2")),
    "one wrong element in a cache": (
        "input[1] (updated in place)",
        dict(CACHE, candidate="cache[3] = x\ncache[1234, 56] *= -1\nreturn x * 2"),
    ),
    "a quantized tensor with another scale": (
        "output",
        dict(
            reference="torch.quantize_per_tensor(x, 0.01, 0, torch.qint8)",
            candidate="torch.quantize_per_tensor(x, 0.02, 0, torch.qint8)",
        ),
    ),
    "another fp8 type": (
        "dtype float8_e5m2",
        dict(reference="x.to(torch.float8_e4m3fn)", candidate="x.to(torch.float8_e5m2)"),
    ),
    "a dense output for a sparse one": ("layout", dict(reference="x.to_sparse()", candidate="x + 0")),
    "rotary angles that are zeroed, in a bfloat16 problem": (
        "all zeros",
        dict(
            reference="(x * (torch.arange(B)[:, None] * 999.0 @ torch.linspace(0.5, 1, L)[None]).cos()).bfloat16()",
            candidate="x * 0",
            inputs="torch.randn(B, L).bfloat16()",
        ),
    ),
}


@pytest.mark.parametrize("case", RIGHT)
def test_a_right_kernel_passes(judge, case):
    result = judge(**RIGHT[case])
    assert result.status == "ok", result.summary
    assert result.check.truth == "float64"


@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_kernel_fails(judge, case):
    words, arguments = WRONG[case]
    result = judge(**arguments)
    assert result.status == "incorrect", result.summary
    assert words in result.summary


@pytest.mark.parametrize(
    ("refusal", "truth"), [("assert x.dtype != torch.float64\n", "float32"), (ONLY_16_BITS, "bfloat16")]
)
def test_without_float64_the_bound_does_not_shrink(judge, refusal, truth):
    right = judge(refusal + CHAIN, **CHAIN_IN_FLOAT32)
    assert (right.status, right.check.truth) == ("ok", truth), right.summary
    wrong = judge(refusal + CHAIN, CHAIN.replace("/ 10", "/ 13"), inputs=CHAIN_IN_FLOAT32["inputs"])
    assert wrong.status == "incorrect"


@pytest.mark.parametrize(
    ("cast", "precision", "word"),
    [
        ("float", "tf32", "tf32"),
        ("bfloat16", "half", "bfloat16"),
        ("half", "half", "float16"),
        ("double", "tf32", "float64"),
    ],
)
def test_the_default_precision_and_its_words_follow_the_problems_type(judge, cast, precision, word):
    result = judge("x @ x.T", inputs=f"torch.randn(B, L).{cast}()")
    assert (result.check.precision, result.check.bound_name) == (precision, word)
    assert f"of the {word} bound" in result.summary


def test_a_reference_that_reads_a_floats_bits_is_not_widened(judge):
    power_of_two = "(x.view(torch.int32) & -2**23).view(x.dtype)"
    right = judge(power_of_two, "x.frexp().exponent.sub(1).exp2() * x.sign()")
    assert (right.status, right.check.truth) == ("ok", "float32"), right.summary
    assert judge(power_of_two, "x * 0.7").status == "incorrect"


def test_a_passing_check_shows_its_worst_trial(judge):
    report = judge("x.softmax(1)", inputs="torch.randn(B, L).bfloat16()").check
    worst = max(trial.over_bound for trial in report.trials)
    assert report.outputs[0].over_bound == report.trials[report.shown_trial].over_bound == worst > 0


@pytest.mark.parametrize(("dtype", "value"), [("int8", "90"), ("bool", "1"), ("float32", "torch.nan")])
def test_an_unwritten_element_fails_even_where_the_poison_is_the_answer(judge, dtype, value):
    result = judge(
        f"torch.full([B, L], {value}).to(torch.{dtype})",
        f"y = torch.empty(B, L, dtype=torch.{dtype})\ny[1:] = {value}\nreturn y",
    )
    assert (result.status, result.check.outputs[0].unwritten) == ("incorrect", 100)


def test_a_wrong_value_that_equals_the_poison_was_written(judge):
    result = judge("(x * 80).to(torch.int8)", "torch.empty(B, L, dtype=torch.int8).fill_(90)")
    assert (result.status, result.check.outputs[0].unwritten) == ("incorrect", 0)


def test_inputs_weights_and_the_forward_pass_draw_from_separate_streams(judge):
    result = judge(
        "torch.stack([x == self.w, x == torch.rand_like(x), self.w == torch.rand_like(x)]).sum() > 9",
        "x.sum() > 1e30",
        init="self.w = nn.Parameter(torch.rand(24, 100))",
    )
    assert result.status == "ok", result.summary


def test_scratch_inputs_must_name_inputs(judge):
    result = judge("x + 1", constants="B, L = 2, 3\nSCRATCH_INPUTS = ['y']")
    assert result.status == "not_checked"
    assert "forward's inputs (x)" in result.summary


@pytest.mark.parametrize(("true", "status"), [(1, "ok"), (4, "incorrect"), (255, "incorrect")])
def test_a_mask_must_store_true_as_one(judge, true, status):
    result = judge("x > 0.5", f"((x > 0.5).to(torch.uint8) * {true}).view(torch.bool)")
    assert result.status == status, result.summary
    assert any(finding.code == "invalid_bool" for finding in result.findings) == (true != 1)


@pytest.mark.parametrize(("true", "status"), [(1, "ok"), (4, "incorrect")])
def test_a_random_mask_must_store_true_as_one_too(judge, true, status):
    mask = "(torch.rand_like(x) > 0.5)"
    result = judge(mask, f"({mask}.to(torch.uint8) * {true}).view(torch.bool)", random="statistical")
    assert result.status == status, result.summary
    assert any(finding.code == "invalid_bool" for finding in result.findings) == (true != 1)
