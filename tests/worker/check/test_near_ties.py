"""A discrete output may differ from the truth only near a tie or a rounding boundary, and only as that explains."""

import pytest

PRELUDE = (
    "cut = lambda t: (t.view(torch.int32) + 4096 & -8192).view(torch.float32)\n"
    "on_tensor_cores = lambda layer, x: F.linear(cut(x), cut(layer.weight), layer.bias)\n"
    "def spoilt(y, where, value):\n    y[where] = value\n    return y"
)
SIGNED = dict(inputs="torch.randn(B, L)", constants="B, L = 192, 256", prelude=PRELUDE)
BFLOAT16 = dict(SIGNED, inputs="torch.randn(B, L).bfloat16()")
LAYER = dict(SIGNED, init="self.a = nn.Linear(256, 256); self.e = nn.Parameter(torch.randn(256, 16))")
EXACT, CHEAP = "self.a(x)", "on_tensor_cores(self.a, x)"

SCALE = "s = x.abs().amax(1, True) / 127\nreturn "
INT8 = SCALE + "({}).clamp(-128, 127).to(torch.int8)"
FP8 = "s = x.abs().amax(1, True) / 448\nreturn ({}).clamp(-448, 448).to(torch.float8_e4m3fn)"
ROUTE = "w, i = {}.topk(4)\nreturn (self.e[i] * w.softmax(1)[..., None]).sum(1)"
BY_TENSOR = "torch.fake_quantize_per_tensor_affine({}, 0.05, 3, -20, 20)"
BY_CHANNEL = (
    "torch.fake_quantize_per_channel_affine({}, torch.full([256], 0.05), torch.full([256], 3).int(), 1, -20, 20)"
)
BY_HAND = "({} * 20).round().clamp(-23, 17) * 0.05"
MARK = "torch.zeros_like(x).scatter(1, {}, 1.0)"
STABLE_TOP = "x.sort(descending=True, stable=True).indices"
LAST_TOP = "255 - x.flip(1).sort(descending=True, stable=True).indices"


def pair(base, reference, candidate):
    return dict(base, reference=reference, candidate=candidate)


def layered(form, spoiling="{}"):
    """The same expression of an exact layer, and of one on tensor cores."""
    return pair(LAYER, form.format(EXACT), spoiling.format(form.format(CHEAP)))


RIGHT = {
    "int8 by a reciprocal": pair(SIGNED, INT8.format("(x / s).round()"), INT8.format("(x * (1 / s)).round()")),
    "int8 of bfloat16, in float32": pair(
        BFLOAT16, INT8.format("(x / s).round()"), INT8.format("(x.float() * (1 / s.float())).round()")
    ),
    "int8 rounded in place": pair(
        BFLOAT16, INT8.format("x.float().div_(s).round_()"), INT8.format("(x * (1 / s.float())).round()")
    ),
    "fp8 by a reciprocal": pair(BFLOAT16, FP8.format("x.float() / s"), FP8.format("x * (1 / s.float())")),
    "fake quantization": pair(BFLOAT16, SCALE + "(x / s).round() * s", SCALE + "(x * (1 / s)).round() * s"),
    "torch's fake quantization": pair(LAYER, BY_TENSOR.format(EXACT), BY_HAND.format(CHEAP)),
    "torch's fake quantization by channel": pair(LAYER, BY_CHANNEL.format(EXACT), BY_HAND.format(CHEAP)),
    "a sum of quantized terms": layered("({} * 40).round() @ self.e"),
    "a mask": layered("{} > 0"),
    "a mask after a ReLU": layered("{}.relu() > 0"),
    "values over a threshold": layered("F.threshold({}, 0.5, -1.0)"),
    "a histogram": layered("torch.bincount(({}.sigmoid() * 15).round().long().flatten(), minlength=16)"),
    "buckets": layered("torch.bucketize({}, torch.linspace(-1, 1, 9))"),
    "an argmax": layered("{}.view(-1, 16).argmax(1)"),
    "the indices of a maximum, as int32": layered("{}.view(-1, 16).max(1, True).indices.int()"),
    "a pool's indices": layered("F.max_pool2d({}[None], 2, return_indices=True)[1]"),
    "top-k indices": layered("{}.topk(32).indices"),
    "top-k indices with an offset": layered("{}.topk(32).indices + 1000"),
    "a mask of the top k": layered("(lambda y: y >= y.topk(32).values[:, -1:])({})"),
    "routing": pair(LAYER, ROUTE.format(EXACT), ROUTE.format(CHEAP)),
    "ties in another order": pair(BFLOAT16, "x.topk(16).indices", f"({LAST_TOP})[:, :16]"),
    "a mask of other tied elements": pair(
        BFLOAT16, MARK.format("x.topk(16).indices"), MARK.format(f"({LAST_TOP})[:, :16]")
    ),
    "a mask of nearly tied elements": layered(MARK.format("{}.topk(16).indices")),
    "hundreds of ties": pair(
        SIGNED, "x.relu().argsort(descending=True)[:, :200]", f"x = x.relu()\nreturn ({LAST_TOP})[:, :200]"
    ),
    "top-k in any order": pair(SIGNED, "x.topk(8, sorted=False).indices", "x.topk(8).indices.sort().values"),
    "what follows from the ties chosen": pair(
        dict(LAYER, inputs=BFLOAT16["inputs"]),
        "i = x.topk(16).indices\nreturn i, self.e[i]",
        f"i = ({LAST_TOP})[:, :16]\nreturn i, self.e[i]",
    ),
}

WRONG = {
    "int8 cut off, not rounded": pair(SIGNED, INT8.format("(x / s).round()"), INT8.format("x / s")),
    "int8 of bfloat16 cut off": pair(BFLOAT16, INT8.format("(x / s).round()"), INT8.format("x / s")),
    "int8 with a zeroed tail": pair(
        BFLOAT16, INT8.format("(x / s).round()"), INT8.format("spoilt((x / s).round(), (-1, slice(-8, None)), 0)")
    ),
    "one int8 a step off": pair(
        SIGNED, INT8.format("(x / s).round()"), INT8.format("(x / s).round() + spoilt(x * 0, (5, 5), 1)")
    ),
    "int8 that wraps": pair(
        LAYER,
        f"({EXACT} * 90).round().clamp(-128, 127).to(torch.int8)",
        f"({EXACT} * 90).round().clamp(-128, 128).int().to(torch.int8)",
    ),
    "one fp8 a step off": pair(SIGNED, FP8.format("x / s"), FP8.format("x / s * spoilt(x * 0 + 1, (5, 5), 1.13)")),
    "fake quantization left out of one element": pair(
        SIGNED, SCALE + "(x / s).round() * s", SCALE + "spoilt((x / s).round() * s, (5, 5), x[5, 5])"
    ),
    "torch's fake quantization with one element a step off": layered(BY_TENSOR, "{} + spoilt(x * 0, (5, 5), 0.05)"),
    "one sign that is not copied": layered("torch.ones(()).copysign({})", "{} * spoilt(x * 0 + 1, (5, 5), -1)"),
    "a sum of terms that were not quantized": pair(LAYER, f"({EXACT} * 4).round() @ self.e", f"{EXACT} * 4 @ self.e"),
    "a mask with a tail unset": layered("{} > 0", "spoilt({}, (-1, slice(-8, None)), False)"),
    "a mask that includes its limit": pair(LAYER, f"{EXACT}.relu() > 0", f"{EXACT}.relu() >= 0"),
    "a top-k mask without the k-th": pair(
        LAYER, *(f"(lambda y: y {sign} y.topk(32).values[:, -1:])({EXACT})" for sign in (">=", ">"))
    ),
    "one value under a threshold kept": pair(
        BFLOAT16, "torch.where(x > 0.1, x, 0)", "spoilt(torch.where(x > 0.1, x, 0), (5, x[5].argmin()), 0.05)"
    ),
    "an exact half rounded away from zero": pair(
        BFLOAT16, "x.round()", "(x.float().abs() + 0.5).floor().mul(x.sign()).bfloat16()"
    ),
    "a row of -1": layered("{}.topk(32).indices", "spoilt({}, -1, -1)"),
    "one index that is not near the top": layered("{}.topk(32).indices", "spoilt({}, (5, 31), self.a(x)[5].argmin())"),
    "a tied index twice": pair(
        BFLOAT16, "x.topk(16).indices", "(x[:, None] == x.topk(16).values[..., None]).int().argmax(2)"
    ),
    "a tied index twice, with an offset": pair(
        BFLOAT16, "x.topk(16).indices + 9", "(x[:, None] == x.topk(16).values[..., None]).int().argmax(2) + 9"
    ),
    "a mask with every element that ties with the k-th": pair(
        BFLOAT16, MARK.format("x.topk(16).indices"), "(x >= x.topk(16).values[:, -1:]).to(x.dtype)"
    ),
    "a stable sort that is not": pair(BFLOAT16, STABLE_TOP, LAST_TOP),
    "the last of a mask for the first": pair(
        SIGNED, "(x > 0).float().argmax(1)", "255 - (x > 0).flip(1).int().argmax(1)"
    ),
    "values that do not follow the ties chosen": pair(
        dict(LAYER, inputs=BFLOAT16["inputs"]),
        "i = x.topk(16).indices\nreturn i, self.e[i]",
        f"return ({LAST_TOP})[:, :16], self.e[{STABLE_TOP}[:, :16]]",
    ),
    "routing with one row lost": pair(
        LAYER, ROUTE.format(EXACT), ROUTE.format(CHEAP) + " * spoilt(x[:, :1] * 0 + 1, 5, 0)"
    ),
}


@pytest.mark.parametrize("case", RIGHT)
def test_the_other_side_of_a_near_tie_passes(judge, case):
    result = judge(**RIGHT[case])
    assert result.status == "ok", result.summary
    assert result.check.truth == "float64"


@pytest.mark.parametrize("case", WRONG)
def test_a_difference_that_no_tie_explains_fails(judge, case):
    result = judge(**WRONG[case])
    assert result.status == "incorrect", result.summary


def test_only_the_unexplained_elements_count_as_wrong(judge):
    output = judge(**WRONG["a row of -1"]).check.outputs[0]
    assert (output.wrong, {element.index[0] for element in output.worst}) == (32, {191})


def test_a_flip_that_needs_tensor_cores_fails_at_fp32(judge):
    result = judge(**RIGHT["a mask"], precision="fp32")
    assert (result.status, result.check.tightest) == ("incorrect", "tf32")
