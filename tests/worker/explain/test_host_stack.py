import pytest

from tests.worker.explain.kernels import line_of, request
from workbench.core.events import Log
from workbench.core.request import Source

CRASHES = '''import torch
from torch.utils.cpp_extension import load_inline
SOURCE = r"""
__attribute__((noinline)) static void put(float* out, long at, float value) {{
    if (at < 0) abort();  // aborts
    out[at] = value;  // faults
}}
torch::Tensor run(torch::Tensor x, long at) {{
    auto out = x * 2;
    put(out.data_ptr<float>(), at, x.size(0));  // calls
    return out;
}}
"""
extension = load_inline("crashes", SOURCE, functions=["run"], extra_cflags={flags})
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.run(x, {at})  # in Python
'''


@pytest.mark.parametrize(("flags", "at", "marker"), [([], 2**44, "faults"), (["-O3"], -1, "aborts")])
def test_a_crash_lands_on_its_cpp_line_with_its_callers(engine, flags, at, marker):
    candidate, events = Source("new.py", CRASHES.format(flags=flags, at=at)), []
    result = engine.run(request("check", candidate, device="cpu"), events.append)
    lines = [line_of(candidate, text) for text in (f"// {marker}", "// calls", "# in Python")]
    assert result.status == "crashed"
    assert [(mark.line, mark.severity) for mark in result.diagnostics] == [
        (lines[0], "error"),
        (lines[1], "note"),
        (lines[2], "error"),
    ]
    assert result.summary.startswith(f"The C++ function put crashed at line {lines[0]}. The process died of")
    assert not [event for event in events if isinstance(event, Log) and "post-mortem" in event.text]


def test_a_crash_gets_its_line_although_the_cache_has_lost_the_loaded_library(engine):
    """Any other process's build sweeps it away as soon as the worker has died."""
    candidate = Source("new.py", CRASHES.format(flags=[], at=-1) + "import os\nos.remove(extension.__file__)\n")
    result = engine.run(request("check", candidate, device="cpu"))
    assert result.summary.startswith(f"The C++ function put crashed at line {line_of(candidate, '// aborts')}.")
