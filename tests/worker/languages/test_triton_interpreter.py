"""Run Correctness for Triton on the CPU: a right kernel passes or is declined, and a wrong one fails."""

import tomllib

import pytest

from workbench.core.request import CheckSettings
from workbench.paths import shipped_dir

pytestmark = pytest.mark.recent_triton
LIBDEVICE = "from triton.language.extra import libdevice\nfrom triton.language.extra.libdevice import log1p"


def test_the_verdict_says_that_it_is_the_interpreters(tile, lasting_worker):
    right, wrong = tile.run("check"), tile.run("check", "y = x * scale + (at == 77)")
    assert (right.status, wrong.status) == ("ok", "incorrect")
    assert wrong.check.reused_trials == len(wrong.check.trials)  # an edit of the kernel keeps the reference's side
    for result in (right, wrong):
        assert "Triton's interpreter" in result.summary
        assert "interpreted" in {finding.code for finding in result.findings}
    assert "no_custom_kernel" not in {finding.code for finding in right.findings}


@pytest.mark.parametrize(
    ("body", "reference", "dtype"),
    [
        ("y = tl.dot(x, x)", "x @ x", "bfloat16"),
        ("y = tl.where(x > 0.25, -x * x, x + 1)", "torch.where(x > 0.25, -x * x, x + 1)", "bfloat16"),
        ("y = x + tl.sum(x, axis=1)[:, None]", "x + x.sum(1, keepdim=True)", "bfloat16"),
        (
            "y = tl.clamp(x, -9, 9).to(tl.float8e4nv).to(tl.float32)",
            "x.clamp(-9, 9).to(torch.float8_e4m3fn).to(x)",
            None,
        ),
        ("y = tl.where(x > 0 and not x > 1, max(x, 0.5), 0.0)", "((x > 0) & (x <= 1)) * x.clamp(min=0.5)", None),
        ("y = ((x > 0) + (x > 1)).to(tl.float32)", "((x > 0) ^ (x > 1)).to(x)", None),
        ("y = x\nfor k in range(N // 16): y += k.to(tl.float32) * scale.to(tl.float32)", "x + 1.5", None),
        ("y = libdevice.tanh(x) + log1p(x.abs()) + x.max(0)", "x.tanh() + x.abs().log1p() + x.amax(0)", None),
    ],
)
def test_what_the_stock_interpreter_gets_wrong_is_mended(tile, body, reference, dtype):
    result = tile.run("check", body, reference, dtype=dtype, prelude=LIBDEVICE)
    assert result.status == "ok", result.summary


def test_a_dot_is_as_coarse_as_on_tensor_cores(tile):
    exact = CheckSettings(precision="fp32")
    assert tile.run("check", "y = tl.dot(x, x)", "x @ x", check=exact).status == "incorrect"
    assert tile.run("check", "y = tl.dot(x, x, input_precision='ieee')", "x @ x", check=exact).status == "ok"


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ('y = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], tl.float32, True, 1)', "inline assembly"),
        ("y = x\nwhile tl.load(source, volatile=True) != 7.0: pass", "waits for another"),
        ("y = libdevice.j0(x) * scale", "fails on it"),
    ],
)
def test_what_it_cannot_run_is_declined_even_if_the_candidate_hides_that(tile, body, why):
    launch = "try: tile[(1,)](x, out, 1.5, N=32)\nexcept Exception: out = x * 1.5"
    result = tile.run("check", body, prelude=LIBDEVICE, launch=launch)
    assert (result.status, why in result.summary) == ("not_checked", True), result.summary
    assert [each.severity for each in result.diagnostics] == ["note"]


def test_a_cuda_graph_and_a_benchmark_need_a_gpu(tile):
    catching = "try: tile[(1,)](x, out, 1.5, N=32)\nexcept Exception: out = x * 1.5"
    for result in (tile.run("check", launch="torch.cuda.CUDAGraph()"), tile.run("bench", launch=catching)):
        assert (result.status, "GPU" in result.summary, result.timings) == ("not_checked", True, ())


@pytest.mark.parametrize(("grid", "why"), [("(32 / 32,)", "must hold integers"), ("(1, 65536)", "larger than a GPU")])
def test_a_grid_that_a_gpu_refuses_fails(tile, grid, why):
    result = tile.run("check", launch=f"tile[{grid}](x, out, 1.5, N=32)")
    assert (result.status, why in result.summary) == ("runtime_error", True), result.summary


def test_a_tensor_that_was_left_on_the_host_fails_until_it_is_moved(tile):
    launch = "out = torch.empty(32, 32)\n{}\ntile[(1,)](x, out, 1.5, N=32)"
    left = tile.run("check", launch=launch.format(""))
    assert (left.status, "out was made without a device" in left.summary) == ("runtime_error", True), left.summary
    for move in ("out = out.to(x.device)", "if not out.is_cuda: out = out.cuda()", "out = out.type_as(x)"):
        assert tile.run("check", launch=launch.format(move)).status == "ok"


def test_a_buffer_moves_with_its_model(tile):
    result = tile.run(
        "check",
        constructor="self.register_buffer('blank', torch.zeros(32, 32), persistent=False)",
        launch="tile[(1,)](self.blank, out, 1.5, N=32)\ntile[(1,)](x, out, 1.5, N=32)",
    )
    assert result.status == "ok", result.summary


def test_a_wild_store_is_put_on_its_line_and_a_wild_load_fails_only_if_it_is_used(tile):
    stored = tile.run("check", "y = x * scale\ntl.store(out + 2**30, 1.0)")
    assert (stored.status, tile.line(stored.diagnostics[0].line)) == ("runtime_error", "tl.store(out + 2**30, 1.0)")
    loading = "y = tl.where(at < {}, x * scale, tl.load(source + at + 2**30))"
    assert [tile.run("check", loading.format(count)).status for count in (1024, 1000)] == ["ok", "incorrect"]


def test_streams_and_the_cards_properties_are_there_for_host_code(tile):
    launch = """
    with torch.cuda.stream(side := torch.cuda.Stream()):
        tile[(torch.cuda.get_device_properties(x.device).multi_processor_count // 132,)](x.cuda(), out, 1.5, N=32)
    torch.cuda.current_stream().wait_stream(side)
    """
    assert tile.run("check", launch=launch).status == "ok"


def test_tritons_own_switch_changes_nothing(tile):
    prelude = "import os; os.environ['TRITON_INTERPRET'] = '1'"
    assert tile.run("compile", "y = x * typo", prelude=prelude).status == "compile_error"


def test_an_autotuned_kernel_that_adds_to_its_output_fails_as_it_would_on_a_gpu(tile):
    tuned = "@triton.autotune([triton.Config({{'N': 32}}, num_warps=w) for w in (2, 4)], key=[]{})\n"
    adding = {"body": "y = tl.load(out + at) + x * scale", "launch": "tile[(1,)](x, out.zero_(), 1.5)"}
    assert tile.run("check", decorators=tuned.format(""), **adding).status == "incorrect"
    assert tile.run("check", decorators=tuned.format(", reset_to_zero=['out']"), **adding).status == "ok"


def test_the_snippets_compute_what_their_names_say(tile):
    snippets = tomllib.loads((shipped_dir("resources") / "snippets.toml").read_text())["python"]
    code = {name.removeprefix("triton_"): text.replace("$", "") for name, text in snippets.items()}
    launch = """
    src, dst, count = x, torch.empty_like(x), x.numel()
    {}
    shares = torch.empty_like(x)
    softmax_rows[(32,)](dst, shares, 32, BLOCK=64)
    matmul[1, 1](shares, x, out, 32, 32, 32, 64, 64, 64)
    """.format(code["launch"].strip().replace(", BLOCK=1024", ""))
    prelude = code["autotune"] + code["kernel"] + code["softmax"] + code["matmul"]
    result = tile.run("check", reference="x.softmax(1) @ x", prelude=prelude, launch=launch)
    assert result.status == "ok", result.summary
