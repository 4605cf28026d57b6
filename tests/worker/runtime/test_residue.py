"""No job sees the last one: what a job changes is put back, or its worker is replaced."""

import os
import subprocess
import sys

import pytest

from tests.projects import write
from workbench.core.request import Request, Source
from workbench.engine import Engine

pytestmark = pytest.mark.slow

MODEL = "import torch\nclass {}(torch.nn.Module):\n    def forward(self, x):\n        return x * {}\n"
PROBLEM = MODEL.format("Model", 2) + "def get_inputs():\n    return [torch.rand(64)]\n"


def run(engine, candidate="", problem="", factor="2", **modules):
    """The status of a job that starts with these lines, and the process that ran it."""
    text = f"import os, sys, torch\nprint('PROCESS', os.getpid())\n{candidate}\n{MODEL.format('ModelNew', factor)}"
    files = tuple(Source(f"{name}.py", module) for name, module in modules.items())
    request = Request("check", Source("mine.py", text), Source("double.py", PROBLEM + problem), files, device="cpu")
    events = []
    result = engine.run(request, events.append)
    printed = "".join(getattr(event, "text", "") for event in events)
    return result.status, printed.partition("PROCESS")[2].split()[0], printed


def test_a_package_outside_the_folder_is_read_again_even_after_an_edit_within_the_second(engine, tmp_path):
    (tmp_path / "far").mkdir()
    imports = f"sys.dont_write_bytecode = False\nsys.path.append({str(tmp_path)!r})\nfrom far.away import N"
    runs = []
    for factor in (2, 3):
        (tmp_path / "far" / "away.py").write_text(f"N = {factor}")
        runs.append(run(engine, imports, factor="N"))
    assert [status for status, *_ in runs] == ["ok", "incorrect"]
    assert runs[0][1] == runs[1][1]


def test_what_pip_has_installed_on_the_python_path_is_not_the_users(tmp_path):
    """Otherwise every job that first imports a module which uses it would cost its worker."""
    write(tmp_path, {"lib-1.dist-info/RECORD": "lib/__init__.py,,\nsingle.py,,\n../../bin/tool,,\n"})
    files = [str(tmp_path / name) for name in ("lib/core.py", "single.py", "mine.py", "library/mine.py")]
    code = f"from workbench.worker.runtime.user_code import is_users; print(*map(is_users, {files}))"
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": path}, text=True)
    assert printed.split() == ["False", "False", "True", "True"]


def test_settings_and_patches_are_put_back_without_a_new_process(engine):
    changes = """# torch.library.custom_op
import gc, types
sys.modules["made_up"] = types.ModuleType("made_up")
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
torch.backends.cuda.enable_flash_sdp(False)
torch.compiler.config.job_id = "left"
os.umask(0o123)
gc.disable()"""
    in_problem = "import math\ntorch.tanh = lambda x: x\nmath.cbrt = lambda x: x\n"
    in_problem += "torch.Tensor.mH = property(lambda x: None)\n"
    looks = """import gc, math
assert "made_up" not in sys.modules and gc.isenabled() and os.umask(0o22) != 0o123
assert torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction and torch.backends.cuda.flash_sdp_enabled()
assert torch.compiler.config.job_id != "left" and torch.tanh(torch.ones(1)) < 1 and math.cbrt(8) == 2
assert torch.ones(1, 1).mH is not None"""
    first, second = run(engine, changes, in_problem), run(engine, looks)
    assert first[:2] == second[:2] == ("ok", first[1]), first[2] + second[2]


def test_no_thread_still_flushes_subnormals(engine):
    assert run(engine, "torch.set_flush_denormal(True)\ntorch.ones(1 << 20).sum()")[0] == "ok"
    assert run(engine, "assert torch.full([1 << 20], 1e-39).mul(1).view(torch.int32).all()")[0] == "ok"


def test_what_cannot_be_put_back_is_found_and_ends_the_worker(tmp_path):
    def build_library(factor):
        command = ["cc", "-shared", "-xc", "-", "-o", tmp_path / "libmine.so"]
        subprocess.run(command, input=f"int n() {{ return {factor}; }}", text=True, check=True)

    loads = f"import ctypes, helper\nN = ctypes.CDLL({str(tmp_path / 'libmine.so')!r}).n()"
    helper = (
        "import torch, json\ntorch.library.define('own::op', '() -> ()')\njson.detect_encoding = lambda text: 'utf-8'"
    )
    helper += "\ntorch._factor = 2\nsetattr(torch.nn.Module, 'table', {})\nimport wave, helper\nwave.mine = helper"
    with Engine() as engine:
        build_library(2)
        status, _, log = run(engine, loads, factor="N", helper=helper)
        assert status == "ok"
        left = ("an operator", "libmine.so", "json.detect_encoding", "torch._factor", "Module.table", "wave.mine")
        assert all(one in log for one in left), log
        build_library(3)
        assert run(engine, loads, factor="N", helper=helper)[0] == "incorrect"


def test_a_package_that_is_installed_anew_is_not_run_from_memory(engine, tmp_path):
    (site := tmp_path / "site-packages").mkdir()
    statuses = []
    for text in ("N = 2", "N = 30"):
        (site / "installed.py").write_text(text)
        statuses.append(run(engine, f"sys.path.append({str(site)!r})\nfrom installed import N", factor="N")[0])
    assert statuses == ["ok", "incorrect"]
