"""A typo in each kind of string, through the engine, a worker and the real build. `§` marks where it must land."""

import threading

import pytest

from workbench.core.request import Request, Source

HEAD = """\
import torch
from torch.utils.cpp_extension import load_inline

DECLARATION = "void run(torch::Tensor x);"
HOST = "\\nvoid run(torch::Tensor x) { k<<<1, 1>>>(x.data_ptr<float>()); }"


def build(source):
    return load_inline("typos", DECLARATION, source, functions=["run"])

"""
MODEL = "\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        return x\n"
KERNEL = '"__global__ void k(float* x) { x[0] = §oops; }" + HOST'

CANDIDATES = {
    "raw": 'build(r"""\n__global__ void k(float* x) {\n\t/* 向 */ printf("\\n"); x[0] = §oops;\n}""" + HOST)' + MODEL,
    "escaped, in a list": 'build(["// a\\n// b", "__global__ void k(float* x) {\\n\\tx[0] = \\\n §oops; }", HOST])'
    + MODEL,
    "f-string and replace": 'build(f"__global__ void k(T* x) {{ x[{2**20}] = §oops; }}{HOST}".replace("T*", "float*"))'
    + MODEL,
    "swallowed": f"try:\n    build({KERNEL})\nexcept Exception:\n    pass" + MODEL,
    "in __init__": f"class ModelNew(torch.nn.Module):\n    def __init__(self):\n        build({KERNEL})\n",
    "in forward": f"class ModelNew(torch.nn.Module):\n    def forward(self, x):\n        build({KERNEL})\n",
}


@pytest.fixture
def errors(engine):
    def run(text):
        request = Request("compile", Source("mine.py", text.replace("§", "")), arch="sm_90")
        result = engine.run(request, lambda event: None, threading.Event())
        assert result.status == "compile_error", result.summary
        return [(d.file, d.line, d.column) for d in result.diagnostics if d.severity == "error"]

    return run


def marks(text):
    starts = [index for index, character in enumerate(text) if character == "§"]
    return [("mine.py", text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)) for start in starts]


@pytest.mark.parametrize("body", CANDIDATES.values(), ids=CANDIDATES)
def test_a_typo_lands_on_its_character(errors, body):
    assert errors(HEAD + body) == marks(HEAD + body)


def test_each_of_several_calls_has_its_own_error(errors):
    call = f'    load_inline("typos", DECLARATION, {KERNEL}, functions=["run"])\n'
    text = f"{HEAD}def first():\n{call}def second():\n{call.replace('x[0]', 'x[10]')}{MODEL}"
    assert errors(text) == marks(text)
