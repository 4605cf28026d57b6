"""Small projects on disk, and the requests that a front end makes of them."""

from workbench.core.request import Request
from workbench.formats import problems
from workbench.source import documents, projects


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


def problem(imports="", answer="x * 2"):
    return (
        f"{imports}\nimport torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n        return {answer}\n"
        "def get_inputs():\n    return [torch.randn(4, 8)]\n"
    )


def candidate(imports="", answer="x + x"):
    """With one line of imports, the answer is on line 5."""
    model = f"class ModelNew(torch.nn.Module):\n    def forward(self, x):\n        return {answer}\n"
    return f"{imports}\nimport torch\n{model}"


def request_for(folder, candidate_name="mine.py", problem_name="problem.py", action="check"):
    source, opened = documents.read(folder / candidate_name).source, problems.read(folder / problem_name)
    request = Request(action, source, opened.short_source, device="cpu", size="full")
    return projects.attached(request, projects.read(folder / candidate_name, source.text), opened.project)


# Each side has a `utils` and a `factor.json` of its own. They agree only if neither sees the other's.
TWO_SIDES = {
    "task/problem.py": problem("import utils", "x * utils.factor()"),
    "task/utils.py": (
        "import json\ndef factor():\n    import utils\n    return json.load(open('factor.json')) * utils.ONE\nONE = 1\n"
    ),
    "task/factor.json": "2",
    "work/mine.py": candidate("from ops import scale", "scale(x)"),
    "work/ops/__init__.py": "from .scaling import scale\n",
    "work/ops/scaling.py": "def scale(x):\n    import utils\n    return x * utils.factor()\n",
    "work/utils.py": "import json\ndef factor():\n    return json.load(open('factor.json')) / 4\n",
    "work/factor.json": "8",
}


# A function with a backward pass, from a package. Its gradient is wrong from the fifth row on.
TRAINED = {
    "task/problem.py": (
        "import torch\nfrom sizes import WIDTH\nROWS = 2\nWORKLOADS = {'few': {'ROWS': 3}, 'many': {'ROWS': 6}}\n"
        "def double(x):\n    return x * 2\ndef get_inputs():\n    return [torch.randn(ROWS, WIDTH)]\n"
    ),
    "task/sizes.py": "WIDTH = 8\n",
    "work/mine.py": "from ops.doubling import Double\ndef double(x):\n    return Double.apply(x)\n",
    "work/ops/doubling.py": (
        "import torch\nclass Double(torch.autograd.Function):\n    forward = staticmethod(lambda ctx, x: x + x)\n"
        "    backward = staticmethod(lambda ctx, g: torch.cat([g[:4] * 2, g[4:]]))\n"
    ),
}
