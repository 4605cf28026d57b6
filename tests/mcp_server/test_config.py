"""What an agent cannot mend is refused at start-up."""

import pytest

from tests.projects import TWO_SIDES, write
from workbench import catalog
from workbench.core.request import Request, Source
from workbench.mcp_server.config import NO_CODE, ServerConfig, ServerError

OWN = "N = 3\nWIDTH = 2 * N\ndef get_inputs(): ...\n"


def config(*problems, **settings):
    return ServerConfig(list(map(str, problems)), Request("check", NO_CODE, **settings))


@pytest.mark.parametrize(
    ("problem", "settings", "words"),
    [
        ("no_such", {}, "neither a file nor a shipped problem"),
        ("cvae_loss", {"device": "gpu"}, "gpu is not a device"),
        ("cvae_loss", {"size": "tiny"}, "auto, full, small"),
        ("cvae_loss", {"overrides": {"L": "4"}}, "constant L. Their constants: N, INPUT"),
        ("cvae_loss", {"overrides": {"N": "four"}}, "not a Python literal"),
    ],
)
def test_a_wrong_setting_is_named(problem, settings, words):
    with pytest.raises(ServerError, match=words):
        config(problem, **settings)


@pytest.mark.parametrize(("text", "words"), [("", "is empty"), ("(", "cannot read line 1"), ("x = 1", "no get_inputs")])
def test_a_file_that_is_no_problem_is_refused(tmp_path, text, words):
    (tmp_path / "own.py").write_text(text)
    with pytest.raises(ServerError, match=words):
        config(tmp_path / "own.py")


def test_a_file_takes_the_place_of_the_shipped_problem_of_its_name_unless_both_are_given(tmp_path):
    (path := tmp_path / "cvae_loss.py").write_text(OWN)
    served = config(path, path, overrides={"WIDTH": "5"})
    request = served.request("check", NO_CODE, "cvae_loss")
    assert (request.problem.text, request.overrides) == (OWN, {"WIDTH": "5"})
    assert len(served.problems) == len(catalog.problems())
    with pytest.raises(ServerError, match="Two problems are named cvae_loss"):
        config(path, "cvae_loss")


def test_without_a_default_problem_only_compiling_goes_without_a_name():
    assert config().request("compile", NO_CODE, None).problem is None
    with pytest.raises(ServerError, match="no default problem"):
        config().request("check", NO_CODE, None)


def test_a_problems_files_are_those_of_start_up(tmp_path):
    config = ServerConfig([str(write(tmp_path, TWO_SIDES) / "task/problem.py")], Request("check", NO_CODE))
    write(tmp_path, {"task/factor.json": "3"})
    assert config.request("check", NO_CODE, None).problem_files[0].text == "2"


def test_a_function_is_answered_by_its_namesake_or_by_a_model(tmp_path):
    (tmp_path / "ops.py").write_text(f"{OWN}def norm(x): ...\n")
    served = config(f"{tmp_path}/ops.py:norm")
    requests = [served.request("check", Source("a.py", code), "ops:norm") for code in ("norm = f", "class ModelNew: 1")]
    assert [(each.problem.entry, each.candidate.entry) for each in requests] == [("norm", "norm"), ("norm", None)]
