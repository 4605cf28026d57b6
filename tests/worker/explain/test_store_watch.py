import pytest

from tests.worker.explain.kernels import LAUNCH, cuda, line_of, request, triton
from workbench.core.request import ElementChoice

pytestmark = pytest.mark.gpu

WRONG = "2 * x[i] + (i == 307)"
STORES = {
    "plain": (cuda(f"out[i] = {WRONG};  // here"), 307),
    "vector": (
        cuda("""if (i % 4) return;
    float4 v = *(const float4*)(x + i);
    *(float4*)(out + i) = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w + (i == 304));  // here"""),
        304,
    ),
    "generic": (
        cuda(
            f"__shared__ float s[1]; put(s, 0); put(out + i, {WRONG});",
            "__device__ __noinline__ void put(float* to, float value) { *to = value; }  // here",
        ),
        307,
    ),
    "predicated": (
        cuda(
            f'STORE_IF("@!p", 0.f);\nSTORE_IF("@p", {WRONG});  // here',
            """#define STORE_IF(guard, value) asm volatile( \\
    "{ .reg .pred p; setp.ge.s32 p, %2, 0; " guard " st.global.f32 [%0], %1; }" :: "l"(out + i), "f"(value), "r"(i))""",
        ),
        307,
    ),
    "from a header": (cuda(f"__stcg(out + i, {WRONG});  // here"), 307),
    "with device variables and much shared memory": (
        cuda(
            """extern __shared__ float s[]; s[15000 + threadIdx.x] = factor;
    out[i] = s[15000 + threadIdx.x] * x[i] + (i == 307);  // here""",
            "__constant__ float factor;",
            """float two = 2; cudaMemcpyToSymbol(factor, &two, 4);
    cudaFuncSetAttribute(twice, cudaFuncAttributeMaxDynamicSharedMemorySize, 64000);
    twice<<<(n + 127) / 128, 128, 64000>>>(x, out, n);""",
        ),
        307,
    ),
    "launched with a configuration": (
        cuda(
            f"out[i] = {WRONG};  // here",
            launches="cudaLaunchConfig_t how = {(n + 127) / 128u, 128}; cudaLaunchKernelEx(&how, twice, x, out, n);",
        ),
        307,
    ),
    "triton": pytest.param(
        triton("tl.store(out + i, y + (i == 307), i < n)  # // here"), 307, marks=pytest.mark.recent_triton
    ),
}


@pytest.mark.parametrize(("candidate", "thread"), STORES.values(), ids=STORES)
def test_a_store_is_named_with_its_line_block_and_thread(engine, candidate, thread):
    result = engine.run(request("explain", candidate))
    assert result.explanation, result.summary
    origin = result.explanation.origin
    assert (origin.kernel, origin.file, origin.line) == ("twice", "new.py", line_of(candidate, "// here")), origin
    assert (origin.block, origin.thread) == ((thread // 128, 0, 0), (thread % 128, 0, 0))
    assert [writer.kind for writer in origin.writers if writer.kind != "operator"] == ["store"]
    assert "watched run" not in origin.summary


def test_an_element_that_no_thread_stores_has_no_writer(engine):
    origin = engine.run(request("explain", cuda("if (i != 307) out[i] = 2 * x[i];"))).explanation.origin
    assert (origin.writes, origin.summary[:15]) == (0, "Nobody wrote it")


def test_two_threads_that_store_to_one_element_are_both_named(engine):
    candidate = cuda("out[i == 1000 ? 307 : i] = 2 * x[i];")
    origin = engine.run(request("explain", candidate, element=ElementChoice(index=(3, 7)))).explanation.origin
    assert {128 * writer.block[0] + writer.thread[0] for writer in origin.writers} == {307, 1000}
    assert "race" in origin.summary


@pytest.mark.parametrize(
    "candidate",
    [
        cuda("atomicAdd(out + 307, 1.f);  // here", launches=f"result.copy_(input * 2); {LAUNCH}"),
        pytest.param(triton("tl.atomic_add(out + 307 + 0 * i, y, i < n)  # // here"), marks=pytest.mark.recent_triton),
    ],
    ids=["cuda", "triton"],
)
def test_atomics_are_counted_and_are_no_race(engine, candidate):
    origin = engine.run(request("explain", candidate)).explanation.origin
    assert (origin.line, origin.writers[0].kind, origin.writers[-1].kind) == (
        line_of(candidate, "// here"),
        "operator",
        "atomic",
    )
    assert origin.writes > 16 == len(origin.writers)
    assert "race" not in origin.summary


def test_a_tile_that_a_warp_stores_is_named_by_its_first_thread(engine):
    candidate = cuda(
        """using namespace nvcuda::wmma;
    out[i] = 2 * x[i];
    if (i / 32 != 9) return;
    __syncwarp();
    fragment<accumulator, 16, 16, 16, float> tile;
    fill_fragment(tile, 7);
    store_matrix_sync(out + 256, tile, 40, mem_row_major);  // here""",
        "#include <mma.h>",
    )
    inside, beside = (
        engine.run(request("explain", candidate, element=ElementChoice(index=index))).explanation.origin
        for index in ((3, 7), (3, 12))
    )
    assert (inside.line, inside.block, inside.thread) == (line_of(candidate, "// here"), (2, 0, 0), (32, 0, 0))
    assert (beside.writes, beside.line) == (1, line_of(candidate, "out[i] = "))
