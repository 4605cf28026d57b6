from typing import get_args

from workbench.cli import display
from workbench.core.result import Result, Suggestion


def test_every_suggestion_is_printed_as_a_flag_or_a_command(capsys):
    for about in get_args(Suggestion.__annotations__["about"]):
        display.print_result(Result("not_checked", "No.", suggestions=(Suggestion(about),)), None)
        printed = capsys.readouterr().out
        assert "add --" in printed or "run `kernel-workbench " in printed


def test_a_flag_comes_with_its_value(capsys):
    suggestions = Suggestion("overrides", "B=4"), Suggestion("size", "small")
    display.print_result(Result("not_checked", "Out of memory.", suggestions=suggestions), None)
    assert "Out of memory. (add --set B=4, or add --size small)" in capsys.readouterr().out
