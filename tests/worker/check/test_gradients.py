from functools import partial
from pathlib import Path

import pytest
from msgspec.structs import replace

from workbench.core.request import Request, Source, WorkloadChoice
from workbench.core.result import Suggestion
from workbench.core.tiles import TileQuery

EXAMPLE = Path(__file__).parents[3] / "examples" / "rms_norm"
BACKWARD_LINE = 10  # of a candidate that starts with `function`


def function(forward, backward, arguments="x"):
    return (
        "class Op(torch.autograd.Function):\n"
        f"    @staticmethod\n    def forward(ctx, {arguments}):\n"
        f"        ctx.save_for_backward({arguments})\n        return {forward}\n"
        f"    @staticmethod\n    def backward(ctx, g):\n        {arguments}, = ctx.saved_tensors\n        {backward}\n"
    )


def codes(result):
    return {finding.code for finding in result.findings} - {"no_custom_kernel"}


@pytest.fixture
def train(judge):
    return partial(judge, inputs="torch.randn(B, L)", constants="B, L = 16, 32", fields={"backward": True})


@pytest.fixture
def product(train):
    """x * w, with this backward."""

    def product(backward, reference="x * w", **options):
        prelude = function("x * w", backward, "x, w")
        inputs = "torch.randn(B, L), torch.randn(L)"
        return train(reference, "Op.apply(x, w)", prelude=prelude, arguments="x, w", inputs=inputs, **options)

    return product


def test_a_right_backward_may_overwrite_its_upstream_and_is_timed_apart(product):
    result = product("dw = (g * x).sum(0); return g.mul_(w), dw", action="bench")
    assert result.status == "ok", result.summary
    assert result.check.gradients == ("x", "w")
    assert [output.name for output in result.check.outputs] == ["output", "gradient of x", "gradient of w"]
    for both, forward, backward in zip(result.timings, result.passes.forward, result.passes.backward, strict=True):
        assert both.name == forward.name == backward.name
        assert list(both.samples_ms) == [a + b for a, b in zip(forward.samples_ms, backward.samples_ms, strict=True)]


def test_a_wrong_gradient_fails_and_has_a_heatmap_of_its_own(product, engine):
    result = product("return g * w, (g * x)[:-1].sum(0)")
    assert result.status == "incorrect"
    assert [output.name for output in result.check.outputs if output.wrong] == ["gradient of w"]
    assert result.check.allclose.passed and "never takes a gradient" in result.check.allclose.disagreement
    assert engine.tile(TileQuery(result.check.token, 2, None, 0)).width == 32


def test_explain_finds_the_line_that_wrote_a_gradient(product):
    result = product("return g * w * 2, (g * x).sum(0)", action="explain")
    assert (result.explanation.output, result.explanation.origin.line) == ("gradient of x", BACKWARD_LINE + 2)
    assert result.explanation.steps is None and "not_explained" in codes(result)


def test_unasked_a_backward_of_its_own_is_noted_and_torchs_is_not(product, judge):
    result = product("return g * 0, None", fields={})
    assert (result.status, codes(result)) == ("ok", {"backward_not_checked"})
    assert Suggestion("backward") in result.suggestions
    assert "backward_not_checked" in codes(product("return g * 0, None", fields={}, action="shapes"))
    assert not codes(judge("x * 2", prelude=function("x", "return g")))  # it is defined, and never runs


def test_a_missing_gradient_is_named(product, train):
    assert codes(product("return g * w, None")) == {"missing_gradient"}
    assert codes(train("x * 2", "x.detach() * 2")) == {"detached_output"}
    assert codes(product("return g * w, (g * x).sum(0)", reference="x * w.detach()")) == {"unexpected_gradient"}


def test_an_input_can_be_exempt_and_overwriting_one_is_a_warning(product):
    result = product("return x.copy_(g * w), None", constants="B, L = 16, 32\nNO_GRADIENT = 'w'")
    assert (result.status, result.check.gradients, codes(result)) == ("ok", ("x",), {"input_overwritten"})


def test_errors_land_on_the_backwards_lines(product):
    raised = product("return g.no_such_method(), None")
    assert (raised.status, raised.diagnostics[0].line) == ("runtime_error", BACKWARD_LINE + 2)
    refused = product("return g[:, 1:], None")
    assert (codes(refused), refused.diagnostics[0].line) == ({"wrong_gradient_form"}, BACKWARD_LINE)


def test_the_upstream_is_not_always_contiguous(train):
    result = train("x * 2", "Op.apply(x)", prelude=function("x * 2", "return g.as_strided(g.shape, x.stride()) * 2"))
    assert result.status == "incorrect"
    assert [trial.name for trial in result.check.trials if not trial.passed] == ["a non-contiguous upstream gradient"]


def test_what_a_backward_needs_must_survive_another_layers_forward(train):
    prelude = "saved = {}\n" + function("saved.update(y=x.exp()) or x.exp()", "return g * saved['y']")
    result = train("x.exp()", "Op.apply(x)", prelude=prelude)
    assert (result.status, codes(result)) == ("incorrect", {"shared_between_calls"})
    assert [trial.passed for trial in result.check.trials][-2:] == [True, False]
    reused = "y = torch.zeros(16, 32)\n" + function("y.copy_(x * 2).detach()", "return g * 2")
    assert codes(train("x * 2", "Op.apply(x)", prelude=reused)) == {"shared_between_calls"}


def severities(result):
    return {finding.code: finding.severity for finding in result.findings if finding.code in codes(result)}


@pytest.mark.parametrize("returned", ["dx", "dx[:]"])  # autograd copies the first, and keeps the second
def test_a_gradient_must_survive_another_layers_backward(train, returned):
    prelude = "dx = torch.zeros(16, 32)\n" + function("x * 2", f"dx.copy_(g * 2); return {returned}")
    result = train("x * 2", "Op.apply(x)", prelude=prelude)
    assert (result.status, severities(result)) == ("incorrect", {"gradient_buffer_reused": "error"})
    assert "gradient of x is returned in a buffer" in result.summary
    assert not any(output.wrong for output in result.check.outputs)


@pytest.mark.parametrize(("returned", "status"), [("dw", "ok"), ("dw[:]", "incorrect")])
def test_a_modules_own_gradient_buffer_fails_only_where_it_spoils_accumulation(train, returned, status):
    backward = f"dw = w.buffer.copy_((g * x).sum(0)); return g * w, {returned}"
    result = train(
        "x * self.w",
        "Op.apply(x, self.w)",
        prelude=function("x * w", backward, "x, w"),
        init="self.w = nn.Parameter(torch.randn(32))",
        own_init="self.w = nn.Parameter(torch.randn(32)); self.w.buffer = torch.zeros(32)",
    )
    assert (result.status, codes(result)) == (status, {"gradient_buffer_reused"})
    assert not any(output.wrong for output in result.check.outputs)


def test_a_workspace_that_is_not_handed_over_may_be_shared(train):
    prelude = "work = torch.zeros(16, 32)\n" + function("x * 2", "return work.copy_(g) * 2")
    result = train("x * 2", "Op.apply(x)", prelude=prelude)
    assert (result.status, codes(result)) == ("ok", set())


@pytest.mark.parametrize(("given", "status"), [("x", "ok"), ("x.mean()", "incorrect")])
def test_overwriting_an_output_is_a_warning_and_overwriting_a_loss_fails(train, given, status):
    prelude = function("ctx.save_for_backward(y := x.exp()) or y", "return x.data.mul_(g)")
    result = train(f"{given}.exp()", f"Op.apply({given})", prelude=prelude)
    assert (result.status, codes(result)) == (status, {"output_overwritten"})


def test_an_output_that_the_backward_frees_is_not_read_again(train):
    backward = "dx = g * x; x.untyped_storage().resize_(0); return dx"
    result = train("x.exp()", "Op.apply(x)", prelude=function("ctx.save_for_backward(y := x.exp()) or y", backward))
    assert (result.status, codes(result)) == ("ok", {"output_overwritten"}), result.summary


@pytest.mark.parametrize(
    ("reference", "candidate"),
    [
        ("x.sgn() + y", None),  # zeros that have no memory
        ("x + y", "Op.apply(x, y)"),  # the upstream gradient itself, twice
        ("x.sin() * y", "checkpoint(lambda x, y: x.sin() * y, x, y, use_reentrant=True)"),
    ],
)
def test_a_right_gradient_need_not_be_a_new_tensor(train, reference, candidate):
    prelude = "from torch.utils.checkpoint import checkpoint\n" + function("x + y", "return g, g", "x, y")
    inputs = "torch.randn(B, L), torch.randn(B, L)"
    result = train(reference, candidate, prelude=prelude, arguments="x, y", inputs=inputs)
    assert (result.status, codes(result)) == ("ok", set()), result.summary


def test_a_wrong_gradient_in_a_reused_buffer_is_shown_as_its_own_trial_left_it(train):
    """Only the trial with large inputs fails, and narrowly, so later ones ask whether a looser precision would do."""
    backward = "return dx.copy_(g * 2).mul_(1.0001 if x.abs().max() > 10 else 1)[:]"
    result = train(
        "x * 2", "Op.apply(x)", prelude="dx = torch.zeros(16, 32)\n" + function("x * 2", backward), precision="fp32"
    )
    assert result.status == "incorrect" and result.check.trials[-1].passed, result.summary
    assert 0 < result.check.outputs[1].max_error < 0.01


def test_an_output_in_scratch_space_may_be_overwritten(train):
    prelude = function("ctx.mark_dirty(x) or x.exp_()", "return x.data.mul_(g)")
    result = train("x.exp()", "Op.apply(x)", prelude=prelude, constants="B, L = 16, 32\nSCRATCH_INPUTS = ['x']")
    assert (result.status, codes(result)) == ("ok", set())


@pytest.mark.gpu
def test_torch_compiles_cuda_graphs_alone_may_reuse_their_gradient_buffers(train):
    prelude = "compiled = torch.compile(lambda x: x.sin() * 2, mode='reduce-overhead')"
    result = train("x.sin() * 2", "compiled(x)", prelude=prelude, device="cuda:0")
    assert (result.status, codes(result)) == ("ok", set()), result.summary
    prelude += "\ndx = torch.zeros(16, 32, device='cuda')\n" + function("x * 1", "return dx.copy_(g)")
    result = train("x.sin() * 2", "compiled(Op.apply(x))", prelude=prelude, device="cuda:0")
    assert (result.status, codes(result)) == ("incorrect", {"gradient_buffer_reused"}), result.summary


def test_a_gradient_that_float16_cannot_hold_is_a_warning(train):
    loss = "(x.float().mean() / 1e6 + 1).half()"
    result = train(loss, f"{loss} * 1", inputs="torch.randn(B, L).half()")
    assert result.status == "ok" and any("too small for float16" in each.message for each in result.findings)


def test_a_gradient_that_cannot_be_compared_is_no_pass(train):
    constants = "B, L = 16, 32\nW = nn.Parameter(torch.ones(L))\nimport dataclasses\n"
    constants += "Box = dataclasses.make_dataclass('Box', ['w'])"
    result = train("x * W", "x * W.detach()", constants=constants)
    assert result.status == "not_checked" and "a tensor of shape [32]" in result.summary
    assert train("x * nn.Parameter(torch.ones(32))", "x * 1").status == "ok"
    options = {"constants": constants, "arguments": "x, box", "inputs": "torch.randn(B, L), Box(torch.randn(L))"}
    result = train("x * box.w", "x * box.w.detach()", **options)
    assert result.status == "not_checked" and "input[1]['w']" in result.summary


def test_a_function_may_write_its_answer_into_a_buffer(engine):
    problem = "import torch\ndef f(x): return x * 2\ndef get_inputs(): return [torch.randn(4, 8)]"
    text = "import torch\n" + function(
        "torch.mul(x, 2, out=out.detach()) is None or out", "return g * 2, None", "x, out"
    )
    request = Request("check", Source("c.py", text, "Op"), Source("p.py", problem, "f"), device="cpu")
    assert codes(engine.run(request)) == {"backward_not_checked"}
    assert engine.run(replace(request, backward=True)).status == "ok"


def test_parameters_are_found_when_joined_and_transposed(train):
    layers = "a, b = nn.Linear(32, 8, bias=False), nn.Linear(32, 8, bias=False)\n"
    options = {
        "init": layers + "self.a, self.b = a, b",
        "own_init": layers + "self.both = nn.Parameter(torch.cat([a.weight, b.weight]).detach().T.contiguous())",
    }
    result = train("self.a(x) + self.b(x) * 2", "x @ self.both[:, :8] + x @ self.both[:, 8:] * 2", **options)
    assert (result.status, result.check.gradients) == ("ok", ("x", "a.weight", "b.weight"))


def test_an_updated_input_gets_an_upstream_and_indices_get_none(train):
    options = {"arguments": "x, r", "inputs": "torch.randn(B, L), torch.randn(B, L)"}
    reference = "r.add_(x) * 2, x.argmax(1)"
    unseen_update = "y = (r + x) * 2; r.data.add_(x.data); return y, x.argmax(1)"
    result = train(reference, unseen_update, **options)
    assert [output.name for output in result.check.outputs if output.wrong] == ["gradient of x"]
    assert train(reference, "r.add_(x) + r, x.argmax(1)", **options).status == "ok"


def test_a_relus_zeros_are_no_near_ties(train):
    result = train("(x * 1.1).relu()", "Op.apply(x)", prelude=function("(x * 1.1).relu()", "return g * 1.1"))
    assert result.status == "incorrect"


@pytest.mark.parametrize(
    ("share", "status"), [("F.one_hot(x.argmax(1), 32)", "ok"), ("(x == x.amax(1, True))", "incorrect")]
)
def test_tied_maxima_share_a_gradient_in_any_way_but_do_not_each_get_it(train, share, status):
    prelude = function("x.amax(1)", f"return {share} * g[:, None]")
    inputs = "torch.randn(B, L // 2).repeat(1, 2)"
    assert train("x.amax(1)", "Op.apply(x)", prelude=prelude, inputs=inputs).status == status


def test_nothing_to_differentiate_is_no_pass(train):
    result = train("x.argmax(1)", "(x + 0).argmax(1)")
    assert result.status == "not_checked" and "no gradient to check" in result.summary


@pytest.mark.gpu
def test_the_worked_example_passes_and_a_refused_launch_in_its_backward_does_not(engine):
    problem, kernel = (
        Source(name, (EXAMPLE / name).read_text(), entry="rms_norm") for name in ("problem.py", "kernel.py")
    )
    request = partial(Request, "check", problem=problem, workloads=WorkloadChoice(("odd",)), backward=True)
    assert engine.run(request(kernel)).status == "ok"
    text = kernel.text.replace("input_gradient<1><<<rows, THREADS", "input_gradient<1><<<rows, 8 * THREADS")
    result = engine.run(
        request(Source(kernel.name, text.replace("C10_CUDA_KERNEL_LAUNCH_CHECK();", ""), entry="rms_norm"))
    )
    assert result.status == "runtime_error"
    assert any("extension.backward" in kernel.text.split("\n")[each.line - 1] for each in result.diagnostics)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_fused_attention_passes_although_its_backward_recomputes_the_softmax(train, dtype):
    reference = "((q.float() @ k.float().mT / 32**0.5).softmax(-1) @ v.float()).to(q.dtype)"
    inputs = f"*(torch.randn(2, 2, 64, 32, dtype=torch.{dtype}) for _ in range(3))"
    result = train(reference, "F.scaled_dot_product_attention(q, k, v)", arguments="q, k, v", inputs=inputs)
    assert result.status == "ok", result.summary
