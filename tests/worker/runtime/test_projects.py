"""Packages, helpers and data beside the candidate and the problem, in a real worker."""

import pytest
import torch

from tests.projects import TWO_SIDES, candidate, problem, request_for, write
from workbench import exports
from workbench.core.events import Log
from workbench.core.explanation import Writer
from workbench.core.result import Result
from workbench.core.transcript import Segment, Transcript, Unit
from workbench.diagnostics import crash
from workbench.diagnostics.diagnose import diagnose
from workbench.history import History
from workbench.source.embedded.static_calls import find_calls
from workbench.worker.explain import debuggee
from workbench.worker.jobs.under_tool import FINISHED, run_under
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.problem import Problem
from workbench.worker.runtime.workspace import workspace


def places(result):
    return [(each.severity, each.file, each.line) for each in result.diagnostics]


def test_each_side_has_its_own_helpers_and_no_edit_is_missed(engine, tmp_path):
    def run(**edits):
        write(tmp_path, TWO_SIDES | edits)
        return engine.run(request_for(tmp_path, "work/mine.py", "task/problem.py"), events.append)

    events = []
    result = run()
    assert result.status == "ok", result.summary
    assert [file.name for file in result.sent if file.used_by == "problem"] == [
        "problem:factor.json",
        "problem:utils.py",
    ]
    assert any(isinstance(event, Log) and "Also sent (6 files" in event.text for event in events)
    assert run(**{"work/factor.json": "9"}).status == "incorrect"
    assert run(**{"task/utils.py": TWO_SIDES["task/utils.py"].replace("ONE = 1", "ONE = 2")}).status == "incorrect"


@pytest.mark.parametrize(
    ("edit", "status", "expected"),
    [
        (
            {"work/utils.py": "def factor():\n    1 / 0"},
            "runtime_error",
            [("error", "utils.py", 2), ("note", "mine.py", 5)],
        ),
        (
            {"work/ops/scaling.py": "\n\ndef ("},
            "compile_error",
            [("error", "ops/scaling.py", 3), ("note", "mine.py", 1)],
        ),
        ({"task/utils.py": "\n1 / 0"}, "not_checked", [("error", "problem:utils.py", 2), ("note", "problem.py", 1)]),
    ],
)
def test_an_error_lands_on_its_helper_and_its_side(engine, tmp_path, edit, status, expected):
    result = engine.run(request_for(write(tmp_path, TWO_SIDES | edit), "work/mine.py", "task/problem.py"))
    assert (result.status, places(result)) == (status, expected)


@pytest.mark.parametrize(("helper", "status"), [("files/utils.py", "crashed"), ("problem/utils.py", "not_checked")])
def test_a_crash_in_a_helper_is_that_of_its_side(tmp_path, helper, status):
    request = request_for(write(tmp_path, TWO_SIDES), "work/mine.py", "task/problem.py")
    result = crash.crashed(Result("ok", ""), request, "Checking", -11, f'  File "/job-1/{helper}", line 3 in factor\n')
    assert result.status == status and result.diagnostics[0].file.endswith("utils.py")


SHARED = {
    "lib/__init__.py": "",
    "lib/common.py": "SEEN = []\ndef double(x):\n    return x * 2\nclass Scale:\n    factor = 1\n",
    "lib/models.py": problem(),
    "problem.py": problem("from lib import common; common.SEEN.append(1)", "common.double(x) * common.Scale.factor"),
}


@pytest.mark.parametrize(
    ("imports", "answer", "status"),
    [
        ("from .. import common; assert common.SEEN and __file__.endswith('lib/ops/mine.py')", "x + x", "ok"),
        ("from lib import common; common.double = lambda x: x * 3", "common.double(x)", "incorrect"),
        ("from lib import common; common.Scale.factor = 2", "x * 2 * common.Scale.factor", "incorrect"),
    ],
)
def test_a_file_of_both_is_one_module_that_the_candidate_cannot_patch(engine, tmp_path, imports, answer, status):
    write(tmp_path, SHARED | {"lib/ops/__init__.py": "", "lib/ops/mine.py": candidate(imports, answer)})
    result = engine.run(request_for(tmp_path, "lib/ops/mine.py"))
    assert result.status == status, result.summary
    assert {file.name: file.used_by for file in result.sent}["../common.py"] == "both"


SETTINGS = """
import dataclasses, numpy, torch
@dataclasses.dataclass(frozen=True, slots=True)
class Fixed:
    scale: int = 1
CONFIG, SCALES, FIXED, KNOWN = {"inner": {"scale": 2}}, [1], Fixed(), {}
TABLE, ARRAY, ONE = torch.ones(8), numpy.ones(1), 1
VIEWS = TABLE[:], TABLE.expand(2, 8)
def scaled(x):
    scale = CONFIG["inner"]["scale"] * CONFIG.get("more", 1) * SCALES[-1] * FIXED.scale * ONE
    return x * scale * TABLE * float(ARRAY[0])
def late(x):
    from . import plugin
    return KNOWN["plugin"](x) * plugin.ONE
"""


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ("s.KNOWN['mine'] = 1; from lib import plugin", "ok"),
        ("s.CONFIG['inner']['scale'] = 3", "incorrect"),
        ("s.CONFIG['more'] = 3", "incorrect"),
        ("s.SCALES.append(3)", "incorrect"),
        ("object.__setattr__(s.FIXED, 'scale', 3)", "incorrect"),
        ("s.TABLE.mul_(3)", "incorrect"),
        ("s.ARRAY[0] = 3", "incorrect"),
        ("from lib import plugin; plugin.ONE = 3", "incorrect"),
    ],
)
def test_a_candidate_keeps_its_changes_to_shared_data_to_itself(engine, tmp_path, change, status):
    files = {
        "lib/settings.py": SETTINGS,
        "lib/plugin.py": "from .settings import KNOWN, scaled\nKNOWN['plugin'], ONE = scaled, 1",
        "problem.py": problem("from lib import settings", "settings.late(x)"),
        "mine.py": candidate(f"from lib import settings as s; {change}", "s.late(x)"),
    }
    result = engine.run(request_for(write(tmp_path, files)))
    assert result.status == status, result.summary


def test_a_candidate_cannot_change_the_reference_through_its_constructors_arguments(engine, tmp_path):
    keeps = "    def __init__(self, config):\n        super().__init__()\n        self.config = config\n"
    given = "CONFIG = {'scale': 2}\ndef get_init_inputs():\n    return [CONFIG]"
    answer = "x * self.config['scale']"
    files = {
        "problem.py": problem(given, answer).replace("def get_inputs", f"{keeps}def get_inputs"),
        "mine.py": candidate("", answer) + keeps + "        config['scale'] = 3\n",
    }
    assert engine.run(request_for(write(tmp_path, files))).status == "incorrect"


@pytest.mark.slow
def test_a_tools_child_finds_both_sides_files(tmp_path):
    request = request_for(write(tmp_path, TWO_SIDES), "work/mine.py", "task/problem.py", "sanitize")
    with workspace(request, tmp_path) as space:
        loaded = Problem(request.problem, space.problem, {})
        printed = run_under([], loaded, Candidate(request, space, torch.device("cpu"), lambda event: None))
    assert printed.strip().endswith(FINISHED), printed


def test_the_debuggers_program_takes_an_input_of_a_class_in_the_problems_helper(tmp_path, monkeypatch, capsys):
    files = {
        "task/utils.py": "class Options:\n    scale = 3",
        "task/problem.py": problem("import utils").replace("8)]", "8), utils.Options()]").replace("x):", "x, o):"),
        "work/mine.py": candidate("import utils", "print(o.scale, utils.factor())").replace("x):", "x, o):"),
    }
    request = request_for(write(tmp_path, TWO_SIDES | files), "work/mine.py", "task/problem.py")
    with workspace(request, tmp_path) as space:
        inputs = Problem(request.problem, space.problem, {}).inputs(torch.device("cpu"), 0)
        debuggee.prepare(tmp_path, debuggee.Task(request, 0, 0, Writer("store", "kernel")), inputs, {})
    monkeypatch.chdir(tmp_path)
    debuggee.main()
    assert capsys.readouterr().out == "3 2.0\n"


def test_a_candidate_that_its_package_imports_runs_once(engine, tmp_path):
    counts = "from .common import SEEN; SEEN.append(1); assert SEEN == [1]"
    files = {"lib/__init__.py": "from .mine import ModelNew", "lib/mine.py": candidate(counts), "problem.py": problem()}
    result = engine.run(request_for(write(tmp_path, SHARED | files), "lib/mine.py"))
    assert result.status == "ok", result.summary


def test_a_model_that_both_import_is_not_checked_against_itself(engine, tmp_path):
    texts = {
        "problem.py": "from lib.models import Model, get_inputs",
        "mine.py": "from lib.models import Model as ModelNew",
    }
    result = engine.run(request_for(write(tmp_path, SHARED | texts)))
    assert result.status == "compile_error" and "against itself" in result.summary


def test_a_local_package_takes_the_place_of_an_installed_one_for_its_job_only(engine, tmp_path):
    write(
        tmp_path,
        {"task/problem.py": problem("import iniconfig; iniconfig.IniConfig"), "work/iniconfig/__init__.py": "TWO = 2"},
    )
    write(tmp_path, {"work/mine.py": candidate("import iniconfig", "x * iniconfig.TWO")})
    write(tmp_path, {"other/iniconfig.py": candidate("import iniconfig; iniconfig.IniConfig")})
    for name in ("work/mine.py", "other/iniconfig.py"):
        result = engine.run(request_for(tmp_path, name, "task/problem.py"))
        assert result.status == "ok", result.summary


def test_what_a_problems_helper_leaves_on_an_installed_module_ends_its_worker(engine, tmp_path):
    leaves = {"task/utils.py": TWO_SIDES["task/utils.py"] + "json.left_behind = 1\n"}
    events = []
    engine.run(request_for(write(tmp_path, TWO_SIDES | leaves), "work/mine.py", "task/problem.py"), events.append)
    assert any(isinstance(event, Log) and "a patch of json.left_behind" in event.text for event in events)


def test_a_candidate_without_its_own_copy_imports_the_problems_helper(engine, tmp_path):
    write(tmp_path, TWO_SIDES | {"alone/mine.py": candidate("from utils import ONE", "x * 2 * ONE")})
    assert engine.run(request_for(tmp_path, "alone/mine.py", "task/problem.py")).status == "ok"


BUILDS = {
    "ops/__init__.py": "",
    "ops/mine.py": candidate("from . import build"),
    "ops/build.py": (
        "from pathlib import Path\nfrom torch.utils.cpp_extension import load, load_inline\n"
        "def inline():\n    return load_inline('a', 'int one;\\n' + 'int two = oops;')\n"
        "def from_file():\n    return load('b', [Path(__file__).parent.parent / 'k.cpp'])\n"
    ),
    "k.cpp": "\nint two = oops;\n",
    "problem.py": problem(),
}


def test_a_helpers_builds_are_found_and_their_errors_are_placed(tmp_path):
    request = request_for(write(tmp_path, BUILDS), "ops/mine.py")
    files = request.candidate, request.local_files
    inline, from_file = find_calls(*files)
    assert (inline.place, from_file.kwargs["sources"], from_file.unresolved) == (
        (None, ("build.py", 4)),
        ["../k.cpp"],
        None,
    )

    text, log = "int one;\nint two = oops;", "{}:2:11: error: 'oops' was not declared in this scope\n"
    units = (Unit("main.cpp", text, (Segment(1, text, "cpp_sources"),)),)
    (error,) = diagnose(*files, Transcript("a", 1, units, (), log.format("main.cpp"), True, ("build.py", 4)))
    assert (error.file, error.line, error.column) == ("build.py", 4, 55)
    (error,) = diagnose(*files, Transcript("b", 1, (), (), log.format("k.cpp"), True, ("build.py", 6), "ops"))
    assert (error.file, error.line) == ("../k.cpp", 2)


def test_a_stored_run_keeps_both_sides_files(tmp_path):
    request = request_for(write(tmp_path, TWO_SIDES), "work/mine.py", "task/problem.py")
    history = History(tmp_path / "history.sqlite")
    run = history.run(history.add(request, Result("ok", "Correct.")))
    assert run.request == request and "<h2>problem:utils.py</h2>" in exports.to_html(run)

    edited = request_for(write(tmp_path, {"task/factor.json": "3"}), "work/mine.py", "task/problem.py")
    assert history.run(history.add(edited, run.result)).entry.conditions != run.entry.conditions
