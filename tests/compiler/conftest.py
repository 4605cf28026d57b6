"""A fixture that builds as the worker does: a new folder and a new Builder for every job."""

import dataclasses
import itertools
from pathlib import Path

import pytest


@dataclasses.dataclass
class Built:
    extension: object
    builder: object
    events: list

    @property
    def attempt(self):
        return self.builder.attempts[-1]

    @property
    def kind(self):
        return self.attempt.build.kind if self.attempt.build else "failed"

    @property
    def log(self):
        return self.attempt.transcript.log

    @property
    def machine_code(self):
        from workbench.compiler.fast import machine_code

        return machine_code.kernels(Path(getattr(self.extension, "__file__", self.extension)))


@pytest.fixture
def build(tmp_path, monkeypatch, gpu_present):
    import contextlib

    from torch.utils import cpp_extension

    from workbench.compiler.builder import Builder, BuildFailed

    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    arch = "sm_90"
    if gpu_present:
        import torch

        arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
    jobs = itertools.count()
    with contextlib.ExitStack() as open_jobs:

        def run(*args, function="load_inline", stock=False, files=(), purpose=None, builds_all=False, **kwargs):
            root = tmp_path / f"job {next(jobs)}"
            root.mkdir()
            for name, text in dict(files).items():
                (root / name).parent.mkdir(exist_ok=True)
                (root / name).write_text(text)
            monkeypatch.chdir(root)
            events = []
            builder = Builder(root, root / "candidate.py", arch, stock, events.append, lambda module, cuda: None)
            builder.purpose, builder.builds_all = purpose, builds_all
            open_jobs.enter_context(builder.installed())
            try:
                return Built(getattr(cpp_extension, function)(*args, **kwargs), builder, events)
            except BuildFailed:
                return Built(None, builder, events)

        yield run


@pytest.fixture
def fresh():
    """A number for a source to hold, so that a cache kept between runs has not seen it."""
    import random

    return random.SystemRandom().randrange(1, 2**23)


@pytest.fixture
def no_stock(monkeypatch):
    """Turns a hand-over into an exception with its note, which spares the test a minute of stock build."""
    from workbench.compiler import stock

    class HandedOver(Exception):
        pass

    def refuse(context, note, on_line):
        raise HandedOver(note)

    monkeypatch.setattr(stock, "build", refuse)
    return HandedOver
