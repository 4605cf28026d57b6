"""Which half of a CUDA file needs which headers, and which names belong to one half only."""

import re
from collections.abc import Iterable

# These bring all of torch's tensor interface, so a precompiled torch/types.h adds nothing that they would not.
TORCH_ROOTS = ("torch/types.h", "torch/extension.h", "torch/torch.h", "torch/all.h")

_HOST_HEADERS = re.compile(
    r"torch/(?!headeronly).*|pybind11/.*|Python\.h|ATen/(ATen|Tensor\w*|Functions|Dispatch\w*|Context|Parallel|ops/.*)\.h"
    r"|ATen/cuda/(CUDA(Context\w*|Blas|Event|GeneratorImpl|Graph)|Exceptions|EmptyTensor)\.h"
    r"|c10/cuda/CUDA(Guard|Stream|Exception|Functions|CachingAllocator)\.h|c10/util/(Exception|Optional)\.h"
    r"|(cublas\w*|cudnn\w*|cusparse|cusolver\w*|cufft|curand|nvrtc)\.h"
)
_STANDARD_HEADERS = re.compile(r"(?!c(float|limits|math|std\w+|assert|string|time|inttypes)$)[a-z_]+")
HALF_HEADERS = ("cuda_fp16.h", "cuda_bf16.h")
_PLAIN_HEADERS = re.compile(r"\w+|(cuda|cuda_runtime\w*|math\w*|float|limits|std\w+|assert|string|curand_kernel)\.h")
_HALF_WORDS = re.compile(r"half2?|__half\w*|\w*bfloat16\w*|nv_half2?|__\w*2half\w*|\w+::Half|\w+::BFloat16|make_half2")

# A header that only nvcc can read, and the words that show it to be needed.
_DEVICE_HEADERS = {
    r"cub/.*": r"cub",
    r"cooperative_groups(/.*|\.h)": r"cooperative_groups",
    r"mma\.h": r"nvcuda|wmma",
    r"cuda_(pipeline|awbarrier)\w*\.h": r"nvcuda|__mbarrier\w+",
    r"cuda/(barrier|pipeline|ptx|atomic|annotated_ptr)": r"cuda::(barrier|pipeline\w*|ptx|atomic\w*|device)",
    r"(ATen|THC)/.*\.cuh": r"(?!)",
    r"(device_\w+|sm_\d+_\w+)\.h": r"(?!)",
}
_DEVICE_WORDS = re.compile("|".join(_DEVICE_HEADERS.values()))
_RANDOM_WORDS = re.compile(r"curand\w*")

# The parts of torch that device code can use, and the light headers that have them.
_TORCH_ON_DEVICE = {
    r"Half|BFloat16": ("c10/util/Half.h", "c10/util/BFloat16.h"),
    r"Float8_e4m3fn": ("c10/util/Float8_e4m3fn.h",),
    r"Float8_e5m2": ("c10/util/Float8_e5m2.h",),
    r"complex": ("c10/util/complex.h",),
    r"\w*TensorAccessor\w*|\w+PtrTraits|headeronly": ("ATen/core/TensorAccessor.h",),
    r"acc_type|opmath_type|native|detail|cuda": (),
}
_STD_ON_DEVICE = {
    r"numeric_limits": "limits",
    r"is_\w+|enable_if\w*|conditional\w*|\w+_constant|(true|false)_type|remove_\w+|decay\w*": "type_traits",
    r"move|forward|swap|pair|make_pair|declval|\w*(index|integer)_sequence\w*": "utility",
    r"min|max|clamp": "algorithm",
    r"u?int\w+_t|size_t|ptrdiff_t|f?abs|sqrt|exp|log|pow|tanh|fmax|fmin|floor|ceil|isnan|isinf|erf": "cmath",
}
_USUAL_STD = ("limits", "type_traits", "utility", "algorithm", "array", "tuple", "functional")
_HOST_WORDS = re.compile(
    rf"(torch|at|c10)::(?!({'|'.join(_TORCH_ON_DEVICE)})$).*|py(bind11)?::.*|(cublas|cudnn|CUBLAS_|CUDNN_|AT_|TORCH_).*"
    r"|cuda::(get|CUDA|Optional|current).*|C10_CUDA_.*|PYBIND11_MODULE|PyObject"
    r"|std::(vector|string|\w*map|\w*set|mutex|once_flag|\w+_ptr|function|\w*stream|c(out|err)|\w+_error|atomic|optional)"
)
_HOST_LAUNCHERS = re.compile(r"thrust::.*|cub::Device\w+|\w+::gpu_kernel\w*")


def _any(pattern: re.Pattern[str] | str, words: Iterable[str]) -> bool:
    return any(map(re.compile(pattern).fullmatch, words))


def is_host_only(words: Iterable[str]) -> bool:
    return _any(_HOST_WORDS, words)


def is_device_only(words: Iterable[str]) -> bool:
    return _any(_DEVICE_WORDS, words)


def library_launcher(words: Iterable[str]) -> str | None:
    """A name through which host code launches a library's own kernels."""
    return min(filter(_HOST_LAUNCHERS.fullmatch, words), default=None)


def needs_pybind(header: str) -> bool:
    return bool(re.fullmatch(r"pybind11/.*|torch/(python\.h|csrc/(?!autograd/(variable|generated/)).*)", header))


def host_keeps(header: str, words: set[str]) -> bool:
    if header == "curand_kernel.h":
        return _any(_RANDOM_WORDS, words)  # g++ can read it, but slowly
    needed = (_any(used, words) for pattern, used in _DEVICE_HEADERS.items() if re.fullmatch(pattern, header))
    return next(needed, True)


def uses_half(words: set[str]) -> bool:
    return _any(_HALF_WORDS, words)


def is_self_contained(header: str) -> bool:
    """Whether it reads the same with or without the half-precision headers before it."""
    return bool(_PLAIN_HEADERS.fullmatch(header) or _HOST_HEADERS.fullmatch(header))


def _standard_headers(words: set[str]) -> set[str] | None:
    """Those that the words need; None if the table cannot tell."""
    names = [word.removeprefix("std::") for word in words if word.startswith("std::")]
    found = [
        next((header for key, header in _STD_ON_DEVICE.items() if re.fullmatch(key, name)), None) for name in names
    ]
    return None if None in found or "using namespace std" in words else set(filter(None, found))


def device_keeps(header: str, words: set[str]) -> bool:
    """For an include that follows torch's."""
    if _STANDARD_HEADERS.fullmatch(header):
        return _standard_headers(words) is None
    return not _HOST_HEADERS.fullmatch(header) and header not in (*HALF_HEADERS, "cuda.h")


def in_place_of_torch(words: set[str], kept: Iterable[str]) -> list[str]:
    """What device code with these words gets from torch/types.h, in headers that take a fraction of the time."""
    standard = _standard_headers(words)
    headers = ["cstdint", "climits", *sorted(_USUAL_STD if standard is None else standard)]
    if uses_half(words) or not all(map(is_self_contained, kept)):
        headers += HALF_HEADERS
    names = [word.partition("::")[2] for word in words if word.startswith(("torch::", "at::", "c10::"))]
    headers += [header for key, own in _TORCH_ON_DEVICE.items() if _any(key, names) for header in own]
    if _any(r"C10_\w+|CUDA_KERNEL_ASSERT\w*", words):
        headers.append("c10/macros/Macros.h")
    return headers


def uses_driver_header(words: set[str]) -> bool:
    return _any(r"CU[a-z_]\w*|CUDA_VERSION|cuuint\w+", words)
