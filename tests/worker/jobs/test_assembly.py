"""PTX and SASS come from the real build, without a GPU, and know their lines."""

from workbench.core.request import Request, Source

CANDIDATE = '''from torch.utils.cpp_extension import load_inline
extension = load_inline("listed", "void run();", """
#include <cuda_fp16.h>
__device__ float twice(float x) { return __sinf(x) * 2; }
template <int STEP> __global__ void scale(float* x, __half* y) {
    x[STEP] = twice(x[0]);
    y[0] = __float2half(x[7]);
}
void run() { scale<3><<<1, 1>>>(nullptr, nullptr); }
""", functions=["run"])
class ModelNew: pass
'''


def test_inlined_code_belongs_to_the_users_innermost_line(engine):
    result = engine.run(Request("assembly", Source("mine.py", CANDIDATE), arch="sm_90"))
    listings = {listing.language: listing for listing in result.listings}
    assert {listing.kernel for listing in result.listings} == {"scale<3>"}

    def lines_of(language, instruction):
        return {(line.file, line.line) for line in listings[language].lines if instruction in line.text}

    assert lines_of("ptx", "sin.approx") == lines_of("sass", "MUFU.SIN") == {("mine.py", 4)}
    assert lines_of("ptx", "cvt.rn.f16.f32") == lines_of("sass", "F2FP") == {("mine.py", 7)}


BARE = """import os
from torch.utils.cpp_extension import load_inline
{setting}
load_inline("bare", "", "__global__ void one(float* x) {{ *x = 1; }}", is_python_module=False, no_implicit_headers=True)
class ModelNew: pass
"""


def test_a_library_that_is_no_python_module_is_listed_for_the_one_chosen_target(engine):
    source = Source("mine.py", BARE.format(setting='os.environ["TORCH_CUDA_ARCH_LIST"] = "7.5;Ada;9.0+PTX"'))
    result = engine.run(Request("assembly", source, arch="sm_80"))
    assert {(listing.kernel, listing.arch) for listing in result.listings} == {("one", "sm_80")}
    assert [build.note for build in result.builds] == [None]


def test_an_architecture_that_nvcc_lacks_is_not_the_candidates_fault(engine):
    result = engine.run(Request("assembly", Source("mine.py", BARE.format(setting="")), arch="sm_35"))
    assert (result.status, "cannot build for sm_35" in result.summary) == ("not_checked", True)


def test_a_candidate_without_cuda_says_so(engine):
    result = engine.run(Request("assembly", Source("mine.py", "class ModelNew: pass\n")))
    assert (result.status, "no CUDA extension" in result.summary) == ("not_checked", True)
