import pytest

from workbench import sampling
from workbench.core.performance import Roofline
from workbench.core.report import CheckReport, Histogram, OutputReport
from workbench.core.result import Result
from workbench.ui.model import wording


@pytest.mark.parametrize("eager_ms", [0.5, 0.98, 0.992, 1.0, 1.008, 1.02, 2.0])
def test_the_banners_figure_follows_the_rule_of_the_summary(eager_ms):
    timings = sampling.summarize("candidate", [1.0] * 20), sampling.summarize("eager", [eager_ms] * 20)
    assert wording.speed_against(Result("ok", "", timings=timings)) == sampling.against(*timings)


@pytest.mark.parametrize(
    ("time_ms", "start"), [(2.0, "2.0× above the floor"), (1.01, "1.01× the floor"), (0.8, "0.8× the floor")]
)
def test_only_a_time_above_the_floor_is_called_so(time_ms, start):
    sentence = Roofline(0, 1000, 1e9, 1e6).sentence(time_ms)
    assert sentence.startswith(start) and ("less work" in sentence) == (time_ms < 1)


@pytest.mark.parametrize(
    ("wrong", "start"),
    [
        ({"output": 1}, ""),
        ({"output": 0, "gradient of x": 0, "gradient of w": 3}, "Wrong: the gradient of w. "),
        ({"output": 1, "gradient of x": 2, "gradient of w": 3}, "Wrong: output and the gradients of x and w. "),
        ({"output": 0, "gradient of x": 0}, ""),
    ],
)
def test_the_banner_names_the_wrong_gradients_before_its_line_is_cut(wrong, start):
    outputs = tuple(
        OutputReport(name, (4,), "float32", 1, 0, 2, count, 0, 0, (), Histogram((), ()))
        for name, count in wrong.items()
    )
    check = CheckReport("", "tf32", None, "float64", "same", (), 0, outputs, None)
    assert wording.verdict_line(Result("incorrect", "Fails.", check=check)) == f"{start}Fails."
