from hypothesis import given
from hypothesis import strategies as st

from workbench.parsers.assembly import parse_ptx, parse_triton_ir

IR = """\
#loc = loc("rows.jit":1:1)
#loc7 = loc("x"(#loc))
module {
  tt.func public @rows(%x: !tt.ptr<f32> loc("x"(#loc))) {
    %0 = tt.load %x : f32 loc(#loc8)
    %1 = arith.addf %0, %0 : f32 loc(#loc9)
    tt.return loc(#loc4)
  } loc(#loc)
}
#loc1 = loc("rows.jit":2:9)
#loc2 = loc("/lib/standard.py":263:15)
#loc3 = loc("rows.jit":3:9)
#loc4 = loc(unknown)
#loc8 = loc("values"(#loc1))
#loc9 = loc(callsite(#loc2 at #loc3))
"""
PTX = """\
.version 8.7
.target sm_90a
.visible .entry rows()
{
\t.loc\t2 263 15    // standard.py:263:15 @[ standard.py:293:36 @[ rows.jit:3:9 ] ]
\tadd.f32 %r1, %r2, %r3;
}
\t.file\t2 "/lib/standard.py"
"""


def locate(file, line):
    return ("user.py", line + 40) if file == "rows.jit" else None


def test_ir_loses_its_locations_and_each_operation_gets_the_users_line():
    assert [(each.text.strip(), each.line) for each in parse_triton_ir(IR, locate)] == [
        ("module {", None),
        ("tt.func public @rows(%x: !tt.ptr<f32>) {", 41),
        ("%0 = tt.load %x : f32", 42),
        ("%1 = arith.addf %0, %0 : f32", 43),
        ("tt.return", None),
        ("}", 41),
        ("}", None),
    ]


def test_ptx_from_the_library_is_placed_by_its_comment():
    [listing] = parse_ptx(PTX, locate)
    assert [each.line for each in listing.lines if "add.f32" in each.text] == [43]


@given(st.lists(st.sampled_from(IR.splitlines()), max_size=20), st.integers(0, 60))
def test_ir_in_any_order_and_cut_anywhere_loses_no_operation(lines, width):
    operations = [line for line in lines if not line.startswith("#") and line[:width].strip()]
    text = "\n".join(line if line.startswith("#") else line[:width] for line in lines)
    assert len(parse_triton_ir(text, locate)) == len(operations)
