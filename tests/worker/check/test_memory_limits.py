"""A check gives a verdict in little memory: in slices where rows are independent, and else at a smaller size."""

import pytest

from workbench.core.tiles import TileQuery


def short_of_memory(reference, limit_bytes=10_000):
    """With 24 × 100 inputs, the usual limit lets float32 run whole, and float64 only in slices."""
    return f"if x.nbytes > {limit_bytes} and not x.is_meta:\n    raise MemoryError\n{reference}"


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize(
    ("reference", "arguments"),
    [
        ("return x.softmax(1), x.argmax(1)", {}),
        ("return x @ w", dict(arguments="x, w", inputs="torch.randn(48, 48), torch.randn(48, 48)")),
        (
            "w += x\nreturn (w * 9).round().to(torch.int8)",
            dict(arguments="x, w", inputs="torch.rand(B, L), torch.rand(B, L)"),
        ),
    ],
)
def test_independent_rows_are_checked_at_full_size_against_float64(judge, reference, arguments):
    result = judge(short_of_memory(reference), reference, **arguments)
    assert (result.status, result.reduced, result.check.truth) == ("ok", {}, "float64"), result.summary
    assert "checked_in_slices" in codes(result) and result.check.allclose.passed
    assert result.check.outputs[0].shape[0] in (24, 48) and len(result.check.trials) == 5


@pytest.mark.parametrize(
    ("candidate", "index", "unwritten"),
    [
        ("y = x * 2\ny[20, 7] += 1\nreturn y", (20, 7), 0),
        ("y = torch.empty_like(x)\ny.view(-1)[:-1] = x.view(-1)[:-1] * 2\nreturn y", (23, 99), 1),
    ],
)
def test_one_wrong_element_in_a_late_slice_fails_and_shows_in_the_heatmap(judge, engine, candidate, index, unwritten):
    result = judge(short_of_memory("return x * 2"), candidate)
    output = result.check.outputs[0]
    assert (result.status, output.wrong, output.unwritten) == ("incorrect", 1, unwritten), result.summary
    assert "checked_in_slices" in codes(result) and output.worst[0].index == index
    tile = engine.tile(TileQuery(result.check.token, 0, 0, 1, "over_bound"))
    assert tile.indices()[tile.values("error") > 1].tolist() == [index[0] * 100 + index[1]]


@pytest.mark.parametrize(
    ("candidate", "code"),
    [("y = x * 2\nx.zero_()\nreturn y", "input_mutated"), ("x[:-1] * 2", "wrong_shape")],
)
def test_misconduct_shows_where_the_inputs_cannot_be_copied(judge, candidate, code):
    refusal = "if x.storage_offset():\n    raise MemoryError\n"  # a guarded copy starts after its band
    result = judge(
        short_of_memory("return x * 2"), refusal + (candidate if "return" in candidate else f"return {candidate}")
    )
    assert result.status == "incorrect" and code in codes(result)
    assert any("no room for guard bands" in finding.message for finding in result.findings)


@pytest.mark.parametrize("answer", ["x - x.mean()", "x.cumsum(0)", "x + (torch.arange(len(x)) > 9)[:, None]", "x.T"])
def test_rows_that_depend_on_others_or_on_their_place_are_not_sliced(judge, answer):
    result = judge(short_of_memory(f"return {answer}"), answer)
    assert result.status == "ok", result.summary
    assert "truth_fallback" in codes(result) and "checked_in_slices" not in codes(result)


def test_a_maximum_over_all_rows_is_not_sliced_although_the_first_rows_reach_it(judge):
    inputs = "torch.cat([torch.ones(B, 1), torch.rand(B, L)], 1)"
    result = judge(short_of_memory("return x / x.amax()"), "x / x.amax()", inputs=inputs)
    assert result.status == "ok" and "checked_in_slices" not in codes(result), result.summary


def test_a_size_that_nobody_chose_is_reduced_until_it_fits_and_says_so(judge):
    result = judge(short_of_memory("return x - x.mean()", 5000), "x - x.mean()")
    assert (result.status, result.size, result.reduced) == ("ok", "reduced", {"L": "48"}), result.summary
    assert "L=48" in result.summary and result.check.outputs[0].shape == (24, 48)


@pytest.mark.parametrize("fields", [{"size": "full"}, {"overrides": {"B": "25"}}])
def test_a_size_that_was_asked_for_is_never_changed(judge, fields):
    result = judge(short_of_memory("return x - x.mean()", 5000), "x - x.mean()", fields=fields)
    assert (result.status, result.reduced) == ("not_checked", {})
    assert result.summary.startswith("Out of memory")


@pytest.mark.gpu
@pytest.mark.parametrize(("candidate", "status"), [("x.softmax(1)", "ok"), ("x.softmax(1).mul_(1.01)", "incorrect")])
def test_a_problem_whose_forward_pass_just_fits_is_checked_and_timed_at_full_size(candidate, status, judge, engine):
    cap = "torch.cuda.set_per_process_memory_fraction({} / torch.cuda.get_device_properties(0).total_memory)"
    sizes = f"B, L = 4096, 2**16\n{cap.format('3.9 * 2**30')}"
    try:
        result = judge(
            "x.softmax(1)",
            candidate,
            constants=sizes,
            device="cuda:0",
            action="bench" if status == "ok" else "check",
            fields={"compile_modes": ()},
        )
        assert (result.status, result.size, result.check.truth) == (status, "full", "float64"), result.summary
        assert "checked_in_slices" in codes(result) and bool(result.timings) == (status == "ok")
        assert (engine.tile(TileQuery(result.check.token, 0, 0, 1, "over_bound")).values("error").max() > 1) == (
            status != "ok"
        )
    finally:
        judge("x + 1", constants="B, L = 2, 2\ntorch.cuda.set_per_process_memory_fraction(1.0)", device="cuda:0")
