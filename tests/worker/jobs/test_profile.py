from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from workbench import engine
from workbench.core.performance import AssemblyLine, Listing, Span, Timeline
from workbench.core.request import Request, Source
from workbench.core.result import Result
from workbench.worker.jobs import counters
from workbench.worker.jobs.profile import with_kernel_profile


def test_an_empty_timeline_is_explained_and_the_machine_code_is_read_instead():
    listing = Listing("k", "sass", "sm_90", (AssemblyLine("STL [R1], R2", "k.cu", 1),))
    language = SimpleNamespace(kernels=tuple, disassemble=lambda: SimpleNamespace(listings=[listing]))
    request = Request("profile", Source("k.cu", "a[i] = x;"), arch="sm_90")
    candidate = SimpleNamespace(request=request, device=torch.device("cuda"), languages=[language])
    timelines = Timeline("candidate", ()), Timeline("eager", (Span("gemm", 0, 1),))

    result = with_kernel_profile(Result("ok", "", timelines=timelines), None, candidate, print)

    assert [finding.code for finding in result.findings] == ["timeline_empty", "counters_unavailable"]
    assert [found.cause for found in result.profile.bottlenecks] == ["local_array"]


@pytest.mark.parametrize("suffix", [".ncu-rep", ".ncu-repz"])
def test_a_report_is_read_and_saved_under_the_suffix_that_ncu_gave_it(tmp_path, monkeypatch, suffix):
    def run_ncu(*arguments):
        (tmp_path / f"counters{suffix}").write_bytes(b"report")
        return ""

    monkeypatch.setattr(counters, "find_tool", Path)
    monkeypatch.setattr(counters, "run_under", run_ncu)
    monkeypatch.setattr(counters, "export_pages", lambda program, report: dict.fromkeys(counters.PAGES, ""))
    candidate = SimpleNamespace(path=tmp_path / "new.py", builder=SimpleNamespace(attempts=[]))

    reading = counters.read_counters("k", 0, None, candidate)

    saved = Path(engine._with_saved_report(Result("ok", "", counters=reading.counters)).counters.report_path)
    assert (saved.suffix, saved.read_bytes()) == (suffix, b"report")
