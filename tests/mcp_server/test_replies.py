"""A reply stays short whatever the result holds, and keeps what matters most."""

import json

from workbench.core.request import Request, Source
from workbench.core.result import Diagnostic, Result
from workbench.mcp_server.replies import MAX_ITEMS, reply


def test_the_error_is_kept_among_a_flood_of_warnings_and_marked_in_a_long_line():
    line = f"{'a' * 5000} culprit {'b' * 5000}"
    warning = Diagnostic("warning", "agent.py", 1, 1, "unused")
    error = Diagnostic("error", "agent.py", 2, 5002, "undefined " * 10_000)
    result = Result("compile_error", f"{'x' * 100_000} (agent.py, line 2).", diagnostics=(*[warning] * 99, error))
    text, data = reply(result, Request("compile", Source("agent.py", f"first\n{line}\n")), "noise\n" * 1000)

    summary, place, excerpt, mark, *_ = text.split("\n")
    assert summary.endswith("(kernel_code, line 2).")
    assert place.startswith("kernel_code:2:5002: error: undefined")
    assert excerpt[mark.index("^") :].startswith("culprit")
    assert (data["diagnostics_omitted"], "culprit" in data["diagnostics"][0]["source_line"]) == (100 - MAX_ITEMS, True)
    assert "noise" not in text
    assert max(len(text), len(json.dumps(data))) < 4000


def test_a_failure_that_no_diagnostic_explains_shows_the_end_of_the_log():
    log = "".join(f"line {number}\n" for number in range(500))
    text, data = reply(Result("compile_error", "The link failed."), Request("compile", Source("agent.py", "")), log)
    assert text.endswith("    line 499")
    assert data["log"].startswith("line 485\n")
