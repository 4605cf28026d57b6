"""Choosing a device, and asking CUDA what went wrong."""

import ctypes
import functools
import os
import pickle
import random
import re
import resource
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import numpy as np
import psutil
import torch

from workbench.core.request import Request
from workbench.core.result import Suggestion
from workbench.source import constants
from workbench.worker.runtime import gpus, host_memory
from workbench.worker.runtime.faults import Fault, LaunchError

Stream = Literal["constructor arguments", "weights", "inputs", "forward"]

CPU = torch.device("cpu")
MEMORY_SHARE = 0.8  # of what is free, that a job on the CPU may take
# cudaErrorIllegalAddress, cudaErrorMisalignedAddress and cudaErrorInvalidAddressSpace.
ADDRESS_ERRORS = (700, 716, 717)


def choose(request: Request) -> torch.device:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    name = request.device
    if name == "auto":
        name = "cuda" if count and constants.literal(request.candidate.text, "REQUIRES") != "cpu" else "cpu"
    if name == "cpu":
        return CPU
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise Fault("not_checked", f"{name} is not a device. Use cpu, or cuda:0 for the first GPU.")
    index = int(match[1] or 0)
    if index >= count:
        have = f"its GPUs end at cuda:{count - 1}" if count else why_no_gpu() or "it has no GPU that torch can use"
        raise Fault("not_checked", f"This machine has no {name}: {have}.", suggestions=(Suggestion("environment"),))
    if request.kind.runs_candidate and (reason := why_unserved(index)):
        raise Fault(
            "not_checked", f"Nothing can run on cuda:{index}: {reason}.", suggestions=(Suggestion("environment"),)
        )
    torch.cuda.set_device(index)
    if gpus.is_wsl():
        _keep_to_gpu_memory(index)
    return torch.device("cuda", index)


def why_no_gpu() -> str | None:
    """Why torch sees no GPU although the driver has one. None if there is none, or the user has hidden them all."""
    driver = gpus.driver()
    if driver is None or not gpus.count() or torch.cuda.is_available():
        return None
    version, newest = driver
    if torch.version.cuda is None:
        return "its torch was built without CUDA"
    if newest < int(torch.version.cuda.partition(".")[0]):
        return f"its driver, {version}, runs CUDA {newest}, and torch needs CUDA {torch.version.cuda}"
    return None if "CUDA_VISIBLE_DEVICES" in os.environ else "its driver has a GPU, but CUDA does not start"


def why_unserved(index: int) -> str | None:
    """Why torch's own kernels cannot run on this GPU, or None if they can."""
    capability, built_for = torch.cuda.get_device_capability(index), torch.cuda.get_arch_list()
    if has_code_for(capability, built_for):
        return None
    binaries = ", ".join(name for name in built_for if name.startswith("sm_"))
    return "it is sm_{}{}, and this torch has code for {}".format(*capability, binaries)


def compute_mode(index: int) -> gpus.ComputeMode:
    return gpus.compute_mode(uuid_of(torch.device("cuda", index)))


def has_code_for(capability: tuple[int, int], built_for: list[str]) -> bool:
    """Machine code runs on later GPUs of its own major version, and PTX on all later ones."""
    for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(built_for)):
        if (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0]):
            return True
    return not built_for


def _keep_to_gpu_memory(index: int) -> None:
    """Windows lends host memory to a full GPU, and the job then crawls. With a limit it fails, which is reported."""
    free, total = torch.cuda.mem_get_info(index)
    torch.cuda.set_per_process_memory_fraction(min(1.0, (free + torch.cuda.memory_reserved(index)) / total), index)


@contextmanager
def memory_limit(device: torch.device) -> Iterator[None]:
    """Linux grants any allocation and kills a process later. With a limit it refuses, which can be reported."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if device.type == "cpu" and before[0] == resource.RLIM_INFINITY:
        limit = psutil.Process().memory_info().data + int(MEMORY_SHARE * host_memory.available_bytes())
        resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def free_bytes(device: torch.device) -> int:
    """What this process could still allocate, its allocator's unused blocks included."""
    if device.type != "cuda":
        available, limit = host_memory.available_bytes(), resource.getrlimit(resource.RLIMIT_DATA)[0]
        if limit == resource.RLIM_INFINITY:
            return available
        return min(available, limit - int(psutil.Process().memory_info().data))
    free, total = torch.cuda.mem_get_info(device)
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(device))
    return min(free + torch.cuda.memory_reserved(device), allowed) - torch.cuda.memory_allocated(device)


def release_cache(device: torch.device) -> None:
    """Give back the allocator's unused blocks. A small tensor that is cut from a large one holds on to all of it."""
    if device.type == "cuda":
        torch.cuda.empty_cache()


def name_of(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else "CPU"


def uuid_of(gpu: torch.device) -> str:
    """Names it for the driver and for other processes, which may number the GPUs differently."""
    return str(torch.cuda.get_device_properties(gpu).uuid)


def arch_of(device: torch.device) -> str | None:
    """That of the first GPU if the device is the CPU, and None without any."""
    if not torch.cuda.is_available():
        return None
    return "sm_{}{}".format(*torch.cuda.get_device_capability(device.index or 0))


def synchronize(device: torch.device) -> None:
    """Wait for the work of every stream."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def seed(device: torch.device, value: int, stream: Stream) -> None:
    """Each stream has numbers of its own. From one seed, an input's first row would equal the weights' first row."""
    if stream != "weights":
        value = zlib.crc32(f"{stream} {value}".encode())
    random.seed(value)
    np.random.seed(value % 2**32)
    torch.default_generator.manual_seed(value)
    if device.type == "cuda":
        torch.cuda.manual_seed(value)


def generator_state(device: torch.device) -> bytes:
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return pickle.dumps([random.getstate(), np.random.get_state(), *(state.numpy().tobytes() for state in states)])


@functools.cache
def cuda_runtime() -> ctypes.CDLL:
    """The copy of the runtime that torch has loaded, which extensions share: each copy has its own last error."""
    library = ctypes.CDLL(f"libcudart.so.{str(torch.version.cuda).partition('.')[0]}")
    library.cudaGetErrorString.restype = ctypes.c_char_p
    return library


def raise_pending_error() -> None:
    """A refused launch does nothing and says nothing, unless somebody asks."""
    if code := cuda_runtime().cudaGetLastError():
        raise LaunchError(f"CUDA error: {cuda_runtime().cudaGetErrorString(code).decode()}")


def lasting_error() -> int:
    """The CUDA error that has ruined this process's context for good, or 0."""
    if not torch.cuda.is_initialized():
        return 0
    code: int = cuda_runtime().cudaDeviceSynchronize()
    cuda_runtime().cudaGetLastError()
    return code


def warm_up(name: str) -> Iterator[None]:
    """Pay for the context and the libraries before the first job does. Each yield is a chance to stop."""
    device, index = CPU, int(name.partition(":")[2] or 0)
    # Where only one process may use the GPU, a spare that did would lock out the worker.
    if name != "cpu" and torch.cuda.is_available() and compute_mode(index) == "default":
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)  # or else a query would make a context on the first GPU too
    for dtype in (torch.float32, torch.float64):
        image = torch.rand(2, 8, 8, 8, device=device, dtype=dtype)
        yield
        torch.nn.functional.linear(image, image[0, 0], image[0, 0, 0]).softmax(-1).abs().max().item()
        yield
        torch.conv2d(image, image)
        torch.conv_transpose2d(image, image.transpose(0, 1))
        yield
