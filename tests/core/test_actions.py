from typing import get_args

from workbench.cli.job_commands import COMMANDS
from workbench.core.actions import JOB_KINDS, Action


def test_every_action_has_a_kind_and_every_stored_one_a_command():
    assert set(JOB_KINDS) == set(get_args(Action))
    assert set(COMMANDS) == {action for action, kind in JOB_KINDS.items() if kind.stored}
