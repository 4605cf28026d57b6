import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.compiler.base import toolchain
from workbench.worker.explain import ptx_probes

MODULE = """.version 8.0
.target sm_90
.address_size 64
.global .align 4 .u32 counter;
.const .align 4 .b8 weights[16];
.global .align 1 .b8 $str[2] = {{65, 0}};
.visible .entry kernel(.param .u64 out)
{{
.reg .pred %p;
.reg .b32 %r;
.reg .b64 %rd;
.reg .f32 %f<8>;
.loc 1 7 3
ld.param.u64 %rd, [out];
{body}
ret;
}}
.file 1 "cuda.cu"
.file 2 "header.h"
"""
FRAGMENT = "{%f0, %f1, %f2, %f3, %f4, %f5, %f6, %f7}"
PROBED = {
    "st.global.f32 [%rd], %f0;": "wb_distance, 4;",
    "st.u8 [%rd+-1], %r;": "wb_address, -1;",
    "@!%p st.volatile.global.v4.f32 [ %rd + 16 ], { %f0, %f1, %f2, %f3 };": "wb_distance, 16;",
    "{ .reg .pred q; setp.eq.u32 q, %r, 0; @q st.global.L1::no_allocate.b64 [%rd], %rd; }": "@!q setp",
    "atom.global.add.noftz.f16x2 %r, [%rd], %r;": "wb_distance, 4;",
    "red.global.add.u64 [%rd], 1;": "wb_distance, 8;",
    "cp.async.bulk.global.shared::cta.bulk_group [%rd], [%r], 64;": "wb_a, 64;",
    f"wmma.store.d.sync.aligned.row.m32n8k16.global.f32 [%rd], {FRAGMENT}, 40;": "wb_wide, 32;",
}
LEFT_ALONE = [
    "st.shared.f32 [%r], %f0;",
    "st.local.f32 [%rd], %f0;",
    "atom.shared::cta.add.u32 %r, [%r], 1;",
    "ld.global.f32 %f0, [%rd];",
    "// st.global.f32 [%rd], %f0;",
    "cp.async.bulk.commit_group;",
    "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%r], [%rd], 64, [%r];",
]


def probed(*statements):
    return ptx_probes.with_probes(MODULE.format(body="\n".join(statements)))


@pytest.mark.parametrize(("store", "test"), PROBED.items())
def test_a_write_to_global_memory_gets_a_probe_of_its_width(store, test):
    module = probed(store)
    assert [site.atomic for site in module.sites] == [store.startswith(("atom", "red"))]
    assert test in module.text


@given(st.lists(st.sampled_from([*PROBED, *LEFT_ALONE])), st.sampled_from(["\n", "\n\t"]))
def test_any_mix_of_statements_has_one_probe_for_each_write(statements, separator):
    assert len(probed(separator.join(statements)).sites) == sum(each in PROBED for each in statements)


@pytest.mark.slow
def test_ptxas_accepts_every_probe_and_the_breakpoint(tmp_path):
    text = ptx_probes.with_breakpoint(probed(*LEFT_ALONE, *PROBED).text, "kernel", (1, 2, 3), (4, 5, 6))
    (tmp_path / "probed.ptx").write_text(text)
    command = [toolchain.cuda_home() / "bin" / "ptxas", "-arch=sm_90", "probed.ptx"]
    built = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr


def test_an_inlined_store_knows_the_calls_that_it_came_through():
    module = probed(
        ".loc 2 50 1, function_name $outer, inlined_at 1 7 3",
        ".loc 2 90 1, function_name $inner, inlined_at 2 50 1",
        "st.global.f32 [%rd], %f0;",
    )
    assert module.sites[0].places == (("header.h", 90), ("header.h", 50), ("cuda.cu", 7))


def test_hits_are_unpacked_as_the_probe_packs_them():
    record = struct.pack("<QI4x4I", 0, 1, 0, 2**31 - 2, 65534 + 65536 * 9, 1023 + 2048 * 5 + 4194304 * 63)
    count, (hit,) = probed("st.global.f32 [%rd], %f0;").hits(record.ljust(ptx_probes.WATCH_BYTES, b"\0"))
    assert (count, hit.block, hit.thread) == (1, (2**31 - 2, 65534, 9), (1023, 5, 63))


def test_only_the_users_device_variables_are_listed():
    assert ptx_probes.variables(MODULE) == ["counter", "weights"]
