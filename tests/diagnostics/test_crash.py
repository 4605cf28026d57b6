from workbench.core.request import Request, Source
from workbench.core.result import Result
from workbench.diagnostics import crash


def test_every_signal_gives_a_result():
    request = Request("check", Source("mine.py", ""))
    for number in range(1, 65):
        result = crash.crashed(Result("ok", ""), request, "Checking", -number, "")
        assert (result.status, "The process died of" in result.summary) == ("crashed", True)
