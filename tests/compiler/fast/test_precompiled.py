from types import SimpleNamespace

import pytest

from workbench.compiler.base.flags import HostFlags
from workbench.compiler.fast import headers


@pytest.mark.parametrize("quoted", ["`NDEBUG'", "'NDEBUG'"], ids=["g++ 14", "g++ 15"])
def test_a_macro_that_the_header_reads_gets_a_header_of_its_own(tmp_path, monkeypatch, quoted):
    variants = []
    monkeypatch.setattr(headers, "precompiled", lambda tier, variant, context: variants.append([*variant]) or tmp_path)
    refusal = f"warning: prelude.h.gch: not used because {quoted} is defined [-Winvalid-pch]\n{headers.UNUSABLE}"
    logs = iter([refusal, ""])
    tools = SimpleNamespace(run=lambda command, folder: SimpleNamespace(log=next(logs)))
    context = SimpleNamespace(tools=tools, on_event=lambda event: None)

    headers.compile_with("light", HostFlags(("-std=c++17",), ("-DNDEBUG", "-DWIDE")), [], tmp_path, context)

    assert variants == [["-std=c++17"], ["-std=c++17", "-DNDEBUG"]]
