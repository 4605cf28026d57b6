"""What this machine has, and how to mend what it lacks."""

import platform
import re

from workbench.compiler import health
from workbench.compiler.base import architectures, toolchain
from workbench.core.environment import Component, Environment, Gpu
from workbench.worker.languages.table import why_triton_is_too_old
from workbench.worker.runtime import gpus as nvml

OLDEST_TORCH = (2, 8)
# The default builds of torch 2.8 to 2.10 are for CUDA 12.8 and for sm_70 and later. Those of 2.11 on are for CUDA 13.
_TORCH_FOR_CUDA_12 = "torch>=2.8,<2.11"
_OLDER_THAN_VOLTA = "Install a CUDA 12.6 build of torch, 2.14 at the newest, from PyTorch's own index."
_ONE_PROCESS = "serves one process at a time, and Sanitize, Profile's counters and the debugger need a second"
_SHARE_GPU = "As root, run: nvidia-smi --compute-mode=DEFAULT"


def inspect_environment() -> Environment:
    python = Component("Python", "ok", platform.python_version())
    try:
        import torch
    except (ImportError, OSError) as error:
        broken = Component("torch", "missing", f"cannot be imported: {error}", _install_torch())
        return Environment((), (python, broken))

    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count() if torch.cuda.is_available() else 0))
    gpus = tuple(
        Gpu(f"cuda:{index}", card.name, f"sm_{card.major}{card.minor}", card.total_memory)
        for index, card in enumerate(cards)
    )
    cuda = torch.version.cuda
    targets = sorted({architectures.default_target(gpu.arch) for gpu in gpus}) or [architectures.default_target(None)]
    tools = health.components(targets)
    machine = *_gpus(gpus), _driver(cuda), python, _torch(torch.__version__, cuda), *_old_triton()
    return Environment(gpus, (*machine, *map(_within_driver, tools)))


def _install_torch() -> str:
    """The command that gives this driver a torch."""
    driver = nvml.driver()
    return health.pip_install("--force-reinstall", _TORCH_FOR_CUDA_12 if driver and driver[1] < 13 else "torch>=2.11")


def _torch(version: str, cuda: str | None) -> Component:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
        return Component("torch", "missing", "{} is older than {}.{}".format(version, *OLDEST_TORCH), _install_torch())
    if cuda is None:
        return Component("torch", "missing", f"{version} has no CUDA support", _install_torch())
    return Component("torch", "ok", f"{version}, for CUDA {cuda}")


def _old_triton() -> list[Component]:
    reason = why_triton_is_too_old()
    return [Component("Triton", "optional", reason, health.pip_install("--upgrade", "torch"))] if reason else []


def _gpus(gpus: tuple[Gpu, ...]) -> list[Component]:
    from workbench.worker.runtime import device as devices

    found = []
    for index, gpu in enumerate(gpus):
        detail = f"{gpu.device}: {gpu.name}, {gpu.arch}, {gpu.memory_bytes / 2**30:.0f} GiB"
        if reason := devices.why_unserved(index):
            found.append(Component("GPU", "missing", f"{detail}; {reason}", _torch_for(gpu.arch)))
        elif (mode := devices.compute_mode(index)) == "prohibited":
            found.append(Component("GPU", "missing", f"{detail}; its compute mode lets no program use it", _SHARE_GPU))
        else:
            found.append(Component("GPU", "ok", detail))
            if mode == "exclusive":
                found.append(Component("Shared GPU", "optional", f"{gpu.device} {_ONE_PROCESS}", _SHARE_GPU))
    if not found and (reason := devices.why_no_gpu()):
        remedy = "Mend torch or the driver as shown below. If both are in order, restart the machine."
        return [Component("GPU", "missing", f"this machine has one, but {reason}", remedy)]
    remedy = "CUDA kernels compile here, and C++ ones run. Running CUDA needs an NVIDIA GPU and its driver."
    return found or [Component("GPU", "optional", "none that torch can use", remedy)]


def _torch_for(arch: str) -> str:
    capability = architectures.Architecture.named(arch).capability
    if capability < (7, 0):
        return _OLDER_THAN_VOLTA
    return health.pip_install(_TORCH_FOR_CUDA_12) if capability < (7, 5) else health.pip_install("--upgrade", "torch")


def _driver(cuda: str | None) -> Component:
    if (found := nvml.driver()) is None:
        remedy = "If the machine has an NVIDIA GPU, install your distribution's NVIDIA driver and restart."
        if nvml.is_wsl():
            remedy = "If the machine has an NVIDIA GPU, install NVIDIA's driver in Windows, and none in Linux."
        return Component("Driver", "optional", "not found", remedy)
    version, newest = found
    if cuda and newest < int(cuda.partition(".")[0]):
        remedy = "Update the NVIDIA driver" + (f", or run: {_install_torch()}" if newest >= 12 else " to 525 or later.")
        return Component("Driver", "missing", f"{version} runs CUDA {newest}, but torch needs {cuda}", remedy)
    return Component("Driver", "ok", f"{version}, through WSL2" if nvml.is_wsl() else version)


def _within_driver(tool: Component) -> Component:
    """The sanitizer's wheel is installed whatever the driver, and needs one for CUDA 13."""
    if tool.name != "compute-sanitizer" or tool.state != "ok":
        return tool
    driver, program = nvml.driver(), toolchain.find_tool(tool.name)
    if driver and driver[1] < 13 and program and program.match("nvidia/*/*/compute-sanitizer"):
        detail = f"{tool.detail} is for CUDA 13, and the driver runs CUDA {driver[1]}"
        return Component(tool.name, "optional", detail, health.remedy_for(tool.name))
    return tool
