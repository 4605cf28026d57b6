"""The server as an agent meets it: a real process, spoken to by the SDK's own client over stdio."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import psutil
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import Implementation

from tests import waiting
from tests.profiling import planted
from workbench import catalog
from workbench.history import History
from workbench.mcp_server.queue import WAITING
from workbench.source import documents

COMMAND = [sys.executable, "-m", "workbench", "mcp"]
PROBLEM = '''"""Doubles its input."""
import torch
ROWS = 4
class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2
def get_inputs():
    return [torch.rand(ROWS, 64)]
def get_init_inputs():
    return []
'''
STATEMENT_LINE = 5


def doing(statement="pass"):
    return (
        "import ctypes, os, torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        y = x + x\n"
        f"        {statement}\n        return y\n"
    )


def hanging(record):
    """A call through PyDLL keeps the interpreter's lock, as a loop in C++ does."""
    return doing(f"print(os.getpid(), file=open({str(record)!r}, 'w'), flush=True); ctypes.PyDLL(None).sleep(600)")


wait_until = partial(waiting.wait_until, limit_s=300)


def worker_in(record):
    return psutil.Process(int(wait_until(lambda: record.exists() and record.read_text().strip())))


def running(processes):
    return [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]


class Agent:
    def __init__(self, portal, client, folder, strays):
        self.portal, self.client, self.folder, self.strays = portal, client, folder, strays
        self.history = History(folder / "data" / "kernel-workbench" / "history.sqlite")

    def start(self, tool, heard=None, **arguments):
        async def hear(progress, total, message):
            heard.append((progress, message))

        return self.portal.start_task_soon(
            self.client.call_tool, tool, arguments, None, None if heard is None else hear
        )

    def call(self, tool, **arguments):
        reply = self.start(tool, **arguments).result()
        assert not self.strays
        return reply.content[0].text, reply.structured_content, reply.is_error

    def check(self, code):
        return self.call("run_correctness", kernel_code=code)[:2]


@contextmanager
def connected(folder, *options, **client_options):
    (folder / "double.py").write_text(PROBLEM)
    environment = os.environ | {"XDG_DATA_HOME": str(folder / "data")}
    arguments = [*COMMAND[1:], "--problem", "double.py", "--device", "cpu", *options]
    server = StdioServerParameters(command=COMMAND[0], args=arguments, env=environment, cwd=folder)
    strays = []

    async def notice(message):
        if isinstance(message, Exception):  # a line on stdout that is not the protocol
            strays.append(message)

    with (folder / "stderr").open("w") as errors, start_blocking_portal() as portal:
        client = Client(stdio_client(server, errors), message_handler=notice, **client_options)
        with portal.wrap_async_context_manager(client):
            yield Agent(portal, client, folder, strays)


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    options = "--problem", "cvae_loss", "--set", "ROWS=6", "--precision", "fp32", "--size", "small"
    name = Implementation(name="Test <Agent>/..", version="1")
    with connected(tmp_path_factory.mktemp("server"), *options, client_info=name) as agent:
        yield agent


def test_it_offers_its_tools_and_says_whose_rights_candidates_have(agent):
    tools = {tool.name: tool.input_schema for tool in agent.portal.call(agent.client.list_tools).tools}
    options = {
        name: [] for name in ("compile_kernel", "run_correctness", "benchmark_kernel", "sanitize_kernel", "tune_kernel")
    }
    options |= {"explain_kernel": ["index"], "check_shapes": ["vary"], "profile_kernel": ["kernel"]}
    options |= {"show_assembly": ["kernel", "line", "language", "skip"]}
    assert tools.keys() == {*options, "list_problems", "get_problem"}
    for name, own in options.items():
        workload = [] if name in ("compile_kernel", "show_assembly") else ["workload"]
        assert tools[name]["required"] == ["kernel_code"]
        assert list(tools[name]["properties"]) == ["kernel_code", "problem", *own, "files", *workload, "backward"]
    assert "rights of the user" in agent.client.instructions
    assert "rights of the user" in (agent.folder / "stderr").read_text()


def test_problems_are_listed_and_described_as_they_were_at_start_up(agent):
    text, data, _ = agent.call("list_problems")
    assert text.startswith("double (default): Doubles its input.\n")
    assert {each["name"] for each in data["problems"]} == {"double", *(each.name for each in catalog.problems())}

    (agent.folder / "double.py").write_text(PROBLEM.replace("x * 2", "x * 3"))
    text, data, _ = agent.call("get_problem")
    assert (data["source"], data["overrides"], data["precision"]) == (PROBLEM, {"ROWS": "6"}, "fp32")
    assert "float32 [6, 64]" in text
    assert text.endswith(PROBLEM)
    _, data, _ = agent.call("get_problem", problem="cvae_loss")
    assert (data["status"], data["overrides"], data["tensors"][0]["shape"]) == ("ok", {}, [70, 784])


def test_a_call_brings_its_own_files_and_their_errors_are_quoted(agent):
    code, files = doing("import ops.zero; y += ops.zero.value()"), {"ops/zero.py": "def value():\n    return 0\n"}
    _, data, _ = agent.call("run_correctness", kernel_code=code, files=files)
    assert (data["status"], data["sent"][0]["name"]) == ("ok", "ops/zero.py")
    text, _, _ = agent.call("run_correctness", kernel_code=code, files={"ops/zero.py": "\nvalue = 1 / 0\n"})
    assert "ops/zero.py:2:9: error: ZeroDivisionError" in text and "value = 1 / 0" in text
    assert agent.call("run_correctness", kernel_code=code, files={"../zero.py": ""})[2]


def test_a_call_may_ask_for_the_gradients(agent):
    text, data, _ = agent.call("run_correctness", kernel_code=doing("y = x + x.detach()"), backward=True)
    assert data["status"] == "incorrect" and "gradient of x, of shape [6, 64], has 384 wrong" in text


def test_no_argument_leads_to_a_file(agent):
    for name in ("double.py", str(agent.folder / "double.py"), "../problems/cvae_loss"):
        for tool, arguments in (("get_problem", {}), ("compile_kernel", {"kernel_code": doing()})):
            text, _, refused = agent.call(tool, problem=name, **arguments)
            assert (refused, "never a path: double, cvae_loss" in text) == (True, True)
    text, _, refused = agent.call("run_correctness", kernel_code=str(agent.folder / "double.py"))
    assert (refused, "Send the file's text" in text) == (True, True)

    (agent.folder / "neighbour.py").write_text("x = 1\n")
    (agent.folder / "near.cuh").write_text("// near\n")
    text, data = agent.check(f"# include 'near.cuh'\nimport neighbour\n{doing()}")
    assert "No module named 'neighbour'" in text
    assert agent.history.run(data["run_id"]).request.local_files == ()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (" \n", "kernel_code is empty"),
        ("#" * (documents.MAX_BYTES + 1), "over the limit of 5 MB"),
        ("x = 1\0", "not text"),
        ('{"kernel_code": "import torch', "its JSON is broken"),
        ('{"kernel_code": "x = 1\\n# \\ud83d"}', "Line 2 of the code in kernel_code has half a character"),
        (["x = 1"], "valid string"),
    ],
    ids=["empty", "huge", "binary", "cut short", "half a character", "no string"],
)
def test_what_is_not_code_is_refused_with_the_cause(agent, code, words):
    text, _, refused = agent.call("compile_kernel", kernel_code=code)
    assert (refused, words in text) == (True, True), text


def test_a_correct_run_is_stored_as_an_agents_with_its_code_unwrapped(agent):
    code = doing("os.write(1, b'{noise\\n')")
    text, data = agent.check(f"\ufeffHere it is:\n```python\n{code}```\n".replace("\n", "\r\n"))
    assert text.startswith("[ok] Correct in")
    assert len(text) < 500
    run = agent.history.run(data["run_id"])
    assert (run.entry.candidate, run.entry.problem, run.entry.size) == ("agent-test-agent.py", "double", "small ROWS=6")
    assert (run.request.candidate.text, run.request.problem.name) == (code, str(agent.folder / "double.py"))


def test_a_wrong_kernel_gets_its_pattern_its_worst_elements_and_its_prints(agent):
    text, data, refused = agent.call("run_correctness", kernel_code=doing("y[5] = torch.nan; print('row', 5)"))
    (output,) = data["check"]["outputs"]
    assert (data["status"], refused, output["wrong"], output["worst"][0]["candidate"]) == ("incorrect", False, 64, None)
    assert output["pattern"] in text
    assert re.search(r"\[5, \d+\] is nan, expected", text)
    assert "row 5" in data["log"]
    assert len(json.dumps(data, allow_nan=False)) < 2500


def test_an_element_is_explained_on_the_lines_of_the_code(agent):
    code = doing("y[5] += 1")
    text, data, _ = agent.call("explain_kernel", kernel_code=code, index=[5, 2])
    origin = data["explanation"]["origin"]
    assert (data["status"], data["explanation"]["index"], origin["file"]) == ("incorrect", [5, 2], "kernel_code")
    assert "y[5] += 1" in code.split("\n")[origin["line"] - 1]
    assert origin["summary"] in text


def test_a_benchmark_gives_times_without_their_samples(agent):
    text, data, _ = agent.call("benchmark_kernel", kernel_code=doing())
    own, eager = data["timings"]
    assert (data["status"], own["name"], eager["name"]) == ("ok", "candidate", "eager")
    assert own["median_ms"] == pytest.approx(agent.history.run(data["run_id"]).entry.median_ms)
    assert re.search(r"eager: .* ms .* speed-up is [\d.]+×", text)
    assert "samples_ms" not in own


@pytest.mark.parametrize(
    ("problem", "tool", "status"),
    [
        ("conv_groupnorm_lse", "run_correctness", "not_checked"),
        ("cvae_loss", "compile_kernel", "ok"),
        ("deconv2d_softmax", "compile_kernel", "ok"),
        ("deconv3d_softmax", "run_correctness", "not_checked"),
        ("separable_conv1d", "compile_kernel", "ok"),
    ],
)
def test_a_call_is_replayed_flattened_and_indented(agent, problem, tool, status):
    code = catalog.starter(problem, gpu=True).source.text
    text, data, _ = agent.call(tool, kernel_code=re.sub(" +", " ", code), problem=problem)
    assert (data["status"], "indentation was flattened" in data["summary"]) == ("compile_error", True)
    assert "hint: Every line of kernel_code" in text

    text, data, _ = agent.call(tool, kernel_code=code, problem=problem)
    assert (data["status"], len(data["builds"])) == (status, 1), text
    assert ("registers" if status == "ok" else "compiles, but needs an NVIDIA GPU") in text


def test_a_compiler_error_comes_with_its_line_and_hint(agent):
    code = catalog.starter("separable_conv1d", gpu=True).source.text.replace("threadIdx.x", "CUDART_PI_F", 1)
    number, line = next((n, line) for n, line in enumerate(code.split("\n"), 1) if "CUDART_PI_F" in line)
    text, data, _ = agent.call("compile_kernel", kernel_code=code, problem="separable_conv1d")
    (error,) = data["diagnostics"]
    column = line.index("CUDART_PI_F") + 1
    assert [error[key] for key in ("file", "line", "column", "source_line")] == ["kernel_code", number, column, line]
    assert "math_constants.h" in error["hint"]
    assert f"\n    {line}\n    {'^':>{column}}\n    hint: {error['hint']}\n" in text


def test_a_crash_is_a_result_and_the_next_call_works(agent):
    text, data = agent.check(doing("print('last words'); ctypes.string_at(8)"))
    assert (data["status"], "segmentation fault" in text) == ("crashed", True)
    assert f"kernel_code:{STATEMENT_LINE}:" in text
    assert data["log"] == "last words"
    assert agent.check(doing())[1]["status"] == "ok"


def test_a_silent_job_reports_progress_while_others_wait_and_cancel_ends_its_worker(agent, tmp_path):
    heard, waits = [], []
    hung = agent.start("run_correctness", heard, kernel_code=hanging(tmp_path / "pid"))
    worker = worker_in(tmp_path / "pid")
    dropped = agent.start("run_correctness", kernel_code=doing("'dropped'"))
    wrong = agent.start("run_correctness", waits, kernel_code=doing("y += 1"))
    right = agent.start("run_correctness", kernel_code=doing())
    wait_until(lambda: waits and sum("trial 1" in message for _, message in heard) >= 2)
    assert waits[0][1] == WAITING
    assert [progress for progress, _ in heard] == sorted({progress for progress, _ in heard})

    dropped.cancel()
    assert agent.call("list_problems")[1]["default"] == "double"
    assert running([worker])
    hung.cancel()
    assert [call.result().structured_content["status"] for call in (wrong, right)] == ["incorrect", "ok"]
    assert not running([worker])
    assert sorted(entry.status for entry in agent.history.entries(limit=3)) == ["cancelled", "incorrect", "ok"]


@pytest.mark.slow
def test_a_client_of_the_older_protocol_that_leaves_in_mid_job_leaves_no_process(tmp_path):
    with connected(tmp_path, "--stock-build", "--timeout", "590", mode="legacy") as agent:
        agent.start("run_correctness", kernel_code=hanging(tmp_path / "pid"))
        server = worker_in(tmp_path / "pid").parent().parent()
        processes = [server, *server.children(recursive=True)]
        assert server.ppid() == os.getpid()
    wait_until(lambda: not running(processes))
    run = agent.history.run(1)
    assert (run.entry.status, run.request.stock_build, run.request.timeout_s) == ("cancelled", True, 590)
    assert "Traceback" not in (tmp_path / "stderr").read_text()


def test_without_the_sdk_it_says_how_to_install_it():
    script = "import sys; sys.modules['mcp'] = None; from workbench.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", script, "mcp"], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (2, "")
    assert "-m pip install 'mcp>=" in done.stderr


def test_shapes_tune_and_profile_answer_in_a_few_lines(agent):
    text, data, _ = agent.call("check_shapes", kernel_code=doing("y[2:] = 0"), vary=["ROWS"])
    assert data["status"] == "incorrect" and "The smallest case that fails is ROWS=3" in text
    assert {case["outcome"] for case in data["shapes"]} == {"incorrect"}

    text, data, _ = agent.call("tune_kernel", kernel_code=f"ADDED = 1  # tune: 0\n{doing('y += ADDED')}")
    assert [(each["values"], each["status"]) for each in data["variants"]] == [
        ({"ADDED": "0"}, "ok"),
        ({"ADDED": "1"}, "incorrect"),
    ]
    assert "\nADDED=1 (as sent): Incorrect" in text

    text, data, _ = agent.call("profile_kernel", kernel_code=doing())
    assert data["launches"][0]["kernel"] == "aten::add" and "\naten::add: " in text and len(text) < 1500

    text, data, is_error = agent.call("sanitize_kernel", kernel_code=doing())
    assert (data["status"], is_error) == ("not_checked", False) and "needs an NVIDIA GPU" in text


def test_without_a_gpu_an_agent_still_learns_what_the_machine_code_shows(agent):
    code = planted.CANDIDATE.text
    (line,) = planted.lines_to_blame("float64_literal")

    text, data, _ = agent.call("profile_kernel", kernel_code=code, kernel="float64_literal")
    assert f"1. kernel_code:{line}: Accidental float64." in text and "Write `0.999f`." in text
    assert data["profile"]["bottlenecks"][0]["line"] == line and "listing" not in data["profile"]

    text, data, _ = agent.call("show_assembly", kernel_code=code, line=line)
    assert data["assembly"]["mixes"][0]["mix"]["float64"] == 3 * 64 and "DFMA" in text
    assert len(data["assembly"]["code"]) == 60 and "skip=60" in text and "listings" not in data


WITH_A_HEADER = '''import os, torch
from torch.utils.cpp_extension import load_inline
CUDA = """#include "k.cuh"
__global__ void scale(float* y) { *y = tenth(*y); }
"""
BARE = {"no_implicit_headers": True, "is_python_module": False}
load_inline("with_a_header", "", CUDA, extra_include_paths=[os.path.dirname(__file__)], **BARE)
ROWS = 1  # tune: 2
class ModelNew(torch.nn.Module):
    pass
'''
HEADER = {"k.cuh": "\n\n\n__device__ float tenth(float x) { return x * 0.1; }\n"}


def test_a_line_of_a_header_is_not_taken_for_that_line_of_the_code(agent):
    text, data, _ = agent.call("profile_kernel", kernel_code=WITH_A_HEADER, files=HEADER)
    assert "1. k.cuh:4: Accidental float64." in text and "\nk.cuh:4: __device__ float tenth" in text
    assert (data["profile"]["file"], data["profile"]["lines"][0]["file"]) == ("kernel_code", "k.cuh")

    text, _, _ = agent.call("show_assembly", kernel_code=WITH_A_HEADER, files=HEADER)
    assert re.search(r"\nk\.cuh:4  \w+  DMUL", text) and "NOP" not in text
    text, _, _ = agent.call("show_assembly", kernel_code=WITH_A_HEADER, files=HEADER, line=4)
    assert "STG" in text and "DMUL" not in text


def test_a_call_that_finds_nothing_says_what_there_is_and_says_it_once(agent):
    call = partial(agent.call, kernel_code=WITH_A_HEADER, files=HEADER)
    assert "no kernel named absent. Choose from scale." in call("profile_kernel", kernel="absent")[0]
    assert re.search(r"It has only \d+ rows", call("show_assembly", skip=500)[0])
    text, data, _ = call("tune_kernel")
    assert (text.count("needs an NVIDIA GPU"), len(data["variants"])) == (1, 2)
