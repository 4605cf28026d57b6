"""Runs the real compilers on sources laid out as load_inline lays them out, but without torch's headers."""

import inspect
import os
import shutil
import subprocess
import sysconfig
from pathlib import Path
from unittest import mock

import pytest

from workbench.core.request import Source
from workbench.core.transcript import Segment, Transcript, Unit


def unit(name, preamble, argument, sources, ending=()):
    sources = [sources] if isinstance(sources, str) else list(sources)
    segments, line = [], len(preamble) + 1
    for position, text in enumerate(sources):
        segments.append(Segment(line, text, argument, position))
        line += text.count("\n") + 1
    return Unit(name, "\n".join([*preamble, *sources, *ending]), tuple(segments))


@pytest.fixture(scope="session")
def nvcc():
    wheels = sorted(Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/nvcc"))
    return str(wheels[-1]) if wheels else shutil.which("nvcc")


@pytest.fixture
def build(tmp_path, nvcc):
    """Executes a candidate, whose `load_inline` compiles; returns the arguments of `diagnose` for its last call."""

    def run(text, local_files=()):
        transcripts = []
        for file in local_files:
            (tmp_path / file.name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / file.name).write_text(file.text)

        def load_inline(name, cpp_sources, cuda_sources=None, functions=(), extra_cuda_cflags=()):
            units, commands = [], []
            if cuda_sources:
                units.append(unit("cuda.cu", ["// one", "// two", "// three"], "cuda_sources", cuda_sources))
                commands.append([nvcc, "-cubin", "-arch=sm_90", "-Xptxas=-v", *extra_cuda_cflags])
            if cpp_sources or functions:
                binding = ["void bind(Module m) {", *(f'm.def("{f}", {f}, "{f}");' for f in functions), "}"]
                module = "struct Module { template <class F> void def(const char*, F, const char*); };"
                units.append(unit("main.cpp", [module], "cpp_sources", cpp_sources, binding))
                commands.append(["g++", "-fsyntax-only"])
            log, failed = "", False
            for generated, command in zip(units, commands, strict=True):
                (tmp_path / generated.name).write_text(generated.text)
                done = subprocess.run(
                    [*command, str(tmp_path / generated.name)],
                    cwd=tmp_path,
                    env=os.environ | {"LC_ALL": "C"},
                    capture_output=True,
                    check=False,
                )
                log, failed = log + (done.stdout + done.stderr).decode(errors="replace"), failed or done.returncode != 0
            line = inspect.currentframe().f_back.f_lineno
            transcripts.append(Transcript(name, line, tuple(units), tuple(functions), log, failed))

        extension = mock.Mock(load_inline=load_inline)
        modules = {"torch": mock.Mock(), "torch.utils": mock.Mock(), "torch.utils.cpp_extension": extension}
        with mock.patch.dict("sys.modules", modules):
            exec(compile(text, "candidate.py", "exec"), {"__file__": str(tmp_path / "candidate.py")})
        return Source("candidate.py", text), tuple(local_files), transcripts[-1]

    return run
