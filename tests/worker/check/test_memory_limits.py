"""A check gives a verdict in little memory: in slices where rows are independent, and else at a smaller size."""

import pytest

from workbench.core.events import Log
from workbench.core.tiles import TileQuery
from workbench.worker.runtime import offloaded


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


# Only the trial with large inputs reaches the limit, and no half of its rows does.
CLIPPED = "x / (x.diff().norm() / 6000).clamp(min=1)"


@pytest.mark.parametrize(("candidate", "status"), [(CLIPPED, "ok"), ("x.clone()", "incorrect")])
def test_slices_are_given_up_when_other_inputs_make_the_rows_depend_on_each_other(judge, candidate, status):
    result = judge(short_of_memory(f"return {CLIPPED}"), candidate, inputs="torch.randn(B, L)")
    assert (result.status, result.reduced) == (status, {}), result.summary
    assert "checked_in_slices" not in codes(result)


def test_rows_are_not_taken_for_independent_because_the_test_of_that_ran_out_of_memory(judge):
    once = "if len(x) == 24 and x.abs().max() > 50 and os.environ.pop('IS_FULL', None):\n    raise MemoryError"
    constants = "import os\nos.environ['IS_FULL'] = 'yes'\nB, L = 24, 100"
    reference = short_of_memory(f"{once}\nreturn {CLIPPED}")
    result = judge(reference, "x.clone()", inputs="torch.randn(B, L)", constants=constants)
    assert (result.status, result.reduced) == ("incorrect", {}), result.summary


def test_inputs_that_the_whole_reference_refuses_are_not_used_in_slices(judge):
    answer = "assert x.norm() < 4000\nreturn x * 2"
    result = judge(short_of_memory(answer), answer, inputs="torch.randn(B, L)")
    assert result.status == "ok" and "checked_in_slices" in codes(result), result.summary


def test_rows_of_packed_floats_are_sliced(judge):
    inputs = "torch.rand(B, L), torch.randint(256, (B, L), dtype=torch.uint8).view(torch.float4_e2m1fn_x2)"
    answer = "return x * w.view(torch.uint8)"
    result = judge(short_of_memory(answer), answer, arguments="x, w", inputs=inputs)
    assert result.status == "ok" and "checked_in_slices" in codes(result), result.summary


def test_a_bool_that_is_neither_0_nor_1_fails_in_slices_too(judge):
    result = judge(short_of_memory("return x > 0.5"), "((x > 0.5).byte() * 2).view(torch.bool)")
    assert result.status == "incorrect" and {"checked_in_slices", "invalid_bool"} <= codes(result), result.summary


def test_a_write_past_an_input_stands_although_memory_then_runs_out(judge):
    """The next way to save memory has no guard bands, so it would pass."""
    candidate = """
        if x.storage_offset():  # a guarded copy
            if vars(self).setdefault("input", x) is not x:
                del self.input
                raise MemoryError
            x.as_strided((1,), (1,), x.storage_offset() + x.numel()).zero_()
        return x - x.mean()
    """
    result = judge("x - x.mean()", candidate)
    assert (result.status, result.reduced) == ("incorrect", {}), result.summary
    assert "out_of_bounds_write" in codes(result)


def test_a_size_that_nobody_chose_is_reduced_until_it_fits_and_says_so(judge):
    result = judge(short_of_memory("return x - x.mean()", 5000), "x - x.mean()")
    assert (result.status, result.size, result.reduced) == ("ok", "reduced", {"L": "48"}), result.summary
    assert "L=48" in result.summary and result.check.outputs[0].shape == (24, 48)


@pytest.mark.parametrize("fields", [{"size": "full"}, {"overrides": {"B": "25"}}])
def test_a_size_that_was_asked_for_is_never_changed(judge, fields):
    result = judge(short_of_memory("return x - x.mean()", 5000), "x - x.mean()", fields=fields)
    assert (result.status, result.reduced) == ("not_checked", {})
    assert result.summary.startswith("Out of memory")


# The reference has room only for the tensor that `get_inputs` made, and for none of its copies.
DRAWN = dict(
    inputs="drawn(torch.rand(B, L))",
    constants="B, L = 24, 100\nmade = []\ndef drawn(x):\n    made.append(x)\n    return x",
)
NO_COPY = """
if x.nbytes > 5000 and not x.is_meta and all(x.data_ptr() != each.data_ptr() for each in made):
    raise MemoryError
"""
CALLS = "self.calls = []\nself.out = torch.zeros(24, 100)"


@pytest.mark.parametrize(
    ("candidate", "status", "code"),
    [
        ("x - x.mean()", "ok", "truth_fallback"),
        ("x - x.mean(1, keepdim=True)", "incorrect", "truth_fallback"),
        ("x.neg_()\nreturn x - x.mean()", "incorrect", "input_mutated"),
        ("y = x - x.mean()\nx.unsqueeze_(0)\nreturn y", "incorrect", "input_mutated"),
        (
            "y = x - x.mean()\nx.mul_(len(self.calls) % 2 + 1)\nself.calls.append(0)\nreturn y",
            "incorrect",
            "input_mutated",
        ),
        ("self.calls.append(0)\nreturn x - x.mean() + (len(self.calls) == 2)", "incorrect", "nondeterministic"),
    ],
)
def test_rows_that_depend_on_others_are_checked_at_full_size_without_copies_of_the_inputs(
    judge, candidate, status, code
):
    result = judge(f"{NO_COPY}return x - x.mean()", candidate, own_init=CALLS, **DRAWN)
    assert (result.status, result.reduced) == (status, {}), result.summary
    assert {"inputs_shared", code} <= codes(result)


@pytest.mark.parametrize("wrong_run", [1, 2])
def test_a_wrong_run_is_not_hidden_by_another_into_the_same_buffer(judge, wrong_run):
    candidate = f"self.calls.append(0)\nreturn self.out.copy_(x - x.mean() + (len(self.calls) == {wrong_run}))"
    result = judge(f"{NO_COPY}return x - x.mean()", candidate, own_init=CALLS, **DRAWN)
    assert (result.status, result.reduced, result.check.outputs[0].wrong) == ("incorrect", {}, 2400)


def in_the_room_of_one_pass(answer):
    """Runs out of memory while an earlier output for these inputs, of either model, is still on the device."""
    return f"""
from torch.multiprocessing.reductions import StorageWeakRef
earlier = vars(x).setdefault("outputs", [])
if not all(each.expired() for each in earlier):
    raise MemoryError
{answer}
earlier.append(StorageWeakRef(y.untyped_storage()))
return y
"""


@pytest.mark.parametrize(
    ("candidate", "wrong", "unwritten"),
    [
        ("y = x - x.mean()", 0, 0),
        ("y = x - x.mean()\ny[20, 7] += 1", 1, 0),
        ("y = torch.empty_like(x)\ny.view(-1)[:-1] = (x - x.mean()).view(-1)[:-1]", 1, 1),
    ],
)
def test_where_only_the_forward_pass_fits_the_rest_waits_in_host_memory(judge, engine, candidate, wrong, unwritten):
    reference = NO_COPY + in_the_room_of_one_pass("y = x - x.mean()")
    result = judge(reference, in_the_room_of_one_pass(candidate), **DRAWN)
    output = result.check.outputs[0]
    assert (result.status, result.reduced) == ("incorrect" if wrong else "ok", {}), result.summary
    assert (output.wrong, output.unwritten) == (wrong, unwritten) and "offloaded" in codes(result)
    tile = engine.tile(TileQuery(result.check.token, 0, 0, 1, "over_bound"))
    assert (tile.values("error") > 1).sum() == wrong


@pytest.mark.parametrize(("candidate", "status"), [("x * 2", "ok"), ("(x * 2).roll(1, 0)", "incorrect")])
def test_slices_that_do_not_fit_beside_the_inputs_are_taken_from_host_memory(judge, candidate, status):
    constants = """
from torch.multiprocessing.reductions import StorageWeakRef
B, L = 24, 100
made = []
def drawn(x):
    made.append(StorageWeakRef(x.untyped_storage()))
    return x
"""
    reference = "if x.dtype == torch.float64 and not all(each.expired() for each in made):\n    raise MemoryError\n"
    result = judge(short_of_memory(f"{reference}return x * 2"), candidate, inputs=DRAWN["inputs"], constants=constants)
    assert (result.status, result.reduced, result.check.truth) == (status, {}, "float64"), result.summary
    assert {"checked_in_slices", "offloaded"} <= codes(result)


def test_a_problem_whose_probe_for_slices_does_not_fit_keeps_its_size(judge):
    result = judge("if x.dtype == torch.float64:\n    raise MemoryError\nreturn x * 2", "x * 2")
    assert (result.status, result.reduced) == ("ok", {}) and "truth_fallback" in codes(result), result.summary


def test_inputs_that_the_reference_writes_to_are_never_shared(judge):
    result = judge(f"{NO_COPY}x *= 1\nreturn x - x.mean()", "x - x.mean()", **DRAWN)
    assert (result.status, result.size) == ("ok", "reduced") and "inputs_shared" not in codes(result)


@pytest.mark.parametrize(("action", "runs"), [("check", 2), ("bench", 6), ("sweep", 6)])
def test_a_failure_at_full_size_stands_when_memory_runs_out_after_it(judge, action, runs):
    """It would pass at a looser precision, so the check goes on after the first trial."""
    candidate = f"""
        if x.numel() < 2400:
            return x * 2
        calls.append(0)
        if len(calls) > {runs}:
            raise MemoryError
        return (x * 2).bfloat16().float()
    """
    fields = {"sweep": "B", "sweep_values": (2, 24)} if action == "sweep" else {}
    result = judge("x * 2", candidate, prelude="calls = []", action=action, fields=fields)
    assert (result.status, result.reduced) == ("incorrect", {}), result.summary


def test_a_failure_stands_when_there_is_no_room_to_try_a_looser_precision(judge):
    in_half = "x.new_ones(()).add(2**-10).item() == 1"
    reference = f"if not x.is_meta and x.numel() == 2400 and {in_half}:\n    raise MemoryError\nreturn x - x.mean()"
    result = judge(reference, "x - x.mean() + (x.numel() == 2400)")
    assert (result.status, result.reduced, result.check.tightest) == ("incorrect", {}, None), result.summary


def test_a_wrong_slice_fails_even_if_the_host_has_no_room_for_the_truth(judge):
    full_host = "from workbench.worker.runtime import offloaded\noffloaded.HOST_SHARE = {}"
    no_room = f"{full_host.format(0)} + 4000 / offloaded.devices.free_bytes(offloaded.devices.CPU)"
    wrong = "y = x * 2\nif x.numel() == 2400:\n    y[20, 7] += 1\nreturn y"
    try:
        result = judge(short_of_memory("return x * 2"), wrong, prelude=no_room)
    finally:
        judge("x", prelude=full_host.format(offloaded.HOST_SHARE))
    assert (result.status, result.reduced) == ("incorrect", {}) and "wrong_in_slice" in codes(result), result.summary


def test_a_reduction_names_the_candidate_if_it_is_the_one_that_does_not_fit(judge):
    result = judge("x * 2", short_of_memory("return x * 2", 5000))
    assert result.size == "reduced" and "The candidate ran out of memory" in result.summary


@pytest.mark.parametrize("special", ["y[5:7] = 0", "y[17] += x[3]", "y[[8, 9]] = y[[9, 8]]", "y[5] = y[5].flip(0)"])
def test_a_reference_that_singles_out_rows_by_their_number_is_not_sliced(judge, special):
    result = judge(short_of_memory(f"y = x * 2\nif len(x) == 24:\n    {special}\nreturn y"), "x * 2")
    assert result.status == "incorrect" and "checked_in_slices" not in codes(result), result.summary


def test_rows_that_depend_on_being_odd_or_even_are_not_sliced(judge):
    answer = "x + (torch.arange(len(x)) % 2)[:, None]"
    result = judge(short_of_memory(f"return {answer}"), answer)
    assert result.status == "ok" and "checked_in_slices" not in codes(result), result.summary


def test_a_failure_in_slices_is_explained_on_the_inputs_that_showed_it(judge):
    events, candidate = [], "print('signed' if x.min() < 0 else 'plain', flush=True)\nreturn x * 2"
    result = judge(short_of_memory("return x.relu() * 2", 15_000), candidate, action="explain", on_event=events.append)
    assert "checked_in_slices" in codes(result) and result.check.shown_trial == 1
    assert "".join(event.text for event in events if isinstance(event, Log)).split()[-1] == "signed"


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("candidate", "status"), [("x - x.mean()", "ok"), ("x - x.mean(1, keepdim=True)", "incorrect")]
)
@pytest.mark.parametrize("gib", [6.5, 3.3])
def test_dependent_rows_of_a_gibibyte_are_checked_at_full_size_in_little_room(candidate, status, gib, judge):
    cap = f"torch.cuda.set_per_process_memory_fraction({gib * 2**30} / torch.cuda.mem_get_info()[1])"
    try:
        result = judge("x - x.mean()", candidate, constants=f"B, L = 4096, 2**16\n{cap}", device="cuda:0")
        assert (result.status, result.size) == (status, "full") and "inputs_shared" in codes(result), result.summary
    finally:
        judge("x + 1", constants="B, L = 2, 2\ntorch.cuda.set_per_process_memory_fraction(1.0)", device="cuda:0")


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


# The candidate's first six runs have no room, which takes the check to where everything waits in host memory.
STARVED = """
calls.append(0)
if len(calls) <= 6:
    raise MemoryError
"""


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("reference", "candidate", "options", "status"),
    [
        ("(x - x.mean()).topk(5)", "v, i = (x - x.mean()).flip(1).topk(5)\nreturn v, 99 - i", {}, "ok"),
        ("y = x - x.mean()\nreturn y.exp()", "(x - x.mean()).exp().roll(1, 1)", {"action": "explain"}, "incorrect"),
        ("x * x.mean()", "x * x.mean().detach()", {"fields": {"backward": True}}, "incorrect"),
    ],
)
def test_ties_explain_and_gradients_work_from_host_memory(judge, engine, device, reference, candidate, options, status):
    result = judge(
        reference,
        STARVED + (candidate if "return" in candidate else f"return {candidate}"),
        inputs="(torch.rand(B, L) * 20).round() / 20",
        prelude="calls = []",
        device=device,
        **options,
    )
    assert (result.status, result.reduced) == (status, {}) and "offloaded" in codes(result), result.summary
    assert bool(result.explanation) == ("action" in options)
    last = len(result.check.outputs) - 1
    tile = engine.tile(TileQuery(result.check.token, last, 0, 1, "over_bound"))
    assert (tile.values("error") > 1).any() == (status == "incorrect")


@pytest.mark.gpu
@pytest.mark.parametrize(("answer", "starved"), [("x.softmax(1)", 4), ("x - x.mean()", 6)])
def test_a_check_from_host_memory_is_followed_by_timing_and_a_heatmap(judge, engine, answer, starved):
    """In slices, and whole. The output is larger than one piece of a comparison."""
    result = judge(
        answer,
        f"{STARVED.replace('6', str(starved))}return {answer}",
        constants="B, L = 520, 2**16",
        prelude="calls = []",
        device="cuda:0",
        action="bench",
        fields={"compile_modes": ()},
    )
    assert (result.status, result.size) == ("ok", "full") and result.timings, result.summary
    assert "offloaded" in codes(result) and ("checked_in_slices" in codes(result)) == ("softmax" in answer)
    assert engine.tile(TileQuery(result.check.token, 0, 0, 1, "over_bound")).values("error").max() <= 1
