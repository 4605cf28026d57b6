from hypothesis import given
from hypothesis import strategies as st

from workbench.parsers import gdb_mi

# As cuda-gdb 13.0 printed it, with a shorter path.
STOP = (
    '*stopped,CudaFocus={device="0",sm="124",warp="1",lane="19",kernel="0",grid="1",blockIdx="(2,0,0)",'
    'threadIdx="(51,0,0)"},reason="breakpoint-hit",disp="keep",bkptno="1",frame={addr="0x00007ffcff7aec20",'
    'func="twice",args=[{name="x",value="0x7ffcf7e00000"},{name="n",value="600"}],file="/build/cuda.cu",line="20"},'
    'thread-id="1",stopped-threads="all"\r\n'
)


def test_a_stop_is_read_with_its_nested_fields():
    kind, name, fields = gdb_mi.parse(STOP)
    assert (kind, name, fields["reason"], fields["stopped-threads"]) == ("*", "stopped", "breakpoint-hit", "all")
    assert fields["frame"]["args"][1] == {"name": "n", "value": "600"}


def test_a_list_drops_the_names_of_its_items_and_brackets_in_text_are_text():
    fields = gdb_mi.parse(r'^done,stack=[frame={value="{1, 2}]"},frame={value="caf\303\251 \"\\e\e"}]').fields
    assert fields == {"stack": [{"value": "{1, 2}]"}, {"value": 'café "\\e\x1b'}]}


def test_other_output_is_kept():
    assert gdb_mi.parse("Fatal signal: Aborted\n") == ("", "Fatal signal: Aborted", {})


@given(st.text(st.characters(codec="utf-8", exclude_characters="\r")))
def test_any_text_survives_quoting(text):
    assert gdb_mi.parse(f"^done,value={gdb_mi.quoted(text)}").fields == {"value": text}
