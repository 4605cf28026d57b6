from types import SimpleNamespace

import torch

from workbench.core.performance import AssemblyLine, Listing, Span, Timeline
from workbench.core.request import Request, Source
from workbench.core.result import Result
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
