import pytest

from workbench import catalog
from workbench.formats import fit, problems

SHIPPED = [problems.shipped(name) for name in problems.shipped_names()]


@pytest.mark.parametrize("own", SHIPPED, ids=lambda problem: problem.name)
def test_a_starter_fits_its_own_problem_and_is_led_back_to_it_from_every_other(own):
    text = catalog.starter(own.name, gpu=False).source.text
    assert fit.mismatch(text, own, SHIPPED) is None
    for other in (None, *(problem for problem in SHIPPED if problem != own)):
        assert fit.mismatch(text, other, SHIPPED).better == own
    flattened = "\n".join(line.strip() for line in text.splitlines())
    assert fit.mismatch(flattened, None, SHIPPED).better == own


@pytest.mark.parametrize(
    "text",
    [
        "class ModelNew(Model):\n    def forward(self, a, b): ...",
        "class ModelNew:\n    def __init__(self, *args): ...",
        "class ModelNew:\n    def __init__(self, a, b, c, d, tile=8): ...",
        "class ModelNew(:",
        "",
    ],
)
def test_other_names_and_texts_that_do_not_tell_raise_no_doubt(text):
    assert fit.mismatch(text, problems.shipped("cvae_loss"), SHIPPED) is None


def test_a_model_that_cannot_take_the_arguments_is_doubted_even_with_nothing_to_offer():
    mismatch = fit.mismatch("class ModelNew:\n    def __init__(self, a): ...", problems.shipped("cvae_loss"), SHIPPED)
    assert mismatch.better is None and "cvae_loss" in mismatch.reason
