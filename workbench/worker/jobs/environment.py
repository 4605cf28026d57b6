"""What this machine has, and how to mend what it lacks."""

import platform

from workbench.compiler.base import toolchain
from workbench.core.environment import Component, Environment, Gpu
from workbench.worker.runtime.gpus import driver

INSTALL_TORCH = "Install a CUDA build of torch: pip install --force-reinstall 'torch>=2.11,<2.15'"


def inspect_environment() -> Environment:
    python = Component("Python", "ok", platform.python_version())
    try:
        import torch
    except (ImportError, OSError) as error:
        return Environment((), (python, Component("torch", "missing", f"cannot be imported: {error}", INSTALL_TORCH)))

    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() if torch.cuda.is_available() else 0))
    gpus = tuple(
        Gpu(f"cuda:{index}", card.name, f"sm_{card.major}{card.minor}", card.total_memory)
        for index, card in enumerate(cards)
    )
    if torch.version.cuda:
        library = Component("torch", "ok", f"{torch.__version__}, for CUDA {torch.version.cuda}")
    else:
        library = Component("torch", "missing", f"{torch.__version__} has no CUDA support", INSTALL_TORCH)
    return Environment(gpus, (*_gpus(gpus), _driver(torch.version.cuda), python, library, *toolchain.components()))


def _gpus(gpus: tuple[Gpu, ...]) -> list[Component]:
    found = [
        Component("GPU", "ok", f"{gpu.device}: {gpu.name}, {gpu.arch}, {gpu.memory_bytes / 2**30:.0f} GiB")
        for gpu in gpus
    ]
    remedy = "CUDA kernels compile here, and C++ ones run. Running CUDA needs an NVIDIA GPU and its driver."
    return found or [Component("GPU", "optional", "none that torch can use", remedy)]


def _driver(cuda: str | None) -> Component:
    if (found := driver()) is None:
        remedy = "If the machine has an NVIDIA GPU, install your distribution's NVIDIA driver and restart."
        return Component("Driver", "optional", "not found", remedy)
    version, newest = found
    if cuda and newest < int(cuda.partition(".")[0]):
        remedy = f"Update the NVIDIA driver, or install a torch that is built for CUDA {newest}."
        return Component("Driver", "missing", f"{version} runs CUDA {newest}, but torch needs {cuda}", remedy)
    return Component("Driver", "ok", version)
