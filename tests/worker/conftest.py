import re
import textwrap

import pytest

from workbench.core.request import CheckSettings, Request, Source

HEAD = "import torch\nfrom torch import nn\nimport torch.nn.functional as F\n"


def model_text(name, forward, init="pass", arguments="x"):
    def block(code):
        return textwrap.indent(textwrap.dedent(code).strip("\n"), " " * 8)

    body = forward if re.search(r"\breturn\b", forward) else f"return {forward}"
    return (
        f"class {name}(nn.Module):\n    def __init__(self):\n        super().__init__()\n{block(init)}\n"
        f"    def forward(self, {arguments}):\n{block(body)}\n"
    )


@pytest.fixture
def judge(engine):
    """Runs a candidate against a reference, each given as the body of its `forward`."""

    def judge(
        reference,
        candidate=None,
        *,
        inputs="torch.rand(B, L)",
        constants="B, L = 24, 100",
        init="pass",
        own_init=None,
        arguments="x",
        prelude="",
        action="check",
        device="cpu",
        fields=None,
        on_event=lambda event: None,
        cancel=None,
        **settings,
    ):
        problem = f"{HEAD}{constants}\n{model_text('Model', reference, init, arguments)}"
        problem += f"def get_inputs():\n    return [{inputs}]\ndef get_init_inputs():\n    return []\n"
        text = f"{HEAD}{prelude}\n{model_text('ModelNew', candidate or reference, own_init or init, arguments)}"
        sources = Source("new.py", text), Source("problem.py", problem)
        request = Request(action, *sources, device=device, check=CheckSettings(**settings), **(fields or {}))
        return engine.run(request, on_event, cancel)

    return judge
