import pytest

from workbench.core.actions import JOB_KINDS
from workbench.core.result import Finding, Result, failed_by_findings

WARNING, ERROR = Finding("slow", "It is slow."), Finding("bad", "It is bad.", "error")


@pytest.mark.parametrize("action", JOB_KINDS)
def test_an_error_fails_every_kind_of_job_and_a_warning_none(action):
    failed = failed_by_findings(Result("ok", "Fine.", action, findings=(WARNING, ERROR)))
    assert (failed.exit_code, failed.summary) == (1, ERROR.message)
    assert failed_by_findings(Result("ok", "Fine.", action, findings=(WARNING,))).status == "ok"


def test_a_failure_keeps_its_own_status_and_summary():
    crashed = Result("crashed", "It crashed.", findings=(ERROR,))
    assert failed_by_findings(crashed) == crashed
