"""A benchmark's figures are consistent, and only a right kernel's count."""


def test_candidate_and_eager_are_both_sampled(judge):
    result = judge("x.softmax(1)", action="bench")
    assert result.status == "ok"
    assert [timing.name for timing in result.timings] == ["candidate", "eager"]
    for timing in result.timings:
        assert 0 < min(timing.samples_ms) <= timing.low_ms <= timing.median_ms <= timing.high_ms
    assert result.check.trials[-1].name.endswith("after timing")


def test_a_wrong_kernels_time_is_marked(judge):
    result = judge("x + 1", "x + 2", action="bench")
    assert (result.status, len(result.timings)) == ("incorrect", 2)
    assert "time of a wrong kernel" in result.summary


def test_a_kernel_that_goes_wrong_while_it_is_timed_fails(judge):
    result = judge("x + 1", "x + (next(calls) < 10)", prelude="calls = iter(range(10**6))", action="bench")
    assert result.status == "incorrect"
    assert "after timing" in result.summary


def test_no_input_is_timed_twice(judge):
    counting = "seen.append(x.numpy().tobytes())\nassert seen.count(seen[-1]) == 1 or len(seen) == 2\nreturn x + 1"
    assert judge("x + 1", counting, prelude="seen = []", constants="B, L = 2, 3", action="bench").status == "ok"
