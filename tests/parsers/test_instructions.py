"""Single instructions, and Nsight Compute's pages of them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.parsers import ncu_output, sass


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("00a0  @!P0 LDG.E.128 R4, desc[UR4][R2.64]", "global memory"),
        ("LDSM.16.M88.4 R4, [R2]", "shared memory"),
        ("LDC.64 R2, c[0x0][0x210]", "constants"),
        ("REDUX.SUM UR4, R0", "shuffles"),
        ("IMAD.MOV.U32 R1, RZ, RZ, R2", "moves"),
        ("F2F.F64.F32 R2, R0", "float64"),
        ("HGMMA.64x256x16.F32 R24, gdesc[UR20], RZ, !UPT", "tensor core"),
        ("    @%p1 ld.global.f64 %fd1, [%rd1];", "global memory"),
        ("    fma.rn.f32 %f1, %f2, %f3, %f4;", "float32"),
        (".L_x_1:", None),
        ("    .reg .f32 %f<3>;", None),
    ],
)
def test_an_instruction_is_sorted_into_its_kind(text, kind):
    opcode = sass.decode(text)
    assert (opcode and opcode.kind) == kind


@given(
    st.lists(st.tuples(st.integers(0, 10**12), st.sets(st.integers(1, 9), max_size=3)), max_size=8),
    st.text(st.characters(exclude_characters="\n")),
    st.integers(1, 2),
)
def test_each_instruction_is_read_once_with_its_lines_whatever_the_source_says(instructions, source, repeats):
    rows = "".join(f'"0x{16 * n:x}","  EXIT","{samples:,}"\n' for n, (samples, _) in enumerate(instructions))
    sass_page = f'"Kernel Name","k",\n"Address","Source","# Samples"\n{rows}' * repeats
    source_page = '"File Path","k.cu"\n' + "".join(
        f'"{line}","{source}","-"\n"","","0x{16 * n:x}","EXIT"\n'
        for n, (_, lines) in enumerate(instructions)
        for line in lines
    )
    found = ncu_output.parse_instructions(sass_page, source_page)
    assert [(each.samples, {line for _, line in each.places}) for each in found] == instructions
