import pytest

from workbench.source import constants

TEXT = "a, b = 1, 2 * 4\nc = d = (3, -4)\ne: int = 5\nderived = a + e\nname = 'x'\n"


def test_constants_leave_out_what_is_derived():
    assert constants.constants(TEXT) == {"a": "1", "b": "2 * 4", "c": "(3, -4)", "d": "(3, -4)", "e": "5"}
    assert constants.constants("broken(") == {}


def test_an_override_changes_its_name_and_what_follows_from_it():
    names = {}
    exec(compile(constants.overridden(TEXT, {"a": 10, "d": (1,), "e": 20}), "problem.py", "exec"), names)
    assert [names[name] for name in ("a", "b", "c", "d", "derived")] == [10, 8, (3, -4), (1,), 30]


def test_an_override_is_never_executed():
    with pytest.raises(constants.SizeError, match="not a Python literal"):
        constants.parse_overrides({"a": "print(1)"})
